"""The two questions that the package asks of the CUDA driver itself."""

import ctypes
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import cache
from typing import Any

from ._errors import UnavailableError

# DLDeviceType.
CUDA, CUDA_HOST, CUDA_MANAGED = 2, 3, 13


@cache
def function(name: str, version: int) -> Any:
    address = c_void_p()
    legacy_stream = c_uint64(1)
    try:
        ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2(name.encode(), byref(address), version, legacy_stream, None)
    except (OSError, AttributeError) as error:
        raise UnavailableError(f"no driver for CUDA 12.0 or later was found: {error}") from None
    if not address.value:
        raise UnavailableError(f"the CUDA driver has no {name}")
    return ctypes.CFUNCTYPE(c_int)(address.value)


def device_of(address: int) -> tuple[int, int]:
    """The DLPack label of CUDA memory. Any other address gets that of GPU 0, which a transfer then refuses."""
    memory_type, is_managed, ordinal = values = c_int(), c_int(), c_int()
    attributes = (c_int * 3)(2, 8, 9)  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE, IS_MANAGED and DEVICE_ORDINAL
    results = (c_void_p * 3)(*map(ctypes.addressof, values))
    function("cuPointerGetAttributes", 7000)(3, attributes, results, c_uint64(address))
    is_host = memory_type.value == 1  # CU_MEMORYTYPE_HOST
    return CUDA_MANAGED if is_managed.value else CUDA_HOST if is_host else CUDA, max(ordinal.value, 0)


def is_capturing(stream: int) -> bool:
    status = c_int()
    function("cuStreamIsCapturing", 10000)(c_void_p(stream), byref(status))
    return status.value != 0
