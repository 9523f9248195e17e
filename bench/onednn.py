"""oneDNN's reorder, through its C API. `./dev compare` fetches the library, and names it in DLFERRY_ONEDNN."""

import ctypes
import os
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

# The numbers of dnnl_common_types.h and dnnl_types.h. Its float8 is left out, since its results are not PyTorch's.
TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6, "float64": 7}
CPU, IN_ORDER, UNIMPLEMENTED, ARG_FROM, ARG_TO, MOST_AXES = 1, 1, 3, 1, 17, 12


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Library:
    def __init__(self, threads: int) -> None:
        try:
            self.dnnl = ctypes.CDLL(os.environ["DLFERRY_ONEDNN"])
        except KeyError:
            raise ImportError("DLFERRY_ONEDNN does not name its library") from None
        self.dnnl.omp_set_num_threads(threads)
        self.dnnl.dnnl_version.restype = ctypes.POINTER(c_int)
        self.version = ".".join(map(str, self.dnnl.dnnl_version()[:3]))
        self.engine = self.create("engine_create", CPU, c_size_t(0))
        self.stream = self.create("stream_create", self.engine, IN_ORDER)

    def create(self, function: str, *arguments: Any) -> c_void_p:
        """The handle is destroyed with the result. NotImplementedError if oneDNN cannot do the job."""
        handle = c_void_p()
        status = getattr(self.dnnl, f"dnnl_{function}")(byref(handle), *arguments)
        if status != 0:
            raise (NotImplementedError if status == UNIMPLEMENTED else RuntimeError)(f"dnnl_{function} gave {status}")
        kind = function.removeprefix("reorder_").partition("_create")[0]
        weakref.finalize(handle, getattr(self.dnnl, f"dnnl_{kind}_destroy"), c_void_p(handle.value))
        return handle

    def describe(self, array: Any) -> c_void_p:
        if array.dtype.name not in TYPES or min(array.strides) <= 0:
            raise NotImplementedError("it lacks the type, or takes only positive strides")
        dims = c_int64 * MOST_AXES
        shape, strides = dims(*array.shape), dims(*(stride // array.itemsize for stride in array.strides))
        return self.create("memory_desc_create_with_strides", array.ndim, shape, TYPES[array.dtype.name], strides)


class Reorder:
    """A primitive between two NumPy arrays, made beforehand. On the CPU it has finished on return."""

    def __init__(self, library: Library, dst: Any, src: Any) -> None:
        to, source, engine = library.describe(dst), library.describe(src), library.engine
        description = library.create("reorder_primitive_desc_create", source, engine, to, engine, None)
        self.memories = [
            library.create("memory_create", layout, engine, c_void_p(array.ctypes.data))
            for layout, array in ((source, src), (to, dst))
        ]
        roles = (Argument * 2)(*map(Argument, (ARG_FROM, ARG_TO), self.memories))
        self.execute = library.dnnl.dnnl_primitive_execute
        self.arguments = library.create("primitive_create", description), library.stream, len(roles), roles

    def __call__(self) -> None:
        self.execute(*self.arguments)
