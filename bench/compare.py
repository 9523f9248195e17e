"""Runs the workloads of `dlferry bench` beside NumPy, PyTorch and CuPy, with the same threads and in the same run.

A figure is a peer's time over dlferry's, so above 1 dlferry is faster. The exit status is 1 if a result is wrong.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from typing import Any

import dlferry
from peers import Job, Peer, Run, load_peers
from scene import Scene

# The median seconds of each contender in one case. A workaround is named "library, workaround".
type Timings = dict[str, float]

# PyTorch's OpenMP threads spin for 0.2 s after a call, and would take the next contender's cores.
# A single repeat is a smoke test, which need not wait for them.
SPIN_SECONDS = 0.25
WARM_UPS = 1


class WrongResultError(Exception):
    pass


def ask_command(options: argparse.Namespace, *arguments: str) -> Any:
    settings = ["--json", f"--shrink={options.shrink}", f"--repeats={options.repeats}", f"--seed={options.seed}"]
    answer = subprocess.run([options.command, "bench", *settings, *arguments], capture_output=True, text=True)
    if not answer.stdout:
        sys.exit(answer.stderr.strip())
    return json.loads(answer.stdout)


def dlferry_way(job: Job, scene: Scene) -> Run:
    options: dict[str, Any] = {"axes": job.axes, "scale": job.scale, "bias": job.bias}
    if job.call == "clone":
        return lambda: dlferry.to(job.src, scene.contexts["to"], copy=True)
    if job.call == "indexed":
        return lambda: dlferry.copy_indexed(job.dst, job.src, dst_index=job.dst_rows, src_index=job.src_rows, **options)
    return lambda: dlferry.copy(job.dst, job.src, **options)


def race(scene: Scene, contenders: dict[str, tuple[Run, Peer]], repeats: int) -> Timings:
    """Each contender is verified, warmed up and timed in a stretch of its own."""
    medians: Timings = {}
    for name, (run, peer) in contenders.items():
        scene.wipe()
        made = run()
        peer.wait()
        if not scene.is_right(made):
            raise WrongResultError(f"{name} gave a wrong result for the shape {scene.case['from']['shape']}")
        time.sleep(SPIN_SECONDS if repeats > 1 else 0)
        samples = []
        for _ in range(WARM_UPS + repeats):
            made = None
            start = time.perf_counter()
            made = run()
            peer.wait()
            samples.append(time.perf_counter() - start)
        medians[name] = statistics.median(samples[WARM_UPS:])
    return medians


def time_case(scene: Scene, peers: list[Peer], absent: dict[str, str], repeats: int) -> Timings:
    """Notes in `absent` the peers that cannot do it."""
    contenders: dict[str, tuple[Run, Peer]] = {}
    for peer in peers:
        try:
            job = scene.job(peer.adopt)
        except TypeError as error:
            absent[peer.name] = str(error)
            continue
        contenders |= {f"{peer.name}, {way}" if way else peer.name: (run, peer) for way, run in peer.ways(job)}
        # A dlferry.Tensor can be neither sliced nor viewed, so dlferry works on a peer's arrays, as it does in use.
        if not scene.workload["from_c"] and "dlferry" not in contenders:
            contenders["dlferry"] = dlferry_way(job, scene), Peer()
    return race(scene, contenders, repeats) if contenders else {}


def speedups(cases: list[Timings], of: str) -> list[float]:
    """For each case, the time of a peer's plain way, or of the best of all ways, over dlferry's."""
    if of == "best":
        return [min(t for name, t in case.items() if name != "dlferry") / case["dlferry"] for case in cases]
    return [case[of] / case["dlferry"] for case in cases if of in case]


def judge(workload: dict[str, Any], cases: list[Timings], shrunk: bool) -> list[dict[str, Any]]:
    verdicts = []
    for kind, figure in (("target", statistics.median), ("floor", min)):
        if (target := workload[kind]) and target["of"] != "limit":
            ratios = speedups(cases, target["of"])
            ratio = figure(ratios) if ratios else None
            met = None if ratio is None or shrunk else ratio >= target["ratio"]
            verdicts.append({"kind": kind, "of": target["of"], "wanted": target["ratio"], "ratio": ratio, "met": met})
    return verdicts


def measure(workload: dict[str, Any], peers: list[Peer], options: argparse.Namespace) -> dict[str, Any]:
    if workload["call"] == "partition":
        return {"status": "not measured", "reason": "no peer can partition a GPU"}
    if workload["call"] == "array":
        return {"status": "not measured", "reason": "its peer is the driver: see dlferry bench"}
    if workload["name"].startswith("plugin/"):
        return {"status": "not measured", "reason": "no peer reaches a plugin's device"}
    cases: list[Timings] = []
    absent: dict[str, str] = {}
    try:
        for case in workload["cases"]:
            show_progress(f"{workload['name']}, case {len(cases) + 1} of {len(workload['cases'])}")
            cases.append(time_case(Scene(workload, case), peers, absent, options.repeats))
            if not cases[-1]:
                reasons = "; ".join(f"{name}: {reason}" for name, reason in absent.items())
                return {"status": "not measured", "reason": f"no peer can run it ({reasons})"}
    except (dlferry.UnavailableError, ImportError) as error:
        return {"status": "not measured", "reason": str(error)}
    except WrongResultError as error:
        return {"status": "failed", "reason": str(error)}
    finally:
        show_progress("")
    if workload["from_c"]:
        (row,) = ask_command(options, workload["name"])["workloads"]
        if row["status"] != "measured":
            return {"status": row["status"], "reason": row["reason"]}
        for timings, found in zip(cases, row["cases"], strict=True):
            timings["dlferry"] = found["seconds"]
            if workload["against_driver"]:
                timings[found["limit"]] = found["limit_seconds"]
    return {"status": "measured", "seconds": cases, "verdicts": judge(workload, cases, options.shrink > 1)}


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def figures(name: str, cases: list[Timings], columns: list[str]) -> str:
    seconds = statistics.median(case["dlferry"] for case in cases)
    duration = f"{seconds * 1e6:.2f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    ratios = [f"{statistics.median(found):.2f}x" if (found := speedups(cases, of)) else "-" for of in columns]
    return f"{name:<26} {duration:>10}" + "".join(f" {ratio:>8}" for ratio in ratios)


def describe(verdict: dict[str, Any]) -> str:
    wanted = f"{verdict['wanted']:g}x {verdict['of']}"
    if verdict["ratio"] is None:
        return f"{wanted}: not measured"
    outcome = {True: ": met", False: ": MISSED", None: ""}[verdict["met"]]
    return (f"none below {wanted} (worst {verdict['ratio']:.2f}x)" if verdict["kind"] == "floor" else wanted) + outcome


def print_row(workload: dict[str, Any], row: dict[str, Any], columns: list[str]) -> None:
    if row["status"] != "measured":
        print(f"{workload['name']:<26} {row['status']}: {row['reason']}")
    elif workload["target"]:
        targets = ", ".join(map(describe, row["verdicts"])) or "see dlferry bench"
        print(f"{figures(workload['name'], row['seconds'], columns)}  {targets}")
    else:
        print(workload["name"])
        for case, timings in zip(workload["cases"], row["seconds"], strict=True):
            print(figures(f"  {workload['dtype']} {case['from']['shape']}", [timings], columns))
    sys.stdout.flush()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="names, groups or patterns, as for dlferry bench")
    parser.add_argument("--command", default="dlferry", help="the dlferry command, if it is not on PATH")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, and judge no target")
    parser.add_argument("--repeats", type=int, default=5, help="timings of each case, whose median counts")
    parser.add_argument("--seed", type=int, default=1, help="chooses the odd shapes and scattered rows")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args()
    if not shutil.which(options.command):
        parser.error(f"there is no command {options.command!r}; put it on PATH, or give --command")

    listed = ask_command(options, "--list", "--", *options.workloads)
    # By default PyTorch's idle threads may spin for 200 ms, through the next contender's turn.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    peers, missing = load_peers(listed["threads"])
    columns = [*(peer.name for peer in peers), "best"]
    if not options.json:
        print(f"{listed['threads']} threads; NumPy uses one. A figure is the peer's time over dlferry's.")
        print("".join(f"{name} is missing: {reason}\n" for name, reason in missing.items()))
        print(f"{'workload':<26} {'dlferry':>10}" + "".join(f" {name:>8}" for name in columns) + "  target")
    rows = []
    for workload in listed["workloads"]:
        rows.append({"name": workload["name"], **measure(workload, peers, options)})
        if not options.json:
            print_row(workload, rows[-1], columns)
    if options.json:
        print(json.dumps({"threads": listed["threads"], "missing": missing, "workloads": rows}, indent=2))
    return int(any(row["status"] == "failed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
