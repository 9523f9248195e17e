"""One case's tensors, and its right result as NumPy works it out."""

import ctypes
import importlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dlferry
import numpy as np
from peers import Job, Peer

GUARD = 0xA5

memcmp = ctypes.CDLL(None).memcmp
memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def numpy_type(name: str) -> Any:
    return np.dtype(getattr(np, name, None) or getattr(importlib.import_module("ml_dtypes"), name))


def codes_of(values: Any) -> Any:
    return values.view(f"u{values.itemsize}")


def fill_randomly(values: Any, whole: bool) -> None:
    """Floats lie between -8 and 8. A block of prime length repeats, which is far quicker than drawing them all."""
    random = np.random.default_rng(1)
    length = min(1_000_003, len(values))
    if values.dtype.kind in "iu":
        block = random.integers(-(2**31), 2**31, length).astype(values.dtype)
    else:
        floats = random.uniform(-8, 8, length).astype(np.float32)
        block = (np.trunc(floats) if whole else floats).astype(values.dtype)
    for start in range(0, len(values), length):
        values[start : start + length] = block[: len(values) - start]


def assign(dst: Any, src: Any) -> None:
    """NumPy takes seconds to transpose a gibibyte on one thread, which would be much of a workload's time."""
    threads, axis = len(os.sched_getaffinity(0)), int(np.argmax(dst.shape))
    with ThreadPoolExecutor(threads) as pool:
        parts = np.array_split(dst, threads, axis), np.array_split(src, threads, axis)
        list(pool.map(lambda to, source: np.copyto(to, source, casting="unsafe"), *parts))


def moving_part(stored: Any, side: dict[str, Any], peer: Peer) -> Any:
    """It still runs forwards along every axis if the peer has no negative strides."""
    steps = side["steps"]
    ends = [length * abs(step) or 1 for length, step in zip(side["shape"], steps, strict=True)]
    if side["rows"]:
        ends[side["index_axis"]] = stored.shape[side["index_axis"]]
    part = stored[tuple(slice(0, end, abs(step) or 1) for end, step in zip(ends, steps, strict=True))]
    if peer.has_negative_strides:
        part = part[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
    return peer.broadcast(part, side["shape"]) if 0 in steps else part


class Stage:
    """The host memory that all of a workload's cases use in turn, since filling it costs more than timing them."""

    def __init__(self, workload: dict[str, Any]) -> None:
        def allocate(side: str, dtype: Any) -> Any:
            count = max(math.prod(case[side]["stored"]) for case in workload["cases"])
            return np.from_dlpack(dlferry.empty(count * dtype.itemsize, "uint8")).view(dtype)

        self.workload = workload
        self.contexts = {
            side: dlferry.Context.create() if workload[side] == "cuda_created" else dlferry.Context(workload[side])
            for side in ("from", "to")
        }
        self.values = allocate("from", numpy_type(workload["dtype"]))
        self.expected, self.result = (allocate("to", numpy_type(workload["to_dtype"])) for _ in range(2))
        # On the way to an integer oneDNN rounds and the others truncate, so they agree only on whole numbers.
        fill_randomly(self.values, whole=self.result.dtype.kind in "iu")

    def place(self, values: Any, side: str) -> dlferry.Tensor:
        """On the host, the tensor shares the memory of `values`."""
        tensor = dlferry.to(codes_of(values), self.contexts[side], copy=self.workload[side] != "cpu")
        return dlferry.to(tensor, "cpu") if self.workload[side] == "cuda_host" else tensor


class Scene:
    """Every contender works on the same memory. It is held as unsigned codes, which every library can view."""

    def __init__(self, stage: Stage, case: dict[str, Any]) -> None:
        def start_of(flat: Any, side: dict[str, Any]) -> Any:
            return flat[: math.prod(side["stored"])].reshape(side["stored"])

        workload = self.workload = stage.workload
        self.case, self.destination = case, stage.contexts["to"]
        self.uses_gpu = not workload["from"] == workload["to"] == "cpu"
        source, destination = case["from"], case["to"]
        values = start_of(stage.values, source)
        self.expected, self.result = start_of(stage.expected, destination), start_of(stage.result, destination)
        self.src, self.dst = stage.place(values, "from"), stage.place(self.result, "to")

        moved = moving_part(values, source, Peer())
        moved = (moved.take(source["rows"], source["index_axis"]) if source["rows"] else moved).transpose(case["axes"])
        self.scale = self.bias = None
        if (axis := workload["factor_axis"]) is not None:
            # Short factors keep float32 arithmetic exact, so a peer that rounds twice agrees with one that fuses.
            index = np.arange(moved.shape[axis], dtype=np.float32).reshape([-1] + [1] * (moved.ndim - 1 - axis))
            self.scale = 0.5 + index % 97 / 64
            self.bias = index % 89 / 4 - 100 if workload["bias"] else None
            moved = moved.astype(np.float32) * self.scale
            moved = moved if self.bias is None else moved + self.bias

        if destination["stored"] != destination["shape"]:
            self.expected.view(np.uint8).fill(GUARD)
        written = moving_part(self.expected, destination, Peer())
        if destination["rows"]:
            written[destination["rows"]] = moved
        else:
            assign(written, moved)

    def job(self, peer: Peer) -> Job:
        runner = "cuda" if self.uses_gpu else "cpu"

        def extra(values: Any, dtype: str) -> Any:
            if values is None or len(values) == 0:
                return None
            return peer.adopt(dlferry.to(codes_of(np.asarray(values, dtype)), runner, copy=True), dtype)

        backwards = [axis for axis, step in enumerate(self.case["from"]["steps"]) if step < 0]
        return Job(
            src=moving_part(peer.adopt(self.src, self.workload["dtype"]), self.case["from"], peer),
            dst=moving_part(peer.adopt(self.dst, self.workload["to_dtype"]), self.case["to"], peer),
            axes=tuple(self.case["axes"]),
            flips=() if peer.has_negative_strides else tuple(backwards),
            call=self.workload["call"],
            scale=extra(self.scale, "float32"),
            bias=extra(self.bias, "float32"),
            src_rows=extra(self.case["from"]["rows"], "int64"),
            dst_rows=extra(self.case["to"]["rows"], "int64"),
            index_axis=self.case["from"]["index_axis"],
        )

    def wipe(self) -> None:
        self.result.view(np.uint8).fill(GUARD)
        if self.workload["to"] != "cpu":
            dlferry.copy(self.dst, codes_of(self.result))

    def is_right(self, made: Any) -> bool:
        """Whether a clone's result `made`, or else the destination, holds the right bits and no others."""
        result = np.from_dlpack(dlferry.to(made if self.workload["call"] == "clone" else self.dst, "cpu"))
        same_form = result.shape == self.expected.shape and result.itemsize == self.expected.itemsize
        return bool(same_form and memcmp(result.ctypes.data, self.expected.ctypes.data, result.nbytes) == 0)
