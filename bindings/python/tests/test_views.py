"""Views of a Tensor, with NumPy as the reference, and numbers as sources."""

import gc
import pickle
import weakref

import dlferry
import ml_dtypes
import numpy as np
import pytest
from dlferry import InvalidArgumentError, UnsupportedError
from driver import filled, holds, on_host


def counting(*shape, dtype=np.int32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def random_key(rng, shape):
    key = []
    for extent in shape:
        start, stop = (rng.choice([None, None, *range(-extent - 1, extent + 2)]) for _ in range(2))
        is_integer = extent > 0 and rng.random() < 0.2
        key.append(
            rng.integers(-extent, extent)
            if is_integer
            else slice(start, None if rng.random() < 0.6 else stop, rng.choice([1, 1, 2, -1, -3]))
        )
    first, last = sorted(rng.integers(0, len(key) + 1, 2))
    key[first:last] = [...]
    if rng.random() < 0.3:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def random_shape(rng, elements):
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(rng.choice([n for n in range(1, elements + 1) if elements % n == 0]))
        elements //= shape[-1]
    return (*shape, -1)


def check_alike(view, expected):
    assert (view.shape, view.ndim, view.nbytes) == (expected.shape, expected.ndim, expected.nbytes)
    np.testing.assert_array_equal(on_host(view), expected, strict=True)


def test_chains_of_views_read_and_write_what_numpys_do(memory):
    rng = np.random.default_rng(1)
    for _ in range(40):
        whole = expected = counting(4, 6, 5)
        tensor = view = dlferry.to(whole, memory, copy=True)
        for _ in range(2):
            key = random_key(rng, expected.shape)
            axes = rng.permutation(expected[key].ndim)
            view, expected = view[key].transpose(axes), expected[key].transpose(axes)
            check_alike(view, expected)
        view[...] = expected[...] = np.asarray(-expected)
        check_alike(tensor, whole)


def test_reshape_gives_a_view_exactly_where_numpy_does():
    rng = np.random.default_rng(2)
    whole = counting(4, 6, 2, 6)
    tensor, outcomes = dlferry.to(whole, "cpu"), set()
    for _ in range(600):
        key = random_key(rng, whole.shape)
        view, part = (tensor[key], whole[key]) if rng.random() < 0.7 else (tensor[key].T, whole[key].T)
        shape = random_shape(rng, part.size) if part.size else (2, 0, 3)
        expected = part.reshape(shape)
        is_view = part.size == 0 or np.shares_memory(expected, whole)
        outcomes.add(is_view)
        if is_view:
            check_alike(view.reshape(*shape), expected)
        else:
            with pytest.raises(InvalidArgumentError, match="make it dense first"):
                view.reshape(shape)
    assert outcomes == {True, False}


def test_a_tensor_describes_its_layout():
    tensor = dlferry.empty((4, 6), "float16")
    view = tensor[1:, ::-2]
    assert (view.strides, view.T.strides, view.address - tensor.address, len(view)) == ((6, -2), (-2, 6), 22, 3)
    assert [row.address - tensor.address for row in tensor] == [0, 12, 24, 36]
    assert tensor.transpose().shape == tensor.transpose(None).shape == tensor.transpose(-1, 0).shape == (6, 4)
    assert tensor[0, :1].reshape(()).shape == ()
    assert tensor[0, 0]
    assert [dlferry.empty(5, name).nbytes for name in ("int4", "float6_e2m3fn", "int8x4")] == [3, 4, 20]


def test_a_view_as_another_type_keeps_the_bits(memory):
    whole = counting(4, 8)
    tensor = dlferry.to(whole, memory)
    for dtype in np.uint8, np.float32, np.int64:
        check_alike(tensor[::-2, 2:6].view(dtype), whole[::-2, 2:6].view(dtype))
    check_alike(tensor.T.view("float32"), whole.T.view(np.float32))
    assert tensor.view("int8x4").shape == (4, 8)


def test_packed_types_are_viewed_from_any_byte(memory):
    whole = (counting(3, 8) % 15).astype(ml_dtypes.uint4)
    tensor = dlferry.to(whole, memory, copy=True)
    tensor[1:, 2::3] = whole[1:, 2::3] = 15
    for key in np.s_[...], np.s_[1], np.s_[::-1, 6::-1], np.s_[:, 2:5]:
        assert (np.asarray(dlferry.to(tensor[key], "cpu")) == whole[key]).all()
    codes = whole.astype(np.uint8)
    check_alike(tensor[:, 2:].view("uint8"), codes[:, 2::2] | codes[:, 3::2] << 4)
    assert tensor.view("uint4x2").shape == (3, 4)
    with pytest.raises(UnsupportedError, match="element 9 of packed uint4, inside a byte"):
        tensor[1, 1:]


def test_padded_elements_have_a_byte_each():
    whole = counting(2, 5).astype(ml_dtypes.uint4)
    tensor = dlferry.to(whole, "cpu")
    assert tensor.nbytes == 10
    check_alike(tensor[1, 2:].view("uint8"), np.uint8([7, 8, 9]))
    assert np.asarray(tensor[1, 2:].view("int4")).tolist() == [7, -8, -7]


def test_a_view_keeps_the_memory_and_stays_read_only():
    whole = counting(4, 4).copy()
    whole.flags.writeable = False
    alive = weakref.ref(whole)
    view = dlferry.to(whole, "cpu")[1:].T.view("uint32")[1]
    del whole
    gc.collect()
    assert np.asarray(view).tolist() == [5, 9, 13]
    with pytest.raises(InvalidArgumentError, match="read-only"):
        view[0] = 1
    del view
    assert alive() is None


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_numpy_shares_a_view_and_a_pickle_copies_it(dtype):
    whole = counting(4, 6, dtype=dtype)
    view = dlferry.to(whole, "cpu")[1::2, ::-2]
    assert np.asarray(view).__array_interface__ == whole[1::2, ::-2].__array_interface__
    assert (np.asarray(pickle.loads(pickle.dumps(view))) == whole[1::2, ::-2]).all()


def test_the_cuda_array_interface_has_a_views_strides(cuda):
    tensor = filled(0)
    assert tensor[1:].__cuda_array_interface__["strides"] is None
    interface = tensor[1:, ::2].__cuda_array_interface__
    assert (interface["strides"], interface["data"][0]) == ((32, 8), tensor.address + 32)


def test_pytorch_shares_a_view_and_counts_writes_through_it(torch):
    whole = torch.zeros(3, 4)
    view = dlferry.to(whole, "cpu")[1:, ::2]
    view[0] = 5
    assert whole._version == 1
    torch.from_dlpack(view)[1] = 7
    assert whole.tolist() == [[0, 0, 0, 0], [5, 0, 5, 0], [7, 0, 7, 0]]
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(view[::-1])


@pytest.mark.parametrize("mode", ["non_blocking", "background"])
def test_a_view_follows_the_pending_writes_to_its_own_part(streams, gate, mode):
    tensor, sevens = filled(0), filled(7, "cuda_host")
    gate.hold(streams[0])
    held = dlferry.copy(tensor[:2], sevens[:2], stream=streams[0], **{mode: True})
    assert dlferry.copy(tensor[2:], sevens[2:], stream=streams[1], **{mode: True}).wait(timeout=10)
    assert not held.done
    assert tensor[1].event is held
    gate.open_soon()
    assert holds(tensor[1].reshape(2, 4), 7)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t[4], IndexError, "index 4 is out of range for axis 0, which has the extent 4"),
        (lambda t: t[..., -7], IndexError, "-7 is out of range for axis 1"),
        (lambda t: t[0, 0, 0], IndexError, "names 3 axes"),
        (lambda t: t[..., ...], IndexError, "only one"),
        (lambda t: t[[0, 1]], IndexError, "copy_indexed"),
        (lambda t: t[np.array([0])], IndexError, "copy_indexed"),
        (lambda t: t[1.0], IndexError, "not float"),
        (lambda t: t[True], TypeError, "not bool"),
        (lambda t: t[::0], ValueError, "zero"),
        (lambda t: t[(None,) * 63], InvalidArgumentError, "65 axes"),
        (lambda t: len(t[0, 0]), TypeError, "no length"),
        (lambda t: 3 in t, TypeError, "cannot be searched"),
        (lambda t: iter(t[0, 0]), TypeError, "no length"),
        (lambda t: t.reshape(5, -1), InvalidArgumentError, "24 elements"),
        (lambda t: t.reshape(-1, -1), InvalidArgumentError, "one extent may be -1"),
        (lambda t: t.reshape(1 << 62, 4, -1), InvalidArgumentError, "24 elements"),
        (lambda t: t.transpose(0, 0), InvalidArgumentError, "each of the tensor's 2 axes once"),
        (lambda t: t.transpose(0), InvalidArgumentError, "each of the tensor's 2 axes once"),
        (lambda t: t.T.view("int8"), InvalidArgumentError, "the stride 1"),
        (lambda t: t.view("int64"), InvalidArgumentError, "last axis holds no whole number"),
        (lambda t: t[:, :4].view("int64"), InvalidArgumentError, "a stride is no whole number"),
        (lambda t: t.__setitem__(0, np.ones(5)), InvalidArgumentError, "shape"),
        (lambda t: dlferry.copy(t, 1 << 64), InvalidArgumentError, "more than 64 bits"),
        (lambda t: dlferry.copy(t, 1, axes=(1, 0)), InvalidArgumentError, "src is a number"),
        (lambda t: dlferry.copy(1, t), TypeError, "dst must be"),
    ],
)
def test_a_bad_view_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call(dlferry.empty((4, 6), "int16"))


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (0.1, np.float64),
        (-(1 << 63) + 1, np.int64),
        ((1 << 64) - 1, np.uint64),
        (True, np.bool_),
        (3, np.float16),
        (1 - 2j, np.complex64),
        (np.float32(0.1), np.float64),
        (np.uint64((1 << 64) - 1), np.uint64),
        (ml_dtypes.bfloat16(1.5), np.float32),
    ],
)
def test_a_number_fills_exactly(memory, number, dtype):
    expected = np.zeros((3, 4), dtype)
    tensor = dlferry.to(expected, memory, copy=True)
    tensor[:, 1::2] = expected[:, 1::2] = number
    check_alike(tensor, expected)


def test_a_number_is_a_source_of_every_copy():
    a, b, lanes = np.zeros(3, np.int8), np.zeros((2, 2)), dlferry.empty(2, "int8x4")
    dlferry.copy_batch([a, b, lanes], [-300, 0.5, 2], saturate=True)
    assert (a.tolist(), b.tolist()) == ([-128] * 3, [[0.5] * 2] * 2)
    assert holds(lanes.view("int8"), 2)
    dlferry.copy_indexed(a, -1, dst_index=[2, 0])
    dlferry.copy(a[1:2], 254, scale=0.5)
    dlferry.prepare(b[1], 4).run()
    assert (a.tolist(), b.tolist()) == ([-1, 127, -1], [[0.5] * 2, [4] * 2])
