"""Real NumPy, PyTorch, JAX and CuPy, in both directions."""

import dlferry
import ml_dtypes
import numpy as np
import pytest
from driver import filled, on_host


def test_numpy_shares_a_result():
    tensor = dlferry.to(np.arange(6).reshape(2, 3)[:, ::-1], "cpu", dtype=np.float16)
    array = np.from_dlpack(tensor)
    assert array.ctypes.data == tensor.address
    np.testing.assert_array_equal(array, np.float16([[2, 1, 0], [5, 4, 3]]), strict=True)


def test_numpy_takes_a_result_wherever_it_takes_an_array():
    tensor = dlferry.to(np.int8([1, 2, 3]), "cpu")
    assert np.asarray(tensor).ctypes.data == tensor.address != np.array(tensor).ctypes.data
    np.testing.assert_array_equal(np.asarray(tensor, np.float32), np.float32([1, 2, 3]), strict=True)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4"])
def test_numpy_takes_a_result_in_a_type_of_ml_dtypes(name):
    expected = np.array([[1, 2, 3], [4, 6, 0]], getattr(ml_dtypes, name))
    tensor = dlferry.to(expected.astype(np.float32), "cpu", dtype=name)
    np.testing.assert_array_equal(np.asarray(tensor), expected, strict=True)
    if name.startswith(("float4", "int4")):
        with pytest.raises(ValueError, match="copy is False"):
            np.asarray(tensor, copy=False)
    else:
        assert np.asarray(tensor, copy=False).ctypes.data == tensor.address


def test_a_gpu_result_has_the_cuda_array_interface_once_it_is_written(streams, gate):
    src = filled(7)
    gate.hold(streams[0])
    tensor = dlferry.to(src, "cuda", stream=streams[0], non_blocking=True)
    gate.open_soon()
    expected = {"shape": (4, 8), "typestr": "<i4", "data": (tensor.address, False), "strides": None, "stream": None}
    assert tensor.__cuda_array_interface__ == expected | {"version": 3}
    assert tensor.event.done
    for other in filled(7, "cpu"), dlferry.empty(1, "bfloat16", "cuda"):
        assert not hasattr(other, "__cuda_array_interface__")


@pytest.mark.parametrize("memory", ["cpu", "cuda_host"], indirect=True)
@pytest.mark.parametrize("name", ["float32", "bfloat16", "int4"])
def test_jax_takes_a_result_wherever_it_takes_an_array_and_never_sees_it_change(jax, memory, name):
    tensor = dlferry.to(np.int8([1, 2, 3]), memory, dtype=name)
    array = jax.numpy.asarray(tensor)
    dlferry.copy(tensor, np.zeros(3))
    assert (array.dtype.name, array.tolist()) == (name, [1, 2, 3])


@pytest.mark.parametrize("memory", ["cuda:1"], indirect=True)
def test_numpy_refuses_device_memory(memory):
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.asarray(dlferry.empty(3, "int8", memory))


@pytest.mark.parametrize("name", ["bool", "int16", "float16", "bfloat16", "float8_e4m3fn", "complex64"])
def test_pytorch_tensors_cross_and_come_back(torch, memory, name):
    dtype = getattr(torch, name)
    x = torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1)[1:]
    tensor = dlferry.to(dlferry.to(x, memory, dtype=dtype), torch.device("cpu"))
    result = torch.from_dlpack(tensor)
    assert (result.data_ptr(), result.dtype) == (tensor.address, dtype)
    assert result.tolist() == x.to(dtype).tolist()

    dst = torch.zeros(3, 2, 3, dtype=dtype)
    dlferry.copy(dst.permute(2, 1, 0), result)
    assert dst.permute(2, 1, 0).tolist() == result.tolist()


def test_pytorch_packs_float4_in_pairs(torch):
    tensor = dlferry.to(np.float32([[0.5, 1], [1.5, 2]]), "cpu", dtype=torch.float4_e2m1fn_x2)
    assert (tensor.dtype, tensor.shape) == ("float4_e2m1fnx2", (2,))
    assert torch.from_dlpack(tensor).view(torch.uint8).tolist() == [0x21, 0x43]


def test_pytorch_is_read_through_its_exchange_table(torch, monkeypatch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no exchange table")
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    assert on_host(torch.arange(3)).tolist() == [0, 1, 2]


def test_pytorch_tensors_that_dlpack_would_misread_are_refused(torch):
    z = torch.tensor([1 + 2j, 3 + 4j])
    for x, complaint in [
        (z.conj(), "conjugate"),
        (z.conj().imag, "resolve_neg"),
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.nn.Parameter(torch.ones(2)), "detach"),
        (torch.ones(2).to_sparse(), "strided"),
    ]:
        with pytest.raises((BufferError, ValueError), match=complaint):
            dlferry.to(x, "cpu")
        for pair in (x, np.ones(2, np.complex64)), (np.ones(2, np.complex64), x):
            with pytest.raises((BufferError, ValueError), match=complaint):
                dlferry.copy(*pair)


@pytest.mark.parametrize("name", ["bool", "int8", "float32", "bfloat16", "float8_e4m3fn"])
def test_jax_arrays_cross_and_come_back(jax, memory, name):
    dtype = getattr(jax.numpy, name)
    values = np.arange(6).reshape(2, 3).astype(dtype)
    x = jax.device_put(values)
    tensor = dlferry.to(dlferry.to(x, memory, axes=(1, 0)), x.device, dtype=dtype)
    result = jax.numpy.from_dlpack(tensor)
    assert result.unsafe_buffer_pointer() == tensor.address
    np.testing.assert_array_equal(np.asarray(result), values.T, strict=True)


def test_pytorch_on_a_gpu_is_ordered_with_its_side_stream(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ours = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1024, 512, device="cuda")
        torch.cuda._sleep(100_000_000)
        x += 7
        tensor = dlferry.to(x, x.device, axes=(1, 0), stream=ours, non_blocking=True)
        result = torch.from_dlpack(tensor)
        assert result.data_ptr() == tensor.address
        assert result.eq(7).all().item()


def test_pytorch_on_a_gpu_orders_a_transfer_by_its_current_stream(real_gpu, torch):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x, pinned = torch.full((512, 512), 7.0, device="cuda"), torch.zeros(512, 512).pin_memory()
        torch.cuda._sleep(100_000_000)
        pinned.copy_(x, non_blocking=True)
        assert (on_host(pinned) == 7).all()
        dst = torch.empty_like(x)
        torch.cuda._sleep(100_000_000)
        dlferry.copy(dst, x, non_blocking=True)
        x += 1
        assert dst.eq(7).all().item()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dlferry.copy(dst, x, non_blocking=True)
    x += 1
    graph.replay()
    assert dst.eq(9).all().item()


def test_cupy_arrays_cross_and_come_back(real_gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.arange(12, dtype="float32").reshape(3, 4)[:, ::-1]
        tensor = dlferry.to(x, x.device, dtype=cupy.float16, stream=stream, non_blocking=True)
        result = cupy.from_dlpack(tensor)
        assert result.data.ptr == tensor.address
        assert result.tolist() == x.tolist()


def test_jax_on_a_gpu_takes_a_result(real_gpu, jax):
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    x = jax.device_put(np.arange(6, dtype=np.int32).reshape(2, 3), jax.devices("gpu")[0])
    assert jax.numpy.from_dlpack(dlferry.to(x, x.device, axes=(1, 0))).tolist() == [[0, 3], [1, 4], [2, 5]]
