"""Sources and destinations that have no __dlpack__."""

import array
import ctypes
import mmap
import weakref
from types import SimpleNamespace

import dlferry
import ml_dtypes
import numpy as np
import pytest
from dlferry import InvalidArgumentError, UnsupportedError
from driver import filled, holds, on_host

VALUES = np.arange(24).reshape(2, 3, 4)


class Described:
    def __init__(self, array, **changes):
        self.array = array
        self.__array_interface__ = array.__array_interface__ | changes


def on_gpu(tensor, **changes):
    interface = {"version": 3, "shape": tensor.shape, "typestr": "<i4", "data": (tensor.address, False)}
    return SimpleNamespace(tensor=tensor, __cuda_array_interface__=interface | changes)


@pytest.mark.parametrize("form", [memoryview, Described])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "l", "q", "f2", "f4", "f8", "c8", "c16"])
def test_any_layout_and_type_is_a_source_and_a_destination(form, dtype):
    whole = VALUES.astype(dtype)
    for view in whole, whole.T, whole[::-1, :, 1::2], whole[1, 2, 3, ...], whole[:, :0]:
        np.testing.assert_array_equal(on_host(form(view)), view, strict=True)
        dst = np.zeros((*view.shape, 2), dtype)
        dlferry.copy(form(dst[..., 1]), view)
        np.testing.assert_array_equal(dst, np.stack([np.zeros_like(view), view], -1))


def test_the_standard_librarys_buffers_are_tensors():
    with mmap.mmap(-1, 3) as mapped:
        dlferry.copy(mapped, b"abc")
        assert mapped[:] == b"abc"
    assert on_host(array.array("h", [1, -2])).tolist() == [1, -2]
    assert on_host((ctypes.c_float * 2 * 1)((1, 2))).tolist() == [[1, 2]]
    assert on_host(np.float32(3)).tolist() == 3
    dst = np.zeros(2)
    dlferry.copy_indexed(dst, b"\1\2\3", src_index=array.array("h", [2, 0]), scale=array.array("f", [2, 4]))
    assert dst.tolist() == [6, 4]


def test_a_result_holds_the_buffer_that_it_shares():
    data = bytearray(b"abc")
    tensor = dlferry.to(data, "cpu")
    with pytest.raises(BufferError):
        data.clear()
    del tensor
    data.clear()

    x = Described(np.arange(3))
    alive, tensor = weakref.ref(x), dlferry.to(x, "cpu")
    del x
    assert alive() is not None
    del tensor
    assert alive() is None


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "I", "F", "I;16"])
def test_an_image_is_a_source_but_no_destination(mode):
    image = pytest.importorskip("PIL.Image").fromarray(VALUES.astype(np.uint8)[..., 0]).convert(mode)
    np.testing.assert_array_equal(on_host(image), np.asarray(image), strict=True)
    with pytest.raises(InvalidArgumentError, match="read-only"):
        dlferry.copy(image, np.asarray(image))


def test_an_interface_may_point_into_a_buffer():
    interface = {"shape": (2,), "typestr": "|u1", "data": b"abcd", "offset": 3, "strides": (-2,)}
    assert on_host(SimpleNamespace(__array_interface__=interface)).tobytes() == b"db"


def test_an_array_of_ml_dtypes_keeps_its_layout_and_its_flag():
    x = VALUES.astype(ml_dtypes.bfloat16)[::-1, :, 1::2]
    x.flags.writeable = False
    np.testing.assert_array_equal(on_host(dlferry.to(x, "cpu", dtype=int)), VALUES[::-1, :, 1::2])
    with pytest.raises(InvalidArgumentError, match="read-only"):
        dlferry.copy(x, x)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (Described(VALUES, mask=VALUES > 3), InvalidArgumentError, "has a mask"),
        (Described(VALUES, strides=(8,)), InvalidArgumentError, "3 axes, but 1 strides"),
        (Described(VALUES, strides=(96, 32, 4)), UnsupportedError, "stride of 4 bytes"),
        (Described(VALUES, data=bytes(191)), InvalidArgumentError, "outside the 191 bytes"),
        (Described(VALUES, data=bytes(192), strides=(-96, 32, 8)), InvalidArgumentError, "outside"),
        (Described(VALUES, data=(0, False)), InvalidArgumentError, "NULL"),
        (Described(VALUES, shape=(1,) * 65), InvalidArgumentError, "65 axes"),
        (Described(VALUES.astype(">i4")), UnsupportedError, "byte order"),
        (memoryview(VALUES.astype(">i4")), UnsupportedError, "byte order"),
        (Described(VALUES.astype(object)), UnsupportedError, "no single number"),
        (memoryview(np.zeros(2, "i4,f4")), UnsupportedError, "no single number"),
        (SimpleNamespace(__array_interface__={}), InvalidArgumentError, "has no shape"),
        ("text", TypeError, "x must be a buffer"),
    ],
)
def test_what_is_no_tensor_of_numbers_is_refused(x, error, message):
    with pytest.raises(error, match=message):
        dlferry.to(x, "cpu")


@pytest.mark.parametrize("memory", ["cuda", "cuda:1", "cuda_host", "cuda_managed"], indirect=True)
def test_the_cuda_array_interface_is_found_in_its_own_memory(memory):
    tensor = dlferry.to(VALUES, memory, dtype="int32")
    assert dlferry.to(on_gpu(tensor), memory).address == tensor.address
    turned = on_gpu(tensor, shape=(4, 3, 2), strides=(4, 16, 48))
    np.testing.assert_array_equal(on_host(turned), VALUES.T)
    dlferry.copy(turned, -VALUES.T)
    np.testing.assert_array_equal(on_host(tensor), -VALUES)


@pytest.mark.parametrize("memory", ["cuda", "cuda_host"], indirect=True)
@pytest.mark.parametrize("is_named", [False, True])
def test_the_stream_of_the_cuda_array_interface_is_followed(cuda, streams, memory, is_named):
    tensor, values = filled(0, memory), filled(7)
    cuda.copy(tensor, values, streams[0])
    assert holds(dlferry.to(on_gpu(tensor, stream=streams[0]), "cpu", stream=streams[1] if is_named else None), 7)


def test_the_cuda_array_interface_is_checked(cuda):
    with pytest.raises(InvalidArgumentError, match="read-only"):
        dlferry.copy(on_gpu(tensor := filled(0), data=(tensor.address, True)), tensor)
    with pytest.raises(InvalidArgumentError, match="has a mask"):
        dlferry.to(on_gpu(tensor, mask=on_gpu(tensor)), "cpu")
    with pytest.raises(InvalidArgumentError, match="cuda"):
        dlferry.to(on_gpu(filled(0, "cpu")), "cpu")
    assert dlferry.to(on_gpu(dlferry.empty(0, "int32", "cuda")), "cpu").shape == (0,)
