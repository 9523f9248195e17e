"""Transposes a tensor on the device that its argument names, or on the CPU, and prints it."""

import ctypes
import sys

import dlferry


def values_of(tensor: dlferry.Tensor) -> ctypes.Array[ctypes.c_int32]:
    return (ctypes.c_int32 * 6).from_address(tensor.address)


device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
source = dlferry.empty((2, 3), "int32")
values_of(source)[:] = [1, 2, 3, 4, 5, 6]
turned = dlferry.to(dlferry.to(dlferry.to(source, device), device, axes=(1, 0)), "cpu")
print(*values_of(turned))
