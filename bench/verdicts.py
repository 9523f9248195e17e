"""Holds timings against the targets that name a peer. `dlferry bench` judges the others."""

import statistics
from itertools import pairwise
from typing import Any

# As in the JSON: the source's "shape" and "bytes", "axes", dlferry's "route", and the "seconds" of each contender.
type Case = dict[str, Any]
# The "target" and what was "found", as text, and whether it is "met", or None.
type Verdict = dict[str, Any]

# Between neighbouring sizes, a change of this much that neither the size nor the peer's time explains is a cliff.
CLIFF = 1.5


def best_peer(case: Case) -> str | None:
    seconds: dict[str, float] = case["seconds"]
    return min(seconds.keys() - {"dlferry"}, key=seconds.__getitem__, default=None)


def speedups(cases: list[Case], of: str) -> list[float]:
    """For each case, the time of a peer's plain way, of the best of all ways or of the limit, over dlferry's."""
    if of == "limit":
        return [case["of_limit"] for case in cases if "of_limit" in case]
    if of == "best":
        return [case["seconds"][peer] / case["seconds"]["dlferry"] for case in cases if (peer := best_peer(case))]
    return [case["seconds"][of] / case["seconds"]["dlferry"] for case in cases if of in case["seconds"]]


def size_text(count: int) -> str:
    power = (count.bit_length() - 1) // 10
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def cliffs(cases: list[Case], peer: str) -> list[int]:
    """The sizes at which time leaps, or falls though there is more to do. Caches and clocks move the peer too."""
    found = []
    for smaller, larger in pairwise(cases):
        before, after = smaller["seconds"], larger["seconds"]
        ours = after["dlferry"] / before["dlferry"]
        theirs = after[peer] / before[peer] if peer in after and peer in before else 1
        if ours > CLIFF * max(larger["bytes"] / smaller["bytes"], theirs) or ours < min(theirs, 1) / CLIFF:
            found.append(larger["bytes"])
    return found


def judge(workload: dict[str, Any], cases: list[Case], shrunk: bool) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for kind, prefix, figure in (("target", "", statistics.median), ("floor", "none below ", min)):
        if (target := workload[kind]) and target["of"] != "limit":
            ratios, wanted = speedups(cases, target["of"]), target["ratio"]
            found, met = (f"{figure(ratios):.2f}x", figure(ratios) >= wanted) if ratios else ("not measured", None)
            if target["of"] == "best" and ratios:
                found += f" of {' and '.join(sorted(set(filter(None, map(best_peer, cases)))))}"
            if kind == "floor" and met is False:
                found += f", {sum(ratio < wanted for ratio in ratios)} below"
            verdicts.append({"target": f"{prefix}{wanted:g}x {target['of']}", "found": found, "met": met})
    if workload["family"] == "sizes":
        sizes = cliffs(cases, workload["floor"]["of"])
        verdicts.append({"target": "no cliff", "found": ", ".join(map(size_text, sizes)) or "none", "met": not sizes})
    return [verdict | {"met": None} for verdict in verdicts] if shrunk else verdicts


def judge_folders(rows: list[dict[str, Any]], shrunk: bool) -> dict[str, Verdict]:
    """The targets that hold for the median of all the workloads of a folder, such as host/cache."""
    folders: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["median"] and row["status"] == "measured":
            folders.setdefault(row["name"].rpartition("/")[0], []).append(row)
    verdicts = {}
    for folder, members in folders.items():
        of, wanted = members[0]["median"]["of"], members[0]["median"]["ratio"]
        if ratios := speedups([case for row in members for case in row["cases"]], of):
            found = statistics.median(ratios)
            target = f"{wanted:g}x {of} as the median of {len(ratios)}"
            verdicts[folder] = {"target": target, "found": f"{found:.2f}x", "met": None if shrunk else found >= wanted}
    return verdicts
