"""Moves any DLPack tensor, with any strides and type, from any memory to any other."""

from ._errors import (
    DeviceError,
    DeviceLostError,
    DisconnectedError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from ._native import (
    Array,
    ArrayFormat,
    Context,
    Event,
    Plan,
    Plugin,
    Stream,
    Tensor,
    copy,
    copy_batch,
    copy_indexed,
    dtype_from_cudnn,
    dtype_to_cudnn,
    empty,
    explain,
    load_plugin,
    plugins,
    prepare,
    to,
    to_array,
)
from ._native import __version__ as __version__

__all__ = [
    "Array",
    "ArrayFormat",
    "Context",
    "DeviceError",
    "DeviceLostError",
    "DisconnectedError",
    "Error",
    "Event",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Plan",
    "Plugin",
    "Stream",
    "Tensor",
    "TimedOutError",
    "UnavailableError",
    "UnsupportedError",
    "copy",
    "copy_batch",
    "copy_indexed",
    "dtype_from_cudnn",
    "dtype_to_cudnn",
    "empty",
    "explain",
    "load_plugin",
    "plugins",
    "prepare",
    "to",
    "to_array",
]

# Reprs, tracebacks and pickles then name a class where users find it.
_exceptions = (Error, DeviceLostError, *Error.__subclasses__())
for _class in (Array, ArrayFormat, Context, Event, Plan, Plugin, Stream, Tensor, *_exceptions):
    _class.__module__ = __name__
