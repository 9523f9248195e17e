#!/usr/bin/env python3
"""Proves dlferry on this machine's GPU: tests, real libraries, benchmarks and compute-sanitizer, in order of value.

Each of the two parts ends within 9 minutes. The exit status is 1 if a step failed or timed out, or if there was no time
for one before the last stage, but not if a target was missed.
"""

import argparse
import ctypes
import json
import os
import platform
import re
import signal
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from proof_process import run_limited
from proof_record import NOT_RUN, PASSED, SKIPPED, STATUSES, Record, kind_of, load, merged, save
from proof_run import Proof, Result
from proof_steps import STAGES, Step, all_steps

BUNDLE = Path(__file__).resolve().parent
# --full and a rehearsal have limits only against a hang.
GREAT_PATIENCE = 20
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # The machine's plugins would be imported for every step.
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    # JAX would take three quarters of the GPU's memory from the steps beside it.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


def describe_machine(rehearsal: bool) -> dict[str, Any]:
    """This process stays a user of the driver, which then does not shut the GPU down between steps."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"Found no GPU: {error}")
    if hasattr(driver, "standin_take_census") != rehearsal:
        sys.exit(
            "A rehearsal needs the tests' stand-in driver on LD_LIBRARY_PATH."
            if rehearsal
            else "Found no real GPU: libcuda.so.1 is the tests' stand-in. Take it off LD_LIBRARY_PATH."
        )

    def call(name: str, *arguments: Any) -> None:
        function = ctypes.c_void_p()
        driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(function), 12000, ctypes.c_uint64(0), None)
        if result := ctypes.CFUNCTYPE(ctypes.c_int)(function.value or 0)(*arguments):
            sys.exit(f"Found no GPU: the driver answers {name} with {result}")

    if not hasattr(driver, "cuGetProcAddress_v2"):
        sys.exit("dlferry needs a driver for CUDA 12.0 or later, and this one is older.")
    count, version, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    call("cuDriverGetVersion", ctypes.byref(version))
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    # CUDA's own API does not give the driver's release.
    asked = run_limited(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"], os.environ, BUNDLE, 5)
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "gpu": name.value.decode(),
        "gpus": count.value,
        "driver": asked.output.partition("\n")[0] if asked.status == 0 else "unknown",
        "cuda": f"{version.value // 1000}.{version.value % 1000 // 10}",
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
    }


def choose_steps(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Step]:
    stages = [stage.name for stage in STAGES if options.part in (None, stage.part)]
    steps = [step for step in all_steps(BUNDLE, options.rehearse, options.full) if step.stage in stages]
    for pattern in options.steps:
        if not any(step.matches(pattern) for step in steps):
            parser.error(
                f"no step matches {pattern!r}; the stages are {', '.join(stages)}, and --list names every step"
            )
    steps = [step for step in steps if not options.steps or any(map(step.matches, options.steps))]
    if options.rehearse and not options.full:
        first = {step.family: step for step in reversed(steps)}
        steps = [step for step in steps if first[step.family] is step]
    return steps


def summarise(results: dict[str, Result]) -> bool:
    """Returns whether the proof holds."""
    print()
    for stage in STAGES:
        counts = Counter(result["status"] for name, result in results.items() if name.startswith(stage.name + "/"))
        if counts:
            print(f"{stage.name:12} {', '.join(f'{counts[status]} {status}' for status in STATUSES if counts[status])}")
    # The last stage is a sample of what fits.
    faults = {
        name: result["status"]
        for name, result in results.items()
        if result["status"] not in (PASSED, SKIPPED)
        and not (result["status"] == NOT_RUN and name.startswith(STAGES[-1].name + "/"))
    }
    for name in list(faults)[:20]:
        print(f"{faults[name]:12} {name}")
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["prove"])
    parser.add_argument(
        "steps", nargs="*", help="stages, steps, workloads or patterns, such as suite/cuda or '*graph*'"
    )
    parser.add_argument("--part", type=int, choices=sorted({stage.part for stage in STAGES}), help="run only this part")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for the record and the log (default: .)")
    parser.add_argument("--list", action="store_true", help="name the steps, and run nothing")
    parser.add_argument("--full", action="store_true", help="sample nothing, and take as long as that needs")
    parser.add_argument("--rehearse", action="store_true", help="run small on the stand-in driver, and write no record")
    options = parser.parse_intermixed_args()
    steps = choose_steps(parser, options)
    if options.list:
        print(*(step.name for step in steps), sep="\n")
        return 0

    record: Record = describe_machine(options.rehearse) | {
        "commit": json.loads((BUNDLE / "bundle.json").read_text())["commit"],
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "steps": {},
    }
    print(f"{record['gpu']}, driver {record['driver']}, commit {record['commit']}", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = f"{kind_of(record)}-{record['commit']}"
    record_path, log_path = options.out / f"{stem}.json", options.out / f"{stem}.log"
    earlier = load(record_path) if record_path.exists() else record

    def write_record(results: dict[str, Result]) -> None:
        if not options.rehearse:
            save(merged(earlier, record | {"steps": results}), record_path)

    # So that the steps and the MPS daemon are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    environment = os.environ | ENVIRONMENT | {"DLFERRY_TEST_GPUS": str(record["gpus"])}
    with log_path.open("a") as log:
        proof = Proof(BUNDLE, environment, log, write_record, GREAT_PATIENCE if options.full or options.rehearse else 1)
        proof.run(STAGES, steps)
    holds = summarise(proof.results)
    print(f"Every step's output is in {log_path}")
    print("A rehearsal writes no record." if options.rehearse else f"The record is {record_path}")
    return 0 if holds else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. The results so far are kept.")
