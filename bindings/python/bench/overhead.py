"""Times small copies from Python. The time includes the library's own, so it bounds what the package adds."""

import sys
import timeit
from typing import Any

import dlferry
import ml_dtypes
import numpy as np
import torch

ELEMENTS = 1024  # of float32, as in the workload host/small
TARGET_US = 3.0
CALLS, ROUNDS = 5000, 41
PAIRS = 50_000  # of four elements each


def microseconds(call: str, dst: Any, src: Any) -> float:
    names = {"copy": dlferry.copy, "dst": dst, "src": src}
    rounds = timeit.repeat(call, globals=names, number=CALLS, repeat=ROUNDS)
    return sorted(rounds)[ROUNDS // 2] / CALLS * 1e6


def batch_beats_loop(dtype: Any) -> bool:
    dsts, srcs = ([np.full(4, value, dtype) for _ in range(PAIRS)] for value in (0, 1))
    names = {"dlferry": dlferry, "dsts": dsts, "srcs": srcs}
    calls = {
        "copy_batch": "dlferry.copy_batch(dsts, srcs)",
        "a loop of copy": "for dst, src in zip(dsts, srcs): dlferry.copy(dst, src)",
        "NumPy's own loop": "for dst, src in zip(dsts, srcs): dst[...] = src",
    }
    # They take turns, so that a busy moment falls on all alike.
    rounds = [[timeit.timeit(call, globals=names, number=1) for call in calls.values()] for _ in range(9)]
    np.testing.assert_array_equal(dsts, srcs)
    times = np.median(rounds, axis=0) / PAIRS * 1e6
    for label, time in zip(calls, times, strict=True):
        print(f"{np.dtype(dtype).name:8} {label:30} {time:5.2f} us a pair")
    return bool(times[0] < times[1])


def main() -> int:
    missed = False
    for name, view in [("dlferry", lambda x: dlferry.to(x, "cpu")), ("NumPy", np.asarray), ("PyTorch", torch.asarray)]:
        for call in "copy(dst, src)", "copy(dst, src, saturate=True)":
            dst, src = np.zeros(ELEMENTS, np.float32), np.arange(ELEMENTS, dtype=np.float32)
            median = microseconds(call, view(dst), view(src))
            np.testing.assert_array_equal(dst, src)
            missed |= median > TARGET_US
            print(f"{name:8} {call:30} {median:5.2f} us")
    call = "dst.copy_(src)"
    print(f"{'PyTorch':8} {call:30} {microseconds(call, torch.zeros(ELEMENTS), torch.ones(ELEMENTS)):5.2f} us")
    for dtype in np.float32, ml_dtypes.bfloat16:
        missed |= not batch_beats_loop(dtype)
    verdict = "missed" if missed else "met"
    print(f"These are medians. The targets, {TARGET_US:g} us and a batch that beats a loop of copy, were {verdict}.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
