import dlferry
import ml_dtypes
import numpy as np
import pytest
from driver import on_host
from producers import Strided

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64", "complex64"]
SMALL_FLOATS = ["bfloat16", *(name for name in dir(ml_dtypes) if name.startswith("float"))]


def random_view(random, shape, dtype):
    """A flat array, and a view of it whose axes are shuffled, stepped and reversed."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 2, -1, -3], len(shape))
    stored = [shape[axis] * abs(step) + random.integers(2) for axis, step in zip(order, steps, strict=True)]
    base = random.integers(0, 100, int(np.prod(stored)) + 1).astype(dtype)
    view = base[1:].reshape(stored)[(*(slice(None, None, step) for step in steps), ...)]
    return base, view[(*(slice(shape[axis]) for axis in order), ...)].transpose(np.argsort(order))


def test_random_layouts_and_types_equal_numpy_on_every_pair_of_memories(memory, other_memory):
    random = np.random.default_rng(list((memory.device + other_memory.device).encode()))
    for _ in range(20):
        shape = random.choice([0, 1, 2, 3, 7, 19], random.integers(4), p=[0.03, 0.12, 0.2, 0.25, 0.2, 0.2])
        axes = random.permutation(len(shape))
        src_type = random.choice(TYPES)
        dst_type = src_type if src_type == "complex64" else random.choice(TYPES)
        src_base, src = random_view(random, shape, src_type)
        dst_base, dst = random_view(random, shape[axes], dst_type)
        source = Strided(dlferry.to(src_base, memory, copy=True), src_base, src)
        destination = dlferry.to(dst_base, other_memory, copy=True)

        dlferry.copy(Strided(destination, dst_base, dst), source, axes=axes)
        moved = dlferry.to(source, other_memory, dtype=dst_type, axes=axes)

        dst[...] = src.transpose(axes)
        np.testing.assert_array_equal(on_host(destination), dst_base, strict=True)
        np.testing.assert_array_equal(on_host(moved), dst, strict=True)
        assert moved.device == other_memory.device


@pytest.mark.parametrize("memory", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_float32_converts_as_in_ml_dtypes(memory, name):
    dtype = getattr(ml_dtypes, name)
    # Every bfloat16 is a value or a tie of the smaller types, and its neighbours lie on either side of that.
    codes = np.arange(1 << 16, dtype=np.uint32) << 16
    values = (codes[:, None] + np.array([0, 1, 0x8000, 0xFFFF], np.uint32)).ravel().view(np.float32)
    values = values[~np.isnan(values) & ((codes.repeat(4) << 1 >> 24 != 0) | (name != "float8_e8m0fnu"))]
    narrow = np.empty(values.shape, dtype)

    dlferry.copy(narrow, dlferry.to(dlferry.to(values, memory), memory, dtype=dtype))

    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(narrow.astype(np.float32), expected)
    np.testing.assert_array_equal(on_host(dlferry.to(narrow, memory, dtype="float32")), expected)


def test_negative_four_bit_integers_reach_ml_dtypes():
    narrow = np.zeros(16, ml_dtypes.int4)
    dlferry.copy(narrow[::-1], np.arange(-8, 8))
    assert narrow.astype(int).tolist() == list(range(7, -9, -1))


def test_to_copies_only_when_it_must_or_is_asked(memory):
    tensor = dlferry.to(np.arange(6, dtype=np.int32).reshape(2, 3), memory)
    assert dlferry.to(tensor, memory).address == tensor.address
    assert dlferry.to(tensor, memory, dtype="int32", axes=(0, 1)).address == tensor.address
    for change in (
        {"copy": True},
        {"non_blocking": True},
        {"dtype": "int64"},
        {"axes": (1, 0)},
        {"scale": 1, "dtype": "int32"},
    ):
        assert dlferry.to(tensor, memory, **change).address != tensor.address


def test_negative_axes_count_from_the_end():
    x = np.arange(24).reshape(2, 3, 4)
    np.testing.assert_array_equal(on_host(dlferry.to(x, "cpu", axes=[-1, 0, -2])), x.transpose(-1, 0, -2))


def test_saturate_and_round_change_the_conversion():
    assert on_host(dlferry.to(np.array([300, -5]), "cpu", dtype="uint8")).tolist() == [44, 251]
    assert on_host(dlferry.to(np.array([300, -5]), "cpu", dtype="uint8", saturate=True)).tolist() == [255, 0]
    assert on_host(dlferry.to(np.array([1.5, 2.7]), "cpu", dtype="int8")).tolist() == [1, 2]
    assert on_host(dlferry.to(np.array([1.5, 2.7]), "cpu", dtype="int8", round=True)).tolist() == [2, 3]


@pytest.mark.parametrize("memory", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(
    "factor",
    [2, 0.5, np.float64(3), np.float32(3), [1, 2, 4], ((2,), (0.25,)), np.array([[1, 2, 3], [4, 5, 6]], np.float32)],
    ids=repr,
)
def test_factors_are_numbers_lists_or_tensors(memory, factor):
    x = np.arange(6, dtype=np.uint8).reshape(2, 3)
    result = dlferry.to(x, memory, dtype="float32", scale=factor, bias=factor)
    np.testing.assert_array_equal(on_host(result), (x + 1) * np.array(factor))


def test_a_batch_mixes_memories_layouts_and_types(memory):
    sources = [np.arange(12.0).reshape(3, 4).T, dlferry.to(np.arange(5, dtype=np.int8), memory)]
    destinations = [dlferry.empty((4, 3), "float16", memory), np.empty(5, np.int64)]
    dlferry.copy_batch(destinations, iter(sources), scale=2)
    np.testing.assert_array_equal(on_host(destinations[0]), 2 * sources[0])
    assert destinations[1].tolist() == [0, 2, 4, 6, 8]
    assert dlferry.copy_batch([], [], non_blocking=True).done


@pytest.mark.parametrize("form", [list, np.int32, np.int64])
def test_indexes_gather_and_scatter(memory, form):
    x = np.arange(20, dtype=np.int32).reshape(5, 4)
    pool = dlferry.to(np.zeros((4, 4), np.float32), memory)
    dlferry.copy_indexed(pool, dlferry.to(x, memory), dst_index=form([3, 0]), src_index=form([1, 4]))
    np.testing.assert_array_equal(on_host(pool), [x[4], [0] * 4, [0] * 4, x[1]])

    picked = np.empty((2, 4), np.int32)
    dlferry.copy_indexed(picked, pool, src_index=form([3, 3]))
    np.testing.assert_array_equal(picked, x[[1, 1]])


def test_explain_names_the_route_and_writes_nothing():
    dst, src = np.zeros((300, 300)), np.ones((300, 300))
    assert dlferry.explain(dst, src) != dlferry.explain(dst, src, axes=(1, 0))
    assert not dst.any()


def test_explain_tells_how_an_overlap_is_resolved():
    x = np.zeros(1 << 20, np.uint8)
    assert "memmove" in dlferry.explain(x[1:], x[:-1])
    assert "in place" in dlferry.explain(x[2::2], x[:-2:2])
    assert "the source is copied" in dlferry.explain(x, x[::-1])


def test_views_that_interleave_without_touching_do_not_count_as_overlapping():
    x = np.zeros((4096, 4096), np.uint8)
    assert "overlap" not in dlferry.explain(x[:2048, :2048], x[::2, 2048:])
    assert "overlap" in dlferry.explain(x[:2048, :2048], x[::2, 2047:-1])


def test_a_batch_reads_every_source_first_and_refuses_destinations_that_collide():
    rows = np.arange(3).repeat(4).reshape(3, 4)
    dlferry.copy_batch([rows[1], rows[2]], [rows[0], rows[1]])
    assert rows[:, 0].tolist() == [0, 0, 1]
    with pytest.raises(dlferry.InvalidArgumentError):
        dlferry.copy_batch([rows[0, :3], rows[0, 2:]], [np.ones(3), np.ones(2)])
    assert not rows[0].any()


def test_an_indexed_copy_takes_views_that_interleave_and_its_last_repeated_entry_wins():
    a = np.arange(15000).reshape(3000, 5)
    expected = a[::2, 0::4].copy()
    dlferry.copy_indexed(a[:1500, 1:3], a[::2, 0::4], src_index=range(1500))
    np.testing.assert_array_equal(a[:1500, 1:3], expected)
    dst = np.zeros(2)
    dlferry.copy_indexed(dst, np.array([1, 2, 3]), dst_index=[0, 0, 1])
    assert dst.tolist() == [2, 3]


def test_a_bad_index_on_the_gpu_is_reported_once_and_minus_one_is_padding(cuda):
    src, dst = dlferry.to(np.int32([1, 2, 3]), "cuda"), dlferry.to(np.int32([0, 0]), "cuda")
    padded, bad = (dlferry.to(np.int32(index), "cuda") for index in ([1, -1], [1, 7]))
    dlferry.copy_indexed(dst, src, src_index=padded)
    with pytest.raises(dlferry.InvalidArgumentError, match="index"):
        dlferry.copy_indexed(dst, src, src_index=bad)
    event = dlferry.copy_indexed(dst, src, src_index=bad, non_blocking=True)
    cuda("cuCtxSynchronize")
    with pytest.raises(dlferry.InvalidArgumentError, match="index"):
        dst.__dlpack__()
    assert on_host(dst).tolist() == [2, 0]
    with pytest.raises(dlferry.InvalidArgumentError, match="index"):
        event.wait()


def test_scaled_integers_need_a_type():
    for options in {}, {"copy": True}:
        with pytest.raises(dlferry.InvalidArgumentError, match="dtype"):
            dlferry.to(np.uint8([200]), "cpu", scale=1 / 255, **options)


@pytest.mark.parametrize("background", [False, True])
def test_a_large_batch_keeps_arrays_of_every_layout_until_it_has_ended(background):
    def array(i, value):
        whole = np.full((2 + i // 400, 6), value, "float32" if i % 7 else "int16")
        return whole[:, ::2] if i % 5 == 0 else whole[0, 0, ...] if i % 11 == 0 else whole

    dsts, srcs = [array(i, -1) for i in range(1000)], [array(i, i) for i in range(1000)]
    event = dlferry.copy_batch(dsts, srcs, background=background)
    srcs.clear()
    assert not background or event.wait()
    assert all((dst == i).all() for i, dst in enumerate(dsts))

    srcs = [array(i, 0) for i in range(1000)]
    dsts[999].flags.writeable = False
    with pytest.raises(dlferry.InvalidArgumentError, match=r"pair 999.*read-only"):
        dlferry.copy_batch(dsts, srcs)
    assert (dsts[1] == 1).all()
