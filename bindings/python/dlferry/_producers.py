"""What DLPack leaves unsaid about each library's tensors. This is the only place that knows a producer by its name.

The native module asks `producer_of` once for each type, and imports no library: whoever holds a tensor has loaded it.
"""

import sys
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from ._errors import InvalidArgumentError

# DLDeviceType.
OPENCL, VULKAN, WEBGPU = 4, 7, 15


class Refusal(NamedTuple):
    applies: Callable[[Any], object]
    error: type[Exception]
    reason: str  # follows the argument's name


class Producer(NamedTuple):
    # Tensors whose values are not those that DLPack would export. These run in every call, so prefer C functions.
    refusals: tuple[Refusal, ...] = ()
    complex_refusals: tuple[Refusal, ...] = ()  # these run only for complex tensors
    # In elements. A tensor that has no storage is exported as NULL plus this offset.
    storage_offset: Callable[[Any], int] | None = None
    # Where a tensor can be given other memory while it is exported: the owner of its present memory, which we keep, and
    # that memory's address, which each run of a plan checks.
    storage: Callable[[Any], object] | None = None
    address: Callable[[Any], int] | None = None
    # The device types on which `data` points to a structure of the library's own, and not to the runtime's buffer.
    private_handles: tuple[int, ...] = ()
    immutable: bool = False
    # Tells the library that these tensors have been written.
    after_write: Callable[[list[Any]], object] | None = None

    # The current CUDA or ROCm stream of a DLPack device type and index. An index of None is the current GPU.
    current_stream: Callable[[int, int | None], int] | None = None
    # Whether a tensor that is labelled cpu may have a GPU's work queued on it.
    is_pinned: Callable[[Any], object] | None = None
    # Waits for the work on a oneAPI tensor, for which DLPack defines no stream. Pinned tensors then get it too.
    wait: Callable[[Any], object] | None = None

    # What `__dlpack__` accepts.
    takes_stream: bool = True
    takes_minus_one: bool = True
    takes_max_version: bool = True
    # `__array_struct__` describes the arrays that `__dlpack__` refuses: read-only ones, and those of ml_dtypes.
    has_array_struct: bool = False


NEGATED = "is negated lazily, which DLPack cannot say; call resolve_neg() first"
MASKED = "has masked elements, and DLPack has no masks; give them a value first, or pass its data alone"


def version_of(module: Any) -> tuple[int, ...]:
    return tuple(map(int, module.__version__.split(".")[:2]))


def numpy_array() -> Producer:
    version = version_of(sys.modules["numpy"])
    # It can hold managed memory, but refuses every stream.
    return Producer(takes_stream=False, takes_max_version=version >= (2, 1), has_array_struct=True)


def masked_array() -> Producer:
    def is_masked(x: Any) -> object:
        return x.mask.any()

    return numpy_array()._replace(refusals=(Refusal(is_masked, InvalidArgumentError, MASKED),))


def torch_tensor() -> Producer:
    torch = sys.modules["torch"]

    def current_stream(device_type: int, index: int | None) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    def increment_versions(tensors: list[Any]) -> None:
        for x in tensors:
            torch.autograd.graph.increment_version(x)

    producer = Producer(
        refusals=(
            Refusal(torch.Tensor.is_neg, InvalidArgumentError, NEGATED),
            # Its `__dlpack__` refuses this one and the next, but its exchange table does not.
            Refusal(attrgetter("requires_grad"), BufferError, "requires a gradient; call detach() first"),
        ),
        complex_refusals=(
            Refusal(torch.Tensor.is_conj, BufferError, "is a lazy conjugate; call resolve_conj() first"),
        ),
        storage_offset=torch.Tensor.storage_offset,
        storage=torch.Tensor.untyped_storage,
        address=torch.Tensor.data_ptr,
        # The public function does no more than call this one, and doubles its time.
        after_write=torch._C._increment_version if version_of(torch) >= (2, 5) else increment_versions,
        current_stream=current_stream,
    )
    if torch.version.cuda or torch.version.hip:
        accelerator = torch.cuda
    elif getattr(torch.version, "xpu", None):
        accelerator = torch.xpu
    else:
        return producer

    def is_pinned(x: Any) -> object:
        return accelerator.is_initialized() and x.is_pinned()

    def wait(x: Any) -> None:
        accelerator.current_stream(None if x.is_cpu else x.device).synchronize()

    # Only a CUDA stream can order a transfer of host memory.
    return producer._replace(is_pinned=is_pinned, wait=None if torch.version.cuda else wait)


def torch_masked_tensor() -> Producer:
    reason = "has a mask, and DLPack has none; call to_tensor(value) or get_data() first"
    return Producer(refusals=(Refusal(lambda x: True, InvalidArgumentError, reason),))


def cupy_array() -> Producer:
    def current_stream(device_type: int, index: int | None) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(index).ptr)

    return Producer(current_stream=current_stream)


def pil_image() -> Producer:
    reason = "holds indexes into a palette; pass its convert('RGB') for colours, or numpy.asarray of it for the indexes"
    return Producer(refusals=(Refusal(lambda x: x.mode in ("P", "PA"), InvalidArgumentError, reason),))


def sycl_array() -> Producer:
    return Producer(wait=lambda x: x.sycl_queue.wait())


def tvm_tensor() -> Producer:
    def current_stream(device_type: int, index: int | None) -> int:
        ffi = sys.modules.get("tvm_ffi")
        return int(ffi.get_raw_stream(ffi.device(device_type, index))) if ffi else 0

    return Producer(private_handles=(OPENCL, VULKAN, WEBGPU), current_stream=current_stream)


# Keyed by the package that defines a class, and the class's name. A subclass has the row of its nearest base.
PRODUCERS: dict[str, Callable[[], Producer]] = {
    "numpy.ndarray": numpy_array,
    "numpy.MaskedArray": masked_array,
    "astropy.MaskedNDArray": masked_array,
    "torch.Tensor": torch_tensor,
    "torch.MaskedTensor": torch_masked_tensor,
    "cupy.ndarray": cupy_array,
    # JAX takes -1 for a stream's handle.
    "jaxlib.ArrayImpl": lambda: Producer(immutable=True, takes_minus_one=False),
    "tensorflow.EagerTensor": lambda: Producer(immutable=True, takes_stream=False),
    "pyarrow.Array": lambda: Producer(immutable=True),
    "PIL.Image": pil_image,
    "dpctl.usm_ndarray": sycl_array,
    "dpnp.usm_ndarray": sycl_array,
    "dpnp.dpnp_array": sycl_array,
    "tvm.NDArray": tvm_tensor,
    "tvm_ffi.Tensor": tvm_tensor,
}


def producer_of(cls: type) -> Producer:
    for base in cls.__mro__:
        if row := PRODUCERS.get(f"{str(base.__module__).partition('.')[0]}.{base.__name__}"):
            return row()
    # Any other class may be a wrapper of a PyTorch tensor.
    if hasattr(cls, "is_neg"):
        return Producer(refusals=(Refusal(methodcaller("is_neg"), InvalidArgumentError, NEGATED),))
    return Producer()
