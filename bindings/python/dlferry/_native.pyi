from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from types import EllipsisType
from typing import (
    Any,
    Literal,
    Protocol,
    Self,
    SupportsComplex,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    final,
    overload,
)

from typing_extensions import Buffer

__version__: str

class _DLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

class _ArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...

class _CudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

_TensorLike: TypeAlias = _DLPack | _ArrayInterface | _CudaArrayInterface | Buffer
_T = TypeVar("_T", bound=_TensorLike)

# A name, or a type of NumPy, ml_dtypes, PyTorch or JAX. They share no interface.
_DType: TypeAlias = object
# A name, a Context, a DLPack (type, index) pair, or a device of PyTorch, CuPy or JAX.
_Device: TypeAlias = object

class _StreamProtocol(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...

class _CuPyStream(Protocol):
    @property
    def ptr(self) -> int: ...

_Stream: TypeAlias = SupportsIndex | _StreamProtocol | _TorchStream | _CuPyStream
_Numbers: TypeAlias = SupportsFloat | Sequence[_Numbers]
_Source: TypeAlias = _TensorLike | SupportsFloat | SupportsComplex | complex
_Key: TypeAlias = SupportsIndex | slice | EllipsisType | None
_Index: TypeAlias = _TensorLike | Sequence[SupportsIndex]

_Format: TypeAlias = ArrayFormat | str | SupportsIndex
_AddressMode: TypeAlias = Literal["wrap", "clamp", "mirror", "border"]

class _Conversion(TypedDict, total=False):
    axes: Iterable[SupportsIndex] | None
    saturate: bool
    round: bool

class _Factors(TypedDict, total=False):
    scale: _TensorLike | _Numbers | None
    bias: _TensorLike | _Numbers | None

class _Blocks(TypedDict, total=False):
    block: Iterable[SupportsIndex | None] | None
    scale_rounding: Literal["floor", "up"]

class _BlockScales(_Blocks, total=False):
    scale_out: _TensorLike | None
    tensor_scale: _TensorLike | _Numbers | None
    tensor_scale_out: _TensorLike | None

class _Axis(TypedDict, total=False):
    axis: SupportsIndex

class _SourceIndex(TypedDict, total=False):
    src_index: _Index | None

class _Indexes(_SourceIndex, total=False):
    dst_index: _Index | None

class _RunOn(TypedDict, total=False):
    run_on: _Device | None

class _Streams(TypedDict, total=False):
    stream: _Stream | None
    source_stream: _Stream | None

class _Color(TypedDict, total=False):
    color: Literal["bt601", "bt709", "bt2020"] | None
    range: Literal["limited", "full"]
    chroma: Literal["bilinear", "nearest"]
    siting: Literal["left", "center", "top_left"]
    bits: SupportsIndex | None

class _Unscaled(_Conversion, _RunOn, _Streams): ...
class _Pair(_Conversion, _Factors, _BlockScales, _Axis): ...
class _Planned(_Pair, _Indexes, _RunOn): ...
class _Options(_Planned, _Streams): ...
class _Quantizing(_Unscaled, _Blocks, _SourceIndex, _Axis): ...
class _Colored(_Unscaled, _Factors, _Color): ...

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
class Plan:
    @overload
    def run(self, *, non_blocking: Literal[True], background: bool = False, **options: Unpack[_Streams]) -> Event: ...
    @overload
    def run(self, *, non_blocking: bool = False, background: Literal[True], **options: Unpack[_Streams]) -> Event: ...
    @overload
    def run(
        self, *, non_blocking: bool = False, background: bool = False, **options: Unpack[_Streams]
    ) -> Event | None: ...
    def explain(self) -> str: ...

@final
class Stream:
    def __init__(self, device: _Device = "cuda") -> None: ...
    @property
    def native(self) -> int: ...
    def wait(self) -> None: ...
    def __cuda_stream__(self) -> tuple[int, int]: ...

@final
class Plugin:
    @property
    def name(self) -> str | None: ...
    @property
    def device_type(self) -> str | None: ...
    @property
    def path(self) -> str: ...
    @property
    def skipped(self) -> str | None: ...

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def ndim(self) -> int: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def T(self) -> Tensor: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __getitem__(self, key: _Key | tuple[_Key, ...], /) -> Tensor: ...
    def __setitem__(self, key: _Key | tuple[_Key, ...], value: _Source, /) -> None: ...
    def reshape(self, *shape: SupportsIndex | Iterable[SupportsIndex]) -> Tensor: ...
    def transpose(self, *axes: SupportsIndex | Iterable[SupportsIndex] | None) -> Tensor: ...
    def view(self, dtype: _DType) -> Tensor: ...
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
    def __array__(self, dtype: _DType | None = None, copy: bool | None = None) -> Any: ...
    def __jax_array__(self) -> Any: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __copy__(self) -> Tensor: ...
    def __deepcopy__(self, memo: object, /) -> Tensor: ...
    def _lend(self) -> bool: ...

@final
class ArrayFormat:
    def __init__(self, format: _Format) -> None: ...
    @staticmethod
    def all() -> list[ArrayFormat]: ...
    @staticmethod
    def storing(dtype: _DType, channels: SupportsIndex = 0, *, normalized: bool = False) -> ArrayFormat: ...
    @property
    def number(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def values(self) -> int: ...
    @property
    def channels(self) -> int: ...
    @property
    def block_edge(self) -> int: ...
    @property
    def planes(self) -> int: ...
    @property
    def flags(self) -> int: ...
    @property
    def normalized(self) -> bool: ...

@final
class Array:
    def __init__(
        self,
        format: _Format,
        width: SupportsIndex,
        height: SupportsIndex = 0,
        depth: SupportsIndex = 0,
        *,
        channels: SupportsIndex = 0,
        levels: SupportsIndex = 0,
        layered: bool = False,
        cubemap: bool = False,
        surface: bool = False,
        flags: SupportsIndex = 0,
        device: _Device = "cuda",
    ) -> None: ...
    @staticmethod
    def adopt(native: int, device: _Device = "cuda") -> Array: ...
    @property
    def format(self) -> ArrayFormat: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def channels(self) -> int: ...
    @property
    def levels(self) -> int: ...
    @property
    def flags(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def native(self) -> int: ...
    def part(self, *, level: SupportsIndex = 0, plane: SupportsIndex = 0) -> Array: ...
    @overload
    def write(
        self,
        src: _TensorLike,
        origin: Iterable[SupportsIndex] = (),
        *,
        background: Literal[True],
        **options: Unpack[_Colored],
    ) -> Event: ...
    @overload
    def write(
        self,
        src: _TensorLike,
        origin: Iterable[SupportsIndex] = (),
        *,
        background: bool = False,
        **options: Unpack[_Colored],
    ) -> Event | None: ...
    @overload
    def read(
        self,
        dst: _TensorLike,
        origin: Iterable[SupportsIndex] = (),
        *,
        background: Literal[True],
        **options: Unpack[_Colored],
    ) -> Event: ...
    @overload
    def read(
        self,
        dst: _T,
        origin: Iterable[SupportsIndex] = (),
        *,
        background: Literal[False] = False,
        **options: Unpack[_Colored],
    ) -> _T: ...
    def texture(
        self,
        *,
        filter: Literal["point", "linear"] = "point",
        address: _AddressMode | Iterable[_AddressMode] | None = None,
        normalized_coordinates: bool = False,
        read_as_integer: bool = False,
        flags: SupportsIndex = 0,
    ) -> int: ...
    def surface(self) -> int: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

def to_array(
    x: _TensorLike,
    device: _Device = "cuda",
    *,
    format: _Format | None = None,
    levels: SupportsIndex = 0,
    normalized: bool = False,
    layered: bool = False,
    cubemap: bool = False,
    surface: bool = False,
    **options: Unpack[_Colored],
) -> Array: ...
def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: _DType, device: _Device = "cpu") -> Tensor: ...
def to(
    x: _TensorLike,
    device: _Device,
    *,
    dtype: _DType | None = None,
    copy: bool = False,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def copy(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: Literal[True],
    background: bool = False,
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: bool = False,
    background: Literal[True],
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Options],
) -> Event | None: ...
@overload
def copy_batch(
    dsts: Iterable[_TensorLike],
    srcs: Iterable[_Source],
    *,
    pairs: Iterable[_Pair | None] | None = None,
    non_blocking: Literal[True],
    background: bool = False,
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy_batch(
    dsts: Iterable[_TensorLike],
    srcs: Iterable[_Source],
    *,
    pairs: Iterable[_Pair | None] | None = None,
    non_blocking: bool = False,
    background: Literal[True],
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy_batch(
    dsts: Iterable[_TensorLike],
    srcs: Iterable[_Source],
    *,
    pairs: Iterable[_Pair | None] | None = None,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Options],
) -> Event | None: ...
@overload
def copy_indexed(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: Literal[True],
    background: bool = False,
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy_indexed(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: bool = False,
    background: Literal[True],
    **options: Unpack[_Options],
) -> Event: ...
@overload
def copy_indexed(
    dst: _TensorLike,
    src: _Source,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Options],
) -> Event | None: ...
@overload
def prepare(dst: _TensorLike, src: _Source, **options: Unpack[_Planned]) -> Plan: ...
@overload
def prepare(
    dst: Sequence[_TensorLike],
    src: Sequence[_Source],
    *,
    pairs: Iterable[_Pair | None] | None = None,
    **options: Unpack[_Planned],
) -> Plan: ...
def explain(dst: _TensorLike, src: _Source, **options: Unpack[_Options]) -> str: ...
@overload
def quantize(  # type: ignore[overload-overlap]  # to a type checker, True is also a number
    x: _TensorLike,
    device: _Device,
    *,
    dtype: _DType,
    scale_dtype: _DType = "float32",
    tensor_scale: Literal[True],
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Quantizing],
) -> tuple[Tensor, Tensor, Tensor]: ...
@overload
def quantize(
    x: _TensorLike,
    device: _Device,
    *,
    dtype: _DType,
    scale_dtype: _DType = "float32",
    tensor_scale: _TensorLike | _Numbers | None = None,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Quantizing],
) -> tuple[Tensor, Tensor]: ...
def yuv_to_rgb(
    dst: _TensorLike,
    y: _TensorLike,
    u: _TensorLike,
    v: _TensorLike,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Colored],
) -> Event | None: ...
def rgb_to_yuv(
    y: _TensorLike,
    u: _TensorLike,
    v: _TensorLike,
    src: _TensorLike,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Colored],
) -> Event | None: ...
def compress(
    texels: _TensorLike,
    format: _Format,
    device: _Device | None = None,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Unscaled],
) -> Tensor: ...
def compress_into(
    blocks: _TensorLike,
    texels: _TensorLike,
    format: _Format,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Unscaled],
) -> Event | None: ...
def decompress_into(
    texels: _TensorLike,
    blocks: _TensorLike,
    format: _Format,
    *,
    non_blocking: bool = False,
    background: bool = False,
    **options: Unpack[_Unscaled],
) -> Event | None: ...
def load_plugin(path: str | bytes | PathLike[str] | PathLike[bytes]) -> Plugin: ...
def plugins() -> list[Plugin]: ...
def dtype_from_cudnn(cudnn_type: int) -> str: ...
def dtype_to_cudnn(dtype: _DType) -> int: ...

# What dlferry.ucx offers.
@final
class Connection:
    def send(
        self, x: _TensorLike, *, dtype: _DType | None = None, timeout: float | None = None, **options: Unpack[_Unscaled]
    ) -> None: ...
    def receive(
        self,
        device: _Device = "cpu",
        *,
        dtype: _DType | None = None,
        timeout: float | None = None,
        **options: Unpack[_Unscaled],
    ) -> Tensor: ...
    def receive_into(self, dst: _TensorLike, *, timeout: float | None = None, **options: Unpack[_Unscaled]) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Listener:
    @property
    def port(self) -> int: ...
    def accept(self, *, timeout: float | None = None) -> Connection: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

def listen(
    host: str = "127.0.0.1",
    port: SupportsIndex = 0,
    *,
    token: str,
    max_bytes: SupportsIndex | None = None,
    silence: float | None = None,
) -> Listener: ...
def connect(
    host: str,
    port: SupportsIndex,
    *,
    token: str,
    timeout: float | None = None,
    max_bytes: SupportsIndex | None = None,
    silence: float | None = None,
) -> Connection: ...
def _load_ucx() -> None: ...
