"""What DLPack leaves out of a tensor: masks, missing storage, immutability, autograd, queues and private handles."""

import dlferry
import numpy as np
import pytest
from dlferry import InvalidArgumentError, UnsupportedError
from driver import on_host
from producers import Foreign, inside


def zero_gradient(torch):
    x = torch.ones(6, requires_grad=True)
    return torch.autograd.grad(x.sgn().sum(), x)[0]


def freed(torch):
    x = torch.ones(1 << 20)
    view = x[-6:]
    x.untyped_storage().resize_(0)
    return view


def wrapper(torch):
    """As a distributed or a quantised tensor is made."""

    class Wrapper(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            assert function is torch.ops.aten.is_pinned.default
            return False

    return torch.Tensor._make_wrapper_subclass(Wrapper, (6,), strides=(1,), storage_offset=3)


@pytest.mark.parametrize("make", [zero_gradient, lambda torch: zero_gradient(torch)[3:], freed, wrapper])
def test_a_tensor_without_storage_is_refused(torch, make):
    x = make(torch)
    for call in (
        lambda: dlferry.to(x, "cpu"),
        lambda: dlferry.to(x, "cpu", copy=True),
        lambda: dlferry.copy(x, np.ones(x.shape)),
    ):
        with pytest.raises(InvalidArgumentError, match="no storage"):
            call()


def test_an_empty_tensor_needs_no_storage(torch):
    assert dlferry.to(torch.ones(0, 3), "cpu").shape == (0, 3)


def test_masked_elements_are_refused_wherever_they_appear():
    masked, plain = np.ma.masked_equal(np.float32([1, -9999, 3]), -9999), np.zeros(3, np.float32)
    for call in (
        lambda: dlferry.to(masked, "cpu"),
        lambda: dlferry.copy(masked, plain),
        lambda: dlferry.copy(plain, plain, scale=masked),
        lambda: dlferry.copy_indexed(plain, np.ones(3), src_index=np.ma.masked_equal([0, 1, 2], 1)),
    ):
        with pytest.raises(InvalidArgumentError, match="masked elements"):
            call()
    assert on_host(masked[::2]).tolist() == [1, 3]


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_masked_tensor_of_pytorch_is_refused(torch):
    with pytest.raises(InvalidArgumentError, match="has a mask"):
        dlferry.to(torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "cpu")


def test_a_proxy_is_treated_as_the_tensor_behind_it():
    class Proxy:
        def __getattr__(self, name):
            return getattr(np.ma.masked_equal([1, 2], 2), name)

    with pytest.raises(InvalidArgumentError, match="masked elements"):
        dlferry.to(Proxy(), "cpu")


def test_a_jax_array_never_changes(jax):
    x = jax.numpy.zeros(3)
    shared = dlferry.to(x, "cpu")
    assert shared.address == x.unsafe_buffer_pointer()
    assert not np.from_dlpack(shared).flags.writeable
    assert not np.asarray(shared).flags.writeable
    for dst in x, shared:
        with pytest.raises(InvalidArgumentError, match="read-only"):
            dlferry.copy(dst, np.ones(3))
    assert x.tolist() == [0, 0, 0]


def test_a_tensorflow_tensor_is_immutable_and_is_given_no_stream(cuda):
    x = type("EagerTensor", (Foreign,), {"__module__": "tensorflow.python.framework.ops"})(dlferry.to(b"ab", "cuda"))
    assert on_host(x).tobytes() == b"ab"
    with pytest.raises(InvalidArgumentError, match="read-only"):
        dlferry.copy(x, b"cd")
    assert x.streams == [None, None]


def test_an_arrow_array_is_immutable():
    x = type("Int8Array", (type("Array", (Foreign,), {"__module__": "pyarrow.lib"}),), {})(dlferry.empty(2, "int8"))
    with pytest.raises(InvalidArgumentError, match="read-only"):
        dlferry.copy(x, b"ab")


def test_astropys_masks_are_refused():
    masked = type("MaskedNDArray", (np.ndarray,), {"__module__": "astropy.utils.masked.core", "mask": np.array([0, 1])})
    with pytest.raises(InvalidArgumentError, match="masked elements"):
        dlferry.to(np.ones(2).view(masked), "cpu")


SEVEN = np.float32([7])
WRITES = {
    "copy": lambda x: dlferry.copy(x, SEVEN),
    "a view": lambda x: dlferry.copy(x[:], SEVEN, non_blocking=True),
    "a batch": lambda x: dlferry.copy_batch([np.ones(1), x], [SEVEN, SEVEN]),
    "indexed": lambda x: dlferry.copy_indexed(x, SEVEN, dst_index=[0]),
    "an alias": lambda x: dlferry.copy(dlferry.to(dlferry.to(x, "cpu"), "cpu"), SEVEN),
    "a plan": lambda x: dlferry.prepare(x, SEVEN).run(),
    "an array": lambda x: dlferry.to_array(SEVEN).read(x),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_sees_a_write(torch, cuda, write):
    w, x = torch.ones(1, requires_grad=True), torch.tensor([3.0])
    loss = (w * x).sum()
    WRITES[write](x)
    assert x.item() == 7
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_is_not_disturbed_by_a_read_or_a_refusal(torch):
    w, x = torch.ones(1, requires_grad=True), torch.tensor([3.0])
    loss = (w * x).sum()
    dlferry.copy(np.ones(1), x)
    dlferry.explain(x, SEVEN)
    dlferry.prepare(x, SEVEN)
    with pytest.raises(InvalidArgumentError):
        dlferry.copy(x, np.ones(2))
    loss.backward()
    assert w.grad.item() == 3


def test_an_inference_tensor_has_no_version_to_count(torch):
    with torch.inference_mode():
        x = torch.zeros(1)
    dlferry.copy(x, SEVEN)
    assert x.item() == 7


def test_the_elements_of_a_mask_are_no_indexes(torch):
    dst, src = np.zeros(3), np.arange(3)
    with pytest.raises(TypeError, match="not bool"):
        dlferry.copy_indexed(dst, src, src_index=list(torch.tensor([True, False, True])))
    dlferry.copy_indexed(dst, src, src_index=list(torch.tensor([1, 0, 1])))
    assert dst.tolist() == [1, 0, 1]


@pytest.mark.parametrize("device_type", [4, 7, 15], ids=["opencl", "vulkan", "web_gpu"])
def test_tvms_private_handles_are_refused(device_type):
    class Tensor(Foreign):
        __module__ = "tvm_ffi.core"

        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            inside(capsule).device_type = self.device_type
            return capsule

    x = Tensor(dlferry.to(b"descriptor", "cpu"))
    x.device_type = 1
    assert on_host(x).tobytes() == b"descriptor"
    x.device_type = device_type
    with pytest.raises(UnsupportedError, match="descriptor of its own"):
        dlferry.to(x, "cpu")


def test_a_result_keeps_the_memory_that_its_pytorch_tensor_has_left():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1024, 1024).requires_grad_(False)
    shared = dlferry.to(model.weight.fill_(1), "cpu")
    model.half()
    _reusing_what_was_freed = torch.zeros(1024, 1024)
    assert (np.asarray(shared) == 1).all()


@pytest.mark.parametrize("move", ["half", "share_memory"])
def test_a_plan_refuses_a_pytorch_tensor_that_has_been_given_other_memory(move):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1024, 1024).requires_grad_(False)
    plan = dlferry.prepare(model.weight, np.ones((1024, 1024), np.float32))
    plan.run()
    getattr(model, move)()
    with pytest.raises(InvalidArgumentError, match="other memory"):
        plan.run()


def test_a_copy_that_fails_after_writing_counts_in_pytorchs_version(cuda):
    torch = pytest.importorskip("torch")
    x, rows = torch.zeros(2), dlferry.to(np.float32([7, 7]), "cuda")
    with pytest.raises(InvalidArgumentError, match="out of range"):
        dlferry.copy_indexed(x, rows, src_index=[0, 9])
    assert x._version == 0
    with pytest.raises(InvalidArgumentError, match="out of range"):
        dlferry.copy_indexed(x, rows, src_index=dlferry.to(np.int32([0, 9]), "cuda"))
    assert (x.tolist(), x._version) == ([7, 0], 1)


def test_an_image_with_a_palette_is_refused():
    image = pytest.importorskip("PIL.Image").new("RGB", (2, 2), (204, 102, 51)).convert("P")
    with pytest.raises(InvalidArgumentError, match="palette"):
        dlferry.to(image, "cpu")
    assert np.asarray(dlferry.to(image.convert("RGB"), "cpu"))[0, 0].tolist() == [204, 102, 51]
