"""Keeps the latest record of each kind of GPU in bench/hardware, and makes the manual's GPU tables from those."""

import argparse
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from proof_record import FAILED, NOT_RUN, STATUSES, TIMED_OUT, UNFINISHED, Record, kind_of, load, merged, save
from proof_steps import STAGES

ROOT = Path(__file__).resolve().parents[1]
START, END = "<!-- scripts/gpu_records.py makes what follows from bench/hardware. -->", "<!-- End of the records. -->"
NO_RECORD = (
    "**There is no record yet: nothing has been tested or measured on a GPU.** [Proving a GPU](proof.md) makes one."
)


def text(value: object) -> str:
    """What a record says is shown as it is, and never read as Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def median_ratio(cases: list[dict[str, Any]], among: str) -> str:
    """The time of the fastest peer's way whose name matches, over ours."""
    ratios = []
    for seconds in (case["seconds"] for case in cases):
        if theirs := [time for name, time in seconds.items() if name != "dlferry" and re.fullmatch(among, name)]:
            ratios.append(min(theirs) / seconds["dlferry"])
    return f"{statistics.median(ratios):.2f}" if ratios else ""


def workload_row(step: dict[str, Any]) -> list[str]:
    (row,) = step["report"]["workloads"]
    cases = row["cases"]
    name = f"`{row['name']}`"
    if row["unsampled"] > 1:
        name += (
            f", {len(cases)} cases" if len(cases) == row["unsampled"] else f", {len(cases)} of {row['unsampled']} cases"
        )
    # The median time of different sizes would mean nothing.
    milliseconds = statistics.median(case["seconds"]["dlferry"] for case in cases) * 1e3
    duration = "" if row["family"] in ("sizes", "growth") else f"{milliseconds:.3g}"
    # A peer's call from Python cannot be held against ours from C, but where the target says so.
    peers = ["", ""] if row["from_c"] else [median_ratio(cases, "pytorch"), median_ratio(cases, ".*")]
    of_limit = statistics.median(case["of_limit"] for case in cases)
    return [name, duration, f"{of_limit:.2f}", *peers, text(step["detail"]).replace("MISSED", "**missed**")]


def section(record: Record) -> Iterator[str]:
    steps: dict[str, Any] = record["steps"]
    timed = [step for step in steps.values() if "report" in step]
    versions = {name: version for step in timed for name, version in step["report"]["versions"].items()}
    peers = " and ".join(f"{name} {version}" for name, version in versions.items() if name != "dlferry")
    beside = f", beside {peers}" if peers else ""
    yield f"### {text(record['gpu'])}"
    yield text(
        f"Commit {record['commit']} on {record['started'][:10]}, with driver {record['driver']} "
        f"(CUDA {record['cuda']}) and {record['cores']} cores of {record['processor']}{beside}."
    )
    counts = [
        Counter(step["status"] for name, step in steps.items() if name.startswith(f"{stage.name}/")) for stage in STAGES
    ]
    shown = [status for status in STATUSES if any(count[status] for count in counts)]
    yield table(
        ["Stage", *(status.capitalize() for status in shown)],
        ([stage.name, *(str(count[status]) for status in shown)] for stage, count in zip(STAGES, counts, strict=True)),
    )
    faults = {name: step["status"] for name, step in steps.items() if step["status"] in (FAILED, TIMED_OUT, UNFINISHED)}
    if faults:
        yield "\n".join(f"- {status.capitalize()}: {text(name)}" for name, status in faults.items())
    if timed:
        heading = ["Workload", "ms", "Share of the limit", "Times PyTorch", "Times the best peer", "Target"]
        yield table(heading, map(workload_row, timed))


def with_tables(page: str, records: Path) -> str:
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page needs the lines {START} and {END}")
    blocks = [block for path in sorted(records.glob("*.json")) for block in section(load(path))]
    return before + "\n\n".join([start, *(blocks or [NO_RECORD]), end]) + after


def keep(paths: list[Path], records: Path) -> None:
    """All are read before any is kept, so a wrong file changes nothing."""
    new = [load(path) for path in paths]
    for path, record in zip(paths, new, strict=True):
        if all(step["status"] == NOT_RUN for step in record["steps"].values()):
            raise ValueError(f"no step of {path} has run")
    for record in new:
        path = records / f"{kind_of(record)}.json"
        save(merged(load(path), record) if path.exists() else record, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("new", nargs="*", type=Path, help="records that `./run prove` wrote, such as one for each part")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout (default: this script's)")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the manual is stale")
    options = parser.parse_args()
    if options.check and options.new:
        parser.error("--check takes no record")
    records, page = options.root / "bench/hardware", options.root / "docs/performance.md"
    keep(options.new, records)
    present = page.read_text()
    wanted = with_tables(present, records)
    if not options.check:
        page.write_text(wanted)
    elif wanted != present:
        sys.exit(f"{page} is stale: ./dev run python scripts/gpu_records.py")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"gpu_records.py: {error}")
