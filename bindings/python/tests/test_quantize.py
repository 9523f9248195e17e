"""The keywords of block scaling and of paged pools, and dlferry.quantize."""

import dlferry
import ml_dtypes
import numpy as np
import pytest
from dlferry import InvalidArgumentError
from driver import on_host

# Each [1, 4] block holds 127 times a power of two, so that int8 codes and their scales are exact.
CODES = np.int8([[127, -3, 64, 0, 5, -127], [1, 2, -127, 4, 127, 9], [-127, 7, 8, 9, 127, 127]])
SCALES = np.float32([[1, 0.5], [4, 2], [0.25, 8]])
X = CODES * SCALES.repeat(4, axis=1)[:, :6]
BLOCK = (1, 4)


def lists(*tensors):
    return [on_host(tensor).tolist() for tensor in tensors]


def test_quantize_gives_values_and_scales_which_any_copy_restores(memory, other_memory):
    source = dlferry.to(X.T, memory)
    values, scales = dlferry.quantize(source, other_memory, dtype="int8", block=BLOCK, axes=(-1, 0))
    assert (values.device, scales.device, scales.dtype) == (other_memory.device, other_memory.device, "float32")
    assert lists(values, scales) == lists(CODES, SCALES)
    back = dlferry.to(values, "cpu", dtype="float32", scale=scales, block=BLOCK, axes=(1, 0))
    assert lists(back) == lists(X.T)


@pytest.mark.parametrize(
    ("block", "shape"), [(None, (1, 1)), ((1, None), (3, 1)), ((-1, 1), (1, 6)), (np.array([2, 4]), (2, 2))]
)
def test_scales_have_an_element_for_each_block(block, shape):
    _, scales = dlferry.quantize(X, "cpu", dtype="int8", block=block)
    assert scales.shape == shape
    assert np.asarray(scales).max() == SCALES.max()


def test_a_tensor_without_axes_or_elements_is_quantised():
    assert lists(*dlferry.quantize(np.array(-254.0), "cpu", dtype="int8")) == [-127, 2]
    results = dlferry.quantize(X[:0], "cpu", dtype="int8", block=BLOCK)
    assert [result.shape for result in results] == [(0, 6), (0, 2)]
    assert dlferry.quantize(X[:0], "cpu", dtype="int8")[1].shape == (0, 1)


def test_lanes_of_the_source_lengthen_its_last_axis():
    options = {"dtype": "int8", "block": (2, 2), "axes": (1, 0)}
    in_lanes = dlferry.to(X, "cpu").view("float32x2")
    assert lists(*dlferry.quantize(in_lanes, "cpu", **options)) == lists(*dlferry.quantize(X, "cpu", **options))


def test_quantize_takes_chosen_slices():
    results = dlferry.quantize(X, "cpu", dtype="int8", block=BLOCK, src_index=[2, 0])
    assert lists(*results) == lists(CODES[[2, 0]], SCALES[[2, 0]])


def test_a_second_level_is_a_number_or_is_derived():
    options = {"dtype": "int8", "block": BLOCK, "scale_dtype": "float8_e4m3fn"}
    values, scales = dlferry.quantize(X, "cpu", tensor_scale=0.5, **options)
    assert (np.asarray(scales) == 2 * SCALES).all()
    assert lists(dlferry.to(values, "cpu", dtype="float32", scale=scales, block=BLOCK, tensor_scale=0.5)) == lists(X)
    *_, tensor_scale = dlferry.quantize(X, "cpu", tensor_scale=True, **options)
    assert np.asarray(tensor_scale) == np.float32(8 / 448)
    assert len(dlferry.quantize(X, "cpu", tensor_scale=False, **options)) == 2


@pytest.mark.parametrize("dtype", [np.float64, np.int8, ml_dtypes.bfloat16, ml_dtypes.float8_e8m0fnu])
def test_factors_may_have_any_real_type(dtype):
    result = dlferry.to(np.ones(3), "cpu", scale=np.array([1, 2, 4], dtype), bias=np.array([8], dtype))
    assert lists(result) == [[9, 10, 12]]


@pytest.mark.parametrize("call", ["copy", "to", "batch", "plan"])
def test_pytorch_counts_a_write_of_scales(torch, call):
    values, scales, tensor_scale = np.empty_like(CODES), torch.zeros(3, 2, dtype=torch.float8_e4m3fn), torch.zeros(())
    options = {"block": BLOCK, "scale_out": scales, "tensor_scale_out": tensor_scale}
    if call == "copy":
        dlferry.copy(values, X, **options)
    elif call == "to":
        dlferry.to(X, "cpu", dtype="int8", **options)
    elif call == "batch":
        dlferry.copy_batch([values], [X], pairs=[options])
    else:
        dlferry.prepare(values, X, **options).run()
    assert (scales._version, tensor_scale._version) == (1, 1)
    assert scales.float().max() == 448


def test_an_immutable_array_takes_no_scales(jax):
    with pytest.raises(InvalidArgumentError, match=r"^scale_out is read-only"):
        dlferry.copy(np.empty_like(CODES), X, block=BLOCK, scale_out=jax.numpy.zeros((3, 2)))


@pytest.mark.parametrize("mode", ["non_blocking", "background"])
def test_a_read_of_the_scales_follows_their_pending_write(streams, gate, mode):
    source = dlferry.to(X, "cuda")
    dlferry.quantize(source, "cuda", dtype="int8", block=BLOCK)  # loading its kernel waits for the GPU
    gate.hold(streams[0])
    values, scales = dlferry.quantize(source, "cuda", dtype="int8", block=BLOCK, stream=streams[0], **{mode: True})
    assert scales.event is values.event
    assert not scales.event.done
    gate.open_soon()
    assert lists(scales[1]) == lists(SCALES[1])


