"""How a Tensor enters the functions of other libraries that do not ask for DLPack, such as each one's `asarray`."""

import re
import sys
from types import SimpleNamespace
from typing import Any

from . import _native
from ._interfaces import KINDS
from ._native import Tensor

HOST_MEMORIES = ("cpu", "cuda_host", "cuda_managed")


def memory_of(tensor: Tensor) -> str:
    return tensor.device.partition(":")[0]


def typestr_of(tensor: Tensor) -> str | None:
    """None for a type that NumPy itself does not have."""
    for kind, word in KINDS.items():
        if (match := re.fullmatch(f"{word}(8|16|32|64|128)", tensor.dtype)) and tensor.dtype != "complex32":
            return f"<{kind}{int(match[1]) // 8}"
    return "|b1" if tensor.dtype == "bool" else None


def interface_of(tensor: Tensor, typestr: str) -> dict[str, Any]:
    read_only = tensor._lend()
    strides = None if is_dense(tensor) else tuple(stride * int(typestr[2:]) for stride in tensor.strides)
    data = (tensor.address, read_only)
    return {"version": 3, "shape": tensor.shape, "strides": strides, "typestr": typestr, "data": data}


def is_dense(tensor: Tensor) -> bool:
    elements = 1
    for extent, stride in zip(reversed(tensor.shape), reversed(tensor.strides), strict=True):
        if extent != 1 and stride != elements:
            return 0 in tensor.shape
        elements *= extent
    return True


def check_takes_negative_strides() -> None:
    """PyTorch ends the process when it is given one, and DLPack does not say who asks, so this looks at the caller."""
    caller = sys._getframe().f_back
    if caller and caller.f_globals.get("__name__") == "torch.utils.dlpack":
        raise BufferError("PyTorch takes no negative strides; pass dlferry.to(tensor, tensor.device), which is dense")


def numpy_dtype_of(tensor: Tensor) -> Any:
    import numpy as np

    if typestr := typestr_of(tensor):
        return np.dtype(typestr)
    try:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, tensor.dtype))
    except (ImportError, AttributeError) as error:
        raise BufferError(f"NumPy has no {tensor.dtype}; convert it with dlferry.to(dtype=...) first") from error


def to_numpy(tensor: Tensor, dtype: Any, copy: bool | None) -> Any:
    import numpy as np

    if memory_of(tensor) not in HOST_MEMORIES:
        raise BufferError(f"NumPy cannot read the device {tensor.device}; call dlferry.to(tensor, 'cpu') first")
    stored = numpy_dtype_of(tensor)
    # NumPy gives each element a byte of its own.
    packed = re.match(r"(u?int|float)[1246](_|$)", tensor.dtype)
    if copy is False and (packed or (dtype is not None and np.dtype(dtype) != stored)):
        raise ValueError(f"copy is False, but NumPy needs a copy of this tensor of {tensor.dtype}")
    if packed or 0 in tensor.shape:
        array = np.empty(tensor.shape, stored)
        _native.copy(array, tensor)
    elif typestr_of(tensor) and np.lib.NumpyVersion(np.__version__) >= "2.3.0":
        # This keeps the label of pinned and managed memory. Older versions make every such array read-only.
        array = np.from_dlpack(tensor)
    else:
        codes = SimpleNamespace(tensor=tensor, __array_interface__=interface_of(tensor, f"|V{stored.itemsize}"))
        array = np.asarray(codes).view(stored)
    return np.array(array, dtype) if copy else np.asarray(array, dtype)


def to_jax(tensor: Tensor) -> Any:
    """A copy, since a JAX array must never change and the tensor may."""
    import jax

    if memory_of(tensor) in HOST_MEMORIES:
        return jax.numpy.asarray(to_numpy(tensor, None, True))
    return jax.numpy.from_dlpack(tensor.__copy__())


def cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    typestr = typestr_of(tensor)
    if memory_of(tensor) not in ("cuda", "cuda_managed") or not typestr:
        raise AttributeError(f"{tensor.dtype} on {tensor.device} has no __cuda_array_interface__; use from_dlpack")
    # Not every consumer reads the stream, so the last write has been waited for.
    return interface_of(tensor, typestr) | {"stream": None}
