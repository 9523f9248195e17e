"""What the tests need of the CUDA driver, real or stand-in, through ctypes."""

import ctypes
import threading
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p

import dlferry
import numpy as np


class Driver:
    """Calls a function by its name, with the primary context of GPU 0 current."""

    def __init__(self):
        self.context = dlferry.Context("cuda")
        self.library = ctypes.CDLL("libcuda.so.1")
        self.is_standin = hasattr(self.library, "standin_take_census")

    def call(self, name, *arguments):
        function = c_void_p()
        self.library.cuGetProcAddress_v2(name.encode(), byref(function), 12000, c_uint64(1), None)
        assert ctypes.CFUNCTYPE(c_int)(function.value)(*arguments) == 0, name

    def __call__(self, name, *arguments):
        self.call("cuCtxPushCurrent", c_void_p(self.context.native))
        try:
            self.call(name, *arguments)
        finally:
            self.call("cuCtxPopCurrent", byref(c_void_p()))

    def make(self, name, *arguments):
        handle = c_void_p()
        self(name, byref(handle), *arguments)
        return handle.value

    def fill(self, tensor, value, stream):
        """Queues a write of `value` to each element of an int32 tensor."""
        self("cuMemsetD32Async", c_uint64(tensor.address), value, c_size_t(np.prod(tensor.shape)), c_void_p(stream))

    def copy(self, dst, src, stream):
        """Queues a copy between int32 tensors."""
        size = c_size_t(4 * np.prod(src.shape))
        self("cuMemcpyAsync", c_uint64(dst.address), c_uint64(src.address), size, c_void_p(stream))

    def order(self, first, then):
        """Makes later work on `then` wait for what is queued on `first`."""
        no_timing = 2
        event = c_void_p(self.make("cuEventCreate", no_timing))
        self("cuEventRecord", event, c_void_p(first))
        self("cuStreamWaitEvent", c_void_p(then), event, 0)
        self("cuEventDestroy", event)

    @contextmanager
    def capture(self, stream):
        """Gives a function that, after the block, runs the captured graph once."""
        graph = c_void_p()

        def replay():
            runnable = c_void_p(self.make("cuGraphInstantiateWithFlags", graph, c_uint64(0)))
            self("cuGraphLaunch", runnable, c_void_p(stream))
            self("cuStreamSynchronize", c_void_p(stream))
            self("cuGraphExecDestroy", runnable)
            self("cuGraphDestroy", graph)

        self("cuStreamBeginCapture", c_void_p(stream), 0)
        try:
            yield replay
        finally:
            self("cuStreamEndCapture", c_void_p(stream), byref(graph))

    def fail(self, function, result):
        self.library.standin_fail(c_char_p(function.encode()), c_int64(1), result, 0)

    def first_launch_sm_count(self):
        launch = (ctypes.c_uint32 * 12)()
        self.library.standin_launches(launch, c_int64(1))
        return launch[5]


class Gate:
    """Holds streams up until it is opened."""

    def __init__(self, driver):
        self.driver = driver
        self.flag = np.from_dlpack(dlferry.to(np.zeros(1, np.uint32), "cuda_host"))

    def hold(self, stream):
        equal = 1
        self.driver("cuStreamWaitValue32", c_void_p(stream), c_uint64(self.flag.ctypes.data), 1, equal)

    def open(self):
        self.flag[0] = 1

    def open_soon(self):
        """For a call that is to wait behind the gate."""
        threading.Timer(0.02, self.open).start()


def filled(value, device="cuda"):
    return dlferry.to(np.full((4, 8), value, np.int32), device)


def holds(tensor, value):
    return (on_host(tensor) == value).all()


def on_host(tensor):
    return np.from_dlpack(dlferry.to(tensor, "cpu", copy=True))
