"""DLPack producers of the tests' own, for what the real libraries cannot be made to send."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
rename_capsule = ctypes.PYFUNCTYPE(c_int32, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


def inside(capsule):
    """The struct in an unused capsule, which must outlive it."""
    return Managed.from_address(capsule_pointer(capsule, b"dltensor_versioned"))


class Foreign:
    """Another library's array over a dlferry tensor. It notes the streams that it is given."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.streams = []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.tensor.__dlpack__(stream=stream, max_version=max_version)


class Legacy(Foreign):
    """A producer from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class Strided(Foreign):
    """The same view of a flat dlferry tensor as `view` is of the NumPy array `base`."""

    def __init__(self, tensor, base, view):
        super().__init__(tensor)
        self.offset = view.ctypes.data - base.ctypes.data if view.size else 0
        self.shape = (c_int64 * view.ndim)(*view.shape)
        self.strides = (c_int64 * view.ndim)(*(stride // view.itemsize for stride in view.strides))

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        managed = inside(capsule)
        managed.ndim, managed.shape, managed.strides = len(self.shape), self.shape, self.strides
        managed.byte_offset = self.offset
        return capsule


def with_exchange_table(current_stream):
    """A class like Foreign that also offers the C exchange table, and whose work is on `current_stream`."""

    @ctypes.PYFUNCTYPE(c_int32, py_object, POINTER(c_void_p))
    def export(array, result):
        capsule = array.tensor.__dlpack__(stream=-1, max_version=(1, 3))
        result[0] = ctypes.addressof(inside(capsule))
        return rename_capsule(capsule, b"used_dltensor_versioned")

    @ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
    def stream(device_type, device_id, result):
        result[0] = current_stream() if callable(current_stream) else current_stream
        return 0

    def address(function):
        return ctypes.cast(function, c_void_p).value

    table = (c_uint64 * 7)(3 << 32 | 1, 0, 0, address(export), 0, 0, address(stream))

    class Exchanging(Foreign):
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), b"dlpack_exchange_api", None)
        kept = (table, export, stream)

    return Exchanging
