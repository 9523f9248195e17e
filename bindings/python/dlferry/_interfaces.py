"""Describes the memory of objects that have no `__dlpack__`, by an array interface or the buffer protocol."""

import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._errors import InvalidArgumentError, UnsupportedError

CPU = (1, 0)
KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
# The struct module's codes for each of NumPy's kinds.
CODES = {"b": "[?]", "i": "[bhilqn]", "u": "[BHILQNc]", "f": "[efd]", "c": "Z[fd]|[FD]"}


class Description(NamedTuple):
    owner: object  # keeps the memory alive
    data: int | memoryview  # an address, or the buffer that has it
    offset: int  # in bytes
    device: tuple[int, int]
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int] | None  # in bytes; None is dense and row-major
    read_only: bool
    stream: int | None = None  # on which work may still be queued


def dtype_name(order: str, kind: str, size: int, name: str) -> str:
    if size > 1 and order in (">!" if sys.byteorder == "little" else "<"):
        raise UnsupportedError(f"{name} is not in this machine's byte order")
    return "bool" if kind == "b" else f"{KINDS[kind]}{8 * size}"


def describe_buffer(view: memoryview, name: str) -> Description:
    if view.suboffsets:
        raise UnsupportedError(f"{name} is a buffer of pointers to its rows; copy it into one block first")
    for kind, codes in CODES.items():
        if match := re.fullmatch(f"([@=<>!]?)({codes})", view.format):
            dtype = dtype_name(match[1] or "=", kind, view.itemsize, name)
            return Description(view, view, 0, CPU, dtype, view.shape or (), view.strides, view.readonly)
    raise UnsupportedError(f"{name} has the format {view.format!r:.80}, which is no single number")


def describe_interface(x: Any, interface: dict[str, Any], name: str) -> Description:
    if interface.get("mask") is not None:
        raise InvalidArgumentError(f"{name} has a mask, and DLPack has none; pass its data alone")
    if missing := {"shape", "typestr"} - interface.keys():
        raise InvalidArgumentError(f"the array interface of {name} has no {min(missing)}")
    match = re.fullmatch(r"([<>|=])([biufc])([1-9]\d?)", interface["typestr"])
    if not match:
        raise UnsupportedError(f"{name} has the type {interface['typestr']!r:.80}, which is no single number")
    size = int(match[3])
    dtype = dtype_name(match[1], match[2], size, name)
    shape, strides, data = interface["shape"], interface.get("strides"), interface.get("data")
    if strides is not None and len(strides) != len(shape):
        raise InvalidArgumentError(f"{name} has {len(shape)} axes, but {len(strides)} strides")
    if isinstance(data, tuple):
        # The interface of a NumPy scalar holds the array that it describes.
        return Description((x, interface), data[0], 0, CPU, dtype, shape, strides, bool(data[1]))

    view, offset = memoryview(x if data is None else data), interface.get("offset", 0)
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides or (), strict=False)]
    first = offset + sum(reach for reach in reaches if reach < 0)
    end = offset + (sum(reach for reach in reaches if reach > 0) + size if strides else math.prod(shape) * size)
    if 0 not in shape and (first < 0 or end > view.nbytes or not view.contiguous):
        raise InvalidArgumentError(f"{name} has elements outside the {view.nbytes} bytes of its data")
    return Description((x, view), view, offset, CPU, dtype, shape, strides, view.readonly)


def describe(x: Any, name: str) -> Description | None:
    """None if `x` has none of the three. An interface may be costly, as an image's is, so each is read once."""
    if (interface := getattr(x, "__cuda_array_interface__", None)) is not None:
        from ._driver import device_of

        if not isinstance(interface.get("data"), tuple):
            raise InvalidArgumentError(f"the CUDA array interface of {name} has no address")
        device = device_of(interface["data"][0])
        return describe_interface(x, interface, name)._replace(device=device, stream=interface.get("stream"))
    if (interface := getattr(x, "__array_interface__", None)) is not None:
        return describe_interface(x, interface, name)
    try:
        view = memoryview(x)
    except TypeError:
        return None
    return describe_buffer(view, name)
