"""Times quantising bfloat16 to MXFP8 and MXFP4 on the host, beside torchao's to_mx and a flat copy.

A flat copy moves half the sum of the bytes that quantising reads and writes. It is compared with a copy into tensors
that exist. torchao always allocates its results, so it is compared with dlferry.quantize, which does too.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import dlferry
import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx

SHAPE, BLOCK = (4096, 4096), (1, 32)
TIMES_TORCHAO, SHARE_OF_FLAT = 5.0, 0.4
FORMATS = {"MXFP8": torch.float8_e4m3fn, "MXFP4": torch.float4_e2m1fn_x2}


def median_seconds(rounds: int, *calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a busy moment falls on all alike. Each has been made once already."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def meets_targets(name: str, dtype: Any, x: Any) -> bool:
    def quantize() -> tuple[dlferry.Tensor, dlferry.Tensor]:
        return dlferry.quantize(x, "cpu", dtype=dtype, block=BLOCK, scale_dtype="float8_e8m0fnu")

    values, scales = quantize()
    their_scales, their_values = to_mx(x, dtype, BLOCK[1])
    half = (x.nbytes + values.nbytes + scales.nbytes) // 2
    flat_dst, flat_src = torch.zeros(half, dtype=torch.uint8), torch.ones(half, dtype=torch.uint8)
    dlferry.copy(flat_dst, flat_src)

    values.view("uint8")[...] = scales.view("uint8")[...] = 0
    into, flat = median_seconds(
        15, lambda: dlferry.copy(values, x, block=BLOCK, scale_out=scales), lambda: dlferry.copy(flat_dst, flat_src)
    )
    for ours, theirs in (values, their_values), (scales, their_scales):
        if not torch.equal(torch.from_dlpack(ours.view("uint8")), theirs.view(torch.uint8)):
            sys.exit(f"{name} differs from torchao's")
    allocating, torchao = median_seconds(3, quantize, lambda: to_mx(x, dtype, BLOCK[1]))
    print(
        f"{name}  copy {into * 1e3:5.1f} ms, {flat / into:4.2f} of flat;"
        f"  quantize {allocating * 1e3:5.1f} ms, {torchao / allocating:5.1f} times torchao's speed"
    )
    return flat / into >= SHARE_OF_FLAT and torchao / allocating >= TIMES_TORCHAO


def main() -> int:
    x = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0)).bfloat16()
    missed = [name for name, dtype in FORMATS.items() if not meets_targets(name, dtype, x)]
    verdict = f"missed by {' and '.join(missed)}" if missed else "met"
    print(f"These are medians. The targets, {SHARE_OF_FLAT:g} of flat and {TIMES_TORCHAO:g} times, were {verdict}.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
