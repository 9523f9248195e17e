"""The record of a proof: one JSON file, which is whole after every step."""

import json
import re
from pathlib import Path
from typing import Any

# "gpu", "driver", "commit", more about the machine, and "steps": each step's "status" and what it found, by its name.
type Record = dict[str, Any]

PASSED, SKIPPED, FAILED, TIMED_OUT, NOT_RUN = "passed", "skipped", "failed", "timed out", "not run"
# What a step's status stays if the machine itself stops during it.
UNFINISHED = "unfinished"
STATUSES = PASSED, SKIPPED, FAILED, TIMED_OUT, UNFINISHED, NOT_RUN


def kind_of(record: Record) -> str:
    """The GPU's name as part of a file's, such as nvidia-h100-80gb-hbm3."""
    return "-".join(re.findall("[a-z0-9]+", record["gpu"].lower()))


def merged(one: Record, other: Record) -> Record:
    """Runs of one commit on one GPU and driver add up. Of any other two, the later one stands."""
    earlier, later = sorted([one, other], key=lambda record: record["started"])
    if any(earlier[key] != later[key] for key in ("gpu", "driver", "commit")):
        return later
    ran = {name: step for name, step in earlier["steps"].items() if step["status"] != NOT_RUN}
    again = {name: step for name, step in later["steps"].items() if step["status"] != NOT_RUN or name not in ran}
    return later | {"steps": earlier["steps"] | again}


def save(record: Record, path: Path) -> None:
    """A reader finds the old file or the new one, never half of one. Each step has a line, which keeps diffs short."""
    about = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in record.items() if key != "steps")
    steps = ",\n".join(f"  {json.dumps(name)}: {json.dumps(step)}" for name, step in record["steps"].items())
    partial = path.with_suffix(".partial")
    partial.write_text(f'{{\n{about} "steps": {{\n{steps}\n }}\n}}\n')
    partial.replace(path)


def load(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_text())
        if missing := {"gpu", "driver", "commit", "started", "steps"} - record.keys():
            raise ValueError(f"it has no {', '.join(sorted(missing))}")
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is no record of a proof: {error}") from error
    return record
