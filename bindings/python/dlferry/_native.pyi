from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, Self, SupportsFloat, SupportsIndex, TypedDict, Unpack, final, overload

__version__: str

class _DLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

# A name, or a type of NumPy, ml_dtypes, PyTorch or JAX. They share no interface.
type _DType = object
# A name, a Context, a DLPack (type, index) pair, or a device of PyTorch, CuPy or JAX.
type _Device = object

class _StreamProtocol(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...

class _CuPyStream(Protocol):
    @property
    def ptr(self) -> int: ...

type _Stream = SupportsIndex | _StreamProtocol | _TorchStream | _CuPyStream
type _Numbers = SupportsFloat | Sequence[_Numbers]
type _Index = _DLPack | Sequence[SupportsIndex]

class _Options(TypedDict, total=False):
    axes: Iterable[SupportsIndex] | None
    scale: _DLPack | _Numbers | None
    bias: _DLPack | _Numbers | None
    saturate: bool
    round: bool
    run_on: _Device | None
    stream: _Stream | None
    source_stream: _Stream | None

@final
class Context:
    def __init__(self, device: _Device) -> None: ...
    @staticmethod
    def adopt(device: _Device, native: int) -> Context: ...
    @staticmethod
    def create(gpu: int = 0, *, flags: int = 0) -> Context: ...
    @staticmethod
    def partition(
        sm_counts: Iterable[SupportsIndex], gpu: int = 0, *, mechanism: Literal["green", "exec_affinity"] = "green"
    ) -> list[Context]: ...
    @property
    def device(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def native(self) -> int: ...
    @property
    def stream(self) -> int: ...
    @property
    def sm_count(self) -> int: ...
    @property
    def mechanism(self) -> Literal["green", "exec_affinity"] | None: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Event:
    @property
    def done(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...
    def order(self, stream: _Stream | None = None) -> None: ...

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def address(self) -> int: ...
    @property
    def event(self) -> Event | None: ...
    def record_stream(self, stream: _Stream) -> None: ...
    def __dlpack__(
        self,
        *,
        stream: _Stream | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: _DType, device: _Device = "cpu") -> Tensor: ...
def to(
    x: _DLPack,
    device: _Device,
    *,
    dtype: _DType | None = None,
    copy: bool = False,
    non_blocking: bool = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def copy(dst: _DLPack, src: _DLPack, *, non_blocking: Literal[True], **options: Unpack[_Options]) -> Event: ...
@overload
def copy(dst: _DLPack, src: _DLPack, *, non_blocking: bool = False, **options: Unpack[_Options]) -> Event | None: ...
@overload
def copy_batch(
    dsts: Iterable[_DLPack], srcs: Iterable[_DLPack], *, non_blocking: Literal[True], **options: Unpack[_Options]
) -> Event: ...
@overload
def copy_batch(
    dsts: Iterable[_DLPack], srcs: Iterable[_DLPack], *, non_blocking: bool = False, **options: Unpack[_Options]
) -> Event | None: ...
@overload
def copy_indexed(
    dst: _DLPack,
    src: _DLPack,
    *,
    dst_index: _Index | None = None,
    src_index: _Index | None = None,
    non_blocking: Literal[True],
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy_indexed(
    dst: _DLPack,
    src: _DLPack,
    *,
    dst_index: _Index | None = None,
    src_index: _Index | None = None,
    non_blocking: bool = False,
    **options: Unpack[_Options],
) -> Event | None: ...
def explain(dst: _DLPack, src: _DLPack, **options: Unpack[_Options]) -> str: ...
def dtype_from_cudnn(cudnn_type: int) -> str: ...
def dtype_to_cudnn(dtype: _DType) -> int: ...