def test_quantize_to_a_partition_runs_there(standin):
    source = dlferry.to(X, "cuda")
    (partition,) = dlferry.Context.partition([16])
    with partition:
        standin.library.standin_reset_counts()
        dlferry.quantize(source, partition, dtype="int8", block=BLOCK)
        assert standin.first_launch_sm_count() == 16


def test_slices_move_within_one_pool_along_any_axis(memory):
    pool, expected = dlferry.to(X, memory, copy=True), X.copy()
    dlferry.copy_indexed(pool, pool, dst_index=[0, 1], src_index=[1, 5], axis=-1)
    expected[:, [0, 1]] = expected[:, [1, 5]]
    dlferry.copy(pool, 0, dst_index=[3], axis=1)
    expected[:, 3] = 0
    assert lists(pool) == lists(expected)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_layers_are_offloaded_and_restored_with_one_call_each_way(memory, is_prepared):
    def copy_batch(dsts, srcs, **options):
        return (
            dlferry.prepare(dsts, srcs, **options).run() if is_prepared else dlferry.copy_batch(dsts, srcs, **options)
        )

    layers = dlferry.to(np.stack([X, 2 * X]), memory)
    values, scales = np.zeros((2, 4, 6), np.int8), np.zeros((2, 4, 2), np.float32)
    pairs = [{"scale_out": layer} for layer in scales]
    copy_batch(list(values), list(layers), dst_index=[3, 1], src_index=[0, 2], block=BLOCK, pairs=pairs)
    assert lists(values[1, [3, 1]], scales[1, [3, 1]]) == lists(CODES[[0, 2]], 2 * SCALES[[0, 2]])

    layers[...] = 0
    pairs = [{"scale": layer} for layer in scales]
    copy_batch(list(layers), list(values), dst_index=[0, 2], src_index=[3, 1], block=BLOCK, pairs=pairs)
    assert lists(layers) == lists(np.stack([X, 2 * X]) * [[1], [0], [1]])


def test_a_pairs_options_replace_those_of_its_batch():
    dsts, srcs = (
        [np.zeros(2, np.int8), np.zeros((2, 1), np.int8), np.zeros(2, np.int8)],
        [X[0, :2], X[:1, :2], X[0, :2]],
    )
    pairs = [None, {"axes": (-1, 0), "scale": [[1], [3]]}, {"round": False}]
    dlferry.copy_batch(dsts, srcs, scale=0.25, round=True, pairs=pairs)
    assert lists(*dsts) == [[32, -1], [[127], [-9]], [31, 0]]

    dsts, square = [np.zeros((3, 1)), np.zeros((1, 3))], X[:, :3]
    dlferry.copy_batch(dsts, [square, square], src_index=[2], axis=1, pairs=[None, {"axis": 0}])
    assert lists(*dsts) == lists(square[:, 2:], square[2:])


def into(**options):
    return lambda dst: dlferry.copy(dst, X, **options)


def batch(*pairs):
    return lambda dst: dlferry.copy_batch([dst], [X], pairs=pairs)


def quantize(**options):
    return lambda _: dlferry.quantize(X, "cpu", **{"dtype": "int8"} | options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (into(block=BLOCK, scale_out=np.zeros((3, 1))), InvalidArgumentError, r"^scale_out .*\[3, 2\]"),
        (into(block=BLOCK, scale_out=1.0), TypeError, "scale_out must be"),
        (into(block=(4,), scale_out=np.zeros(2)), InvalidArgumentError, "^block"),
        (into(block=4), TypeError, r"block must be .* \(1, 32\)"),
        (into(block=(1, 0)), InvalidArgumentError, "block has the extent 0"),
        (into(block=()), InvalidArgumentError, "block is empty"),
        (into(scale_rounding="nearest"), InvalidArgumentError, r"\['floor', 'up'\]"),
        (into(scale_rounding="up"), InvalidArgumentError, "scale_rounding='up'"),
        (into(tensor_scale=True), InvalidArgumentError, "give tensor_scale_out"),
        (into(src_index=[0, 1, 2], axis=2), InvalidArgumentError, "^axis"),
        (into(pairs=[None]), TypeError, "'pairs'"),
        (into(color="bt709"), TypeError, "'color'"),
        (batch(), InvalidArgumentError, "pairs has 0 entries, but the batch has 1"),
        (batch(3), TypeError, r"pairs\[0\] must be a dict"),
        (batch({"stream": 1}), TypeError, r"pairs\[0\] has the key 'stream'"),
        (batch({"scale": "1"}), TypeError, r"pairs\[0\].scale must be"),
        (batch({"scale": [1, 2]}), InvalidArgumentError, "scale"),
        (quantize(block=(4,)), InvalidArgumentError, "block has 1 extents, but x has 2 axes"),
        (quantize(dtype="int8x4"), InvalidArgumentError, "multiple of 4, but it has the extent 6"),
        (quantize(axes=(0, 0)), InvalidArgumentError, "^axes"),
        (quantize(dtype="float32"), InvalidArgumentError, "^dtype is float32, but quantised values"),
        (quantize(scale_dtype="int8"), InvalidArgumentError, "^scale_dtype is int8"),
        (quantize(tensor_scale=True), InvalidArgumentError, "^tensor_scale=True .* scale_dtype is float32"),
        (quantize(scale_out=SCALES), TypeError, "takes no scale_out"),
    ],
)
def test_a_bad_call_names_its_keyword_and_writes_nothing(call, error, message):
    dst = np.zeros_like(CODES)
    with pytest.raises(error, match=message) as raised:
        call(dst)
    assert not dst.any()
    assert "options." not in str(raised.value)
    assert "DLF_" not in str(raised.value)
