"""Runs the workloads of `dlferry bench` beside other libraries, with the same threads and in the same run.

A figure is a peer's time over dlferry's, so above 1 dlferry is faster. The exit status is 1 if a result is wrong or a
call fails. A peer that fails is left out, and the others are still timed.
"""

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from typing import Any

import dlferry
import table
from peers import MAKERS, Peer, load_peers
from race import LeftOut, WrongResultError, time_case
from scene import Scene, Stage
from verdicts import Case, Verdict, judge, judge_folders


def ask_command(options: argparse.Namespace, *arguments: str) -> Any:
    settings = ["--json", f"--shrink={options.shrink}", f"--repeats={options.repeats}", f"--seed={options.seed}"]
    settings += [f"--sample={options.sample}"] if options.sample else []
    answer = subprocess.run([options.command, "bench", *settings, *arguments], capture_output=True, text=True)
    if not answer.stdout:
        sys.exit(answer.stderr.strip() or f"{options.command} ended with the status {answer.returncode}")
    return json.loads(answer.stdout)


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def time_peers(workload: dict[str, Any], cases: list[Case], peers: list[Peer], repeats: int) -> LeftOut:
    """Fills in the cases."""
    left_out = LeftOut()
    stage = Stage(workload)
    for index, (case, found) in enumerate(zip(workload["cases"], cases, strict=True)):
        show_progress(f"{workload['name']}, case {index + 1} of {len(cases)}")
        found["seconds"], found["route"] = time_case(Scene(stage, case), peers, left_out, repeats)
        if not found["seconds"]:
            break
    return left_out


def needs_command(workload: dict[str, Any], cases: list[Case]) -> bool:
    """It times dlferry where Python cannot, judges the targets that name no peer, and finds a GPU row's limit."""
    targets = filter(None, (workload["target"], workload["second_target"], workload["floor"], workload["median"]))
    return (
        any("dlferry" not in case["seconds"] for case in cases)
        or any(target["of"] == "limit" for target in targets)
        or any(workload[side].startswith("cuda") for side in ("from", "to"))
    )


def measure(workload: dict[str, Any], peers: list[Peer], options: argparse.Namespace) -> dict[str, Any]:
    cases: list[Case] = []
    for case in workload["cases"]:
        shape = case["from"]["shape"]
        size = math.prod(shape) * workload["bits"] // 8
        cases.append({"shape": shape, "axes": case["axes"], "bytes": size, "seconds": {}, "route": ""})
    try:
        left_out = time_peers(workload, cases, peers, options.repeats) if workload["peers"] and peers else LeftOut()
    except dlferry.UnavailableError as error:
        return {"status": "not measured", "reason": str(error)}
    except ImportError as error:
        # NumPy needs that package for some types. Any other module that is missing is a fault of the installation.
        return {"status": "not measured" if error.name == "ml_dtypes" else "failed", "reason": str(error)}
    except (WrongResultError, dlferry.Error) as error:
        return {"status": "failed", "reason": str(error)}
    finally:
        show_progress("")

    verdicts: list[Verdict] = []
    if needs_command(workload, cases):
        (row,) = ask_command(options, workload["name"])["workloads"]
        if row["status"] != "measured":
            return {"status": row["status"], "reason": row["reason"]}
        verdicts = [verdict for verdict in row["verdicts"] if verdict["found"]]
        for case, found in zip(cases, row["cases"], strict=True):
            case |= {"of_limit": found["ratio"], "route": found["route"]}
            case["seconds"].setdefault("dlferry", found["seconds"])
            if workload["from_c"] and workload["against_driver"]:
                case["seconds"][found["limit"]] = found["limit_seconds"]
    verdicts += judge(workload, cases, options.shrink > 1)
    return {
        "status": "measured",
        "absent": left_out.absent,
        "broken": left_out.broken,
        "cases": cases,
        "verdicts": verdicts,
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="names, groups or patterns, as for dlferry bench")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--peer", action="append", choices=MAKERS, help="time only this peer; it may be repeated")
    chosen.add_argument("--no-peers", action="store_true", help="time dlferry beside the hardware's limit alone")
    parser.add_argument("--command", default="dlferry", help="the dlferry command, if it is not on PATH")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, and judge no target")
    parser.add_argument("--repeats", type=int, default=5, help="timings of each case, whose median counts")
    parser.add_argument("--sample", type=int, help="keep at most this many cases of each workload, evenly spaced")
    parser.add_argument("--seed", type=int, default=1, help="chooses the odd shapes and scattered rows")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every case, with its route")
    parser.add_argument("--json", action="store_true", help="print JSON for chart.py, and the table on stderr")
    options = parser.parse_args()
    if not shutil.which(options.command):
        parser.error(f"there is no command {options.command!r}; put it on PATH, or give --command")
    return options


def main() -> int:
    options = parse_options()

    def show(*lines: str) -> None:
        print(*lines, sep="\n", file=sys.stderr if options.json else sys.stdout, flush=True)

    listed = ask_command(options, "--list", "--", *options.workloads)
    # By default PyTorch's idle threads may spin for 200 ms, through the next contender's turn.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    names = [] if options.no_peers else [name for name in MAKERS if name in (options.peer or MAKERS)]
    peers, missing = load_peers(names, listed["threads"])
    versions = {"dlferry": dlferry.__version__} | {peer.name: peer.version() for peer in peers}
    columns = [*(peer.name for peer in peers), "best", "limit"]
    show(
        ", ".join(f"{name} {version}" for name, version in versions.items()),
        f"{listed['threads']} threads; NumPy uses one. A figure is the peer's time over dlferry's.",
        *[f"Sizes are divided by {options.shrink}, so no target is judged."] * (options.shrink > 1),
        *[f"Each workload is judged on at most {options.sample} of its cases."] * bool(options.sample),
        *(f"{name} is missing: {reason}" for name, reason in missing.items()),
        "",
        table.heading(columns),
    )
    rows = []
    for workload in listed["workloads"]:
        about = {key: workload[key] for key in ("name", "family", "from_c", "target", "floor", "median", "unsampled")}
        rows.append(about | measure(workload, peers, options))
        show(*table.lines(workload, rows[-1], columns, options.verbose))
    folders = judge_folders(rows, options.shrink > 1)
    show(*(f"{folder:<{table.NAME_WIDTH}} {table.describe(verdict)}" for folder, verdict in folders.items()))
    outcomes = [
        verdict["met"] for row in [*rows, {"verdicts": folders.values()}] for verdict in row.get("verdicts", [])
    ]
    show("", f"{outcomes.count(True)} targets met, {outcomes.count(False)} missed, {outcomes.count(None)} not judged.")
    if options.json:
        setting = {"arguments": shlex.join(sys.argv[1:]), "threads": listed["threads"], "versions": versions}
        print(
            json.dumps(
                setting | {"shrink": options.shrink, "missing": missing, "folders": folders, "workloads": rows},
                indent=1,
            )
        )
    return int(any(row["status"] == "failed" or row.get("broken") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
