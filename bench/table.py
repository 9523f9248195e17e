"""The lines that compare.py prints."""

import statistics
from collections.abc import Iterator
from typing import Any

from verdicts import Case, Verdict, cliffs, size_text, speedups

NAME_WIDTH = 34


def heading(columns: list[str]) -> str:
    return f"{'workload':<{NAME_WIDTH}} {'dlferry':>10}" + "".join(f" {name:>8}" for name in columns) + "  target"


def figures(name: str, cases: list[Case], columns: list[str], remark: str) -> str:
    duration = ""
    if cases:
        seconds = statistics.median(case["seconds"]["dlferry"] for case in cases)
        duration = f"{seconds * 1e6:.2f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    ratios = [f"{statistics.median(found):.2f}x" if (found := speedups(cases, of)) else "" for of in columns]
    return f"{name:<{NAME_WIDTH}} {duration:>10}{''.join(f' {ratio:>8}' for ratio in ratios)}  {remark}".rstrip()


def describe(verdict: Verdict) -> str:
    outcome = {True: ": met", False: ": MISSED", None: ""}[verdict["met"]]
    return f"{verdict['target']} ({verdict['found']}){outcome}"


def lines(workload: dict[str, Any], row: dict[str, Any], columns: list[str], verbose: bool) -> Iterator[str]:
    """Of a workload's many cases it shows the worst and those that miss, or with `verbose` all."""
    name = workload["name"]
    if row["status"] != "measured":
        yield f"{name:<{NAME_WIDTH}} {row['status']}: {row['reason']}"
        return
    for peer, reason in row["broken"].items():
        yield f"{name:<{NAME_WIDTH}} {peer} FAILED, and is left out: {reason}"
    cases, floor = row["cases"], workload["floor"]
    verdicts = ", ".join(map(describe, row["verdicts"]))
    if workload["from_c"]:
        # A peer's call from Python cannot be held against ours from C.
        columns = [of if of == "limit" else "" for of in columns]
    if len(cases) == 1:
        yield figures(name, cases, columns, f"{verdicts}  [{cases[0]['route']}]" if verbose else verdicts)
        return
    by_size = workload["family"] in ("sizes", "sweep", "growth")
    yield figures(name, [] if by_size else cases, columns, verdicts)
    ratios = speedups(cases, floor["of"]) if floor else []
    steep = cliffs(cases, floor["of"]) if workload["family"] == "sizes" else []
    for index, case in enumerate(cases):
        flags = ["CLIFF"] * (case["bytes"] in steep)
        if ratios:
            flags += ["BELOW"] if ratios[index] < floor["ratio"] else ["worst"] * (ratios[index] == min(ratios))
        if flags or verbose or not floor:
            shape = "" if by_size else f"{case['shape']} axes {case['axes']}"
            remark = " ".join(filter(None, [*flags, shape, f"[{case['route']}]"]))
            yield figures(f"  {size_text(case['bytes'])}", [case], columns, remark)
