#!/usr/bin/env python3
"""Runs dlferry's tests, compute-sanitizer and benchmarks on this machine's GPU. It fails if there is none."""

import argparse
import ctypes
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
COMMAND = str(BUNDLE / "build/tools/dlferry")
# A test program's exit status when it had nothing to run here.
SKIPPED = 77


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    # Python modules that are too large for the bundle.
    needs: tuple[str, ...] = ()


def real_gpus() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"Found no real GPU: {error}")
    if hasattr(driver, "standin_take_census"):
        sys.exit("Found no real GPU: libcuda.so.1 is the tests' stand-in. Take it off LD_LIBRARY_PATH.")
    count = ctypes.c_int()
    if (result := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) or not count.value:
        sys.exit(f"Found no real GPU: the driver answers {result}, and counts {count.value}")
    return count.value


def tests() -> Iterator[Step]:
    for test in json.loads((BUNDLE / "tests.json").read_text()):
        program, *arguments = (word.replace("{bundle}", str(BUNDLE)) for word in test["command"])
        environment = {name: value.replace("{bundle}", str(BUNDLE)) for name, value in test["environment"].items()}
        if program.startswith(str(BUNDLE)):
            yield Step(test["name"], [program, *arguments], environment)
        else:
            # The machine's own modules come first.
            start = f"import sys; sys.path.append({str(BUNDLE / 'site-packages')!r}); import pytest"
            pytest = [sys.executable, "-c", start + "; sys.exit(pytest.main())"]
            arguments = arguments[2:] if program != "pytest" else arguments
            needs = ("numpy", "ml_dtypes") if "PYTHONPATH" in environment else ()
            yield Step(test["name"], pytest + arguments, environment, needs)


def sanitized_tests() -> Iterator[Step]:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if not sanitizer:
        sys.exit("Found no compute-sanitizer: put the CUDA toolkit's bin on PATH.")
    for tool in ["memcheck", "racecheck"]:
        # The library asks questions, such as who owns a pointer, that the driver answers with an error.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        cases = [str(BUNDLE / "build/tests/contract"), "--rng-seed=1", "random*"]
        yield Step(tool, [sanitizer, *options, *cases], {"DLFERRY_TEST_PERCENT": "10"})


def benchmarks() -> Iterator[Step]:
    yield Step("bench", [COMMAND, "bench"])
    compare = [sys.executable, str(BUNDLE / "bench/compare.py"), "--command", COMMAND]
    yield Step("peers", compare, {"PYTHONPATH": str(BUNDLE / "build/bindings/python")}, ("numpy",))


def run(step: Step, gpus: int) -> str:
    print(f"== {step.name}", flush=True)
    if missing := [module for module in step.needs if not importlib.util.find_spec(module)]:
        print(f"Skipped: it needs {', '.join(missing)}")
        return "skipped"
    environment = os.environ | {"DLFERRY_TEST_GPUS": str(gpus)} | step.environment
    return {0: "passed", SKIPPED: "skipped"}.get(subprocess.run(step.command, env=environment).returncode, "failed")


def main() -> int:
    stages = {"test": tests, "sanitize": sanitized_tests, "bench": benchmarks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default="test", choices=stages, help="what to run (default: test)")
    parser.add_argument("--only", metavar="STEP", action="append", help="run only this step, such as transfer")
    arguments = parser.parse_args()
    names = [arguments.stages] if isinstance(arguments.stages, str) else arguments.stages
    steps = [step for name in names for step in stages[name]()]
    if unknown := set(arguments.only or []) - {step.name for step in steps}:
        parser.error(f"no step is named {', '.join(unknown)}; there are {', '.join(step.name for step in steps)}")

    gpus = real_gpus()
    subprocess.run([COMMAND, "info"], check=True)
    results = {step.name: run(step, gpus) for step in steps if step.name in (arguments.only or [step.name])}
    for name, result in results.items():
        print(f"{result:8}{name}")
    totals = Counter(results.values())
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
