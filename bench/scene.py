"""One case's tensors, and its right result as NumPy works it out."""

import importlib
from collections.abc import Callable
from typing import Any

import dlferry
import numpy as np
from peers import Job

GUARD = 0xA5


def numpy_type(name: str) -> Any:
    return np.dtype(getattr(np, name, None) or getattr(importlib.import_module("ml_dtypes"), name))


def codes_of(values: Any) -> Any:
    return values.view(f"u{values.itemsize}")


def random_values(shape: list[int], dtype: str) -> Any:
    """Floats lie between -8 and 8. A block of prime length repeats, which is far quicker than drawing them all."""
    random = np.random.default_rng(1)
    length = min(1_000_003, int(np.prod(shape)))
    block = random.integers(0, 256, length) if dtype == "uint8" else random.uniform(-8, 8, length)
    return np.resize(block.astype(np.float32).astype(numpy_type(dtype)), shape)


def moving_part(stored: Any, side: dict[str, Any]) -> Any:
    return stored[..., : side["shape"][-1]]


class Scene:
    """Every contender works on the same memory. It is held as unsigned codes, which every library can view."""

    def __init__(self, workload: dict[str, Any], case: dict[str, Any]) -> None:
        self.workload, self.case = workload, case
        source, destination = case["from"], case["to"]
        self.contexts = {
            side: dlferry.Context.create() if workload[side] == "cuda_created" else dlferry.Context(workload[side])
            for side in ("from", "to")
        }
        self.runner = "cpu" if workload["from"] == workload["to"] == "cpu" else "cuda"
        values = random_values(source["stored"], workload["dtype"])
        self.src = self.place(codes_of(values), "from")

        moved = moving_part(values, source)[source["rows"] or slice(None)].transpose(case["axes"])
        self.scale = self.bias = None
        if (axis := workload["factor_axis"]) is not None:
            # Short factors keep float32 arithmetic exact, so a peer that rounds twice agrees with one that fuses.
            index = np.arange(moved.shape[axis], dtype=np.float32).reshape([-1] + [1] * (moved.ndim - 1 - axis))
            self.scale = 0.5 + index % 97 / 64
            self.bias = index % 89 / 4 - 100 if workload["bias"] else None
            moved = moved.astype(np.float32) * self.scale
            moved = moved if self.bias is None else moved + self.bias

        self.expected = np.empty(destination["stored"], numpy_type(workload["to_dtype"]))
        self.expected.view(np.uint8).fill(GUARD)
        self.guard = codes_of(self.expected).flat[0]
        moving_part(self.expected, destination)[destination["rows"] or slice(None)] = moved
        self.dst = self.place(codes_of(self.expected), "to")

    def place(self, codes: Any, side: str) -> dlferry.Tensor:
        tensor = dlferry.to(codes, self.contexts[side], copy=True)
        return dlferry.to(tensor, "cpu") if self.workload[side] == "cuda_host" else tensor

    def job(self, adopt: Callable[[Any, str], Any]) -> Job:
        def extra(values: Any, dtype: str) -> Any:
            if values is None or len(values) == 0:
                return None
            return adopt(dlferry.to(codes_of(np.asarray(values, dtype)), self.runner, copy=True), dtype)

        return Job(
            src=moving_part(adopt(self.src, self.workload["dtype"]), self.case["from"]),
            dst=moving_part(adopt(self.dst, self.workload["to_dtype"]), self.case["to"]),
            axes=tuple(self.case["axes"]),
            call=self.workload["call"],
            scale=extra(self.scale, "float32"),
            bias=extra(self.bias, "float32"),
            src_rows=extra(self.case["from"]["rows"], "int64"),
            dst_rows=extra(self.case["to"]["rows"], "int64"),
        )

    def wipe(self) -> None:
        dlferry.copy(self.dst, np.broadcast_to(self.guard, self.dst.shape))

    def is_right(self, made: Any) -> bool:
        """Whether `made`, or without it the destination, holds the right bits and no others."""
        result = np.from_dlpack(dlferry.to(self.dst if made is None else made, "cpu"))
        return bool(np.array_equal(codes_of(result), codes_of(self.expected)))
