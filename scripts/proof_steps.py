"""What the proof of a GPU runs, in order of value, and how long each piece may take."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from proof_process import MPS_CONTROL


@dataclass(frozen=True)
class Stage:
    name: str
    part: int
    # These are held back for it. It also gets whatever the earlier stages of its part have left.
    seconds: int
    # The limit of each of its steps.
    step_seconds: int
    # Whether its steps may share the machine with each other. Timings may not.
    shares: bool


# Each part has 510 s, which with starting and ending stays under 9 minutes.
STAGES = (
    Stage("assumptions", 1, 25, 25, True),
    Stage("suite", 1, 150, 120, True),
    Stage("mps", 1, 35, 30, False),
    Stage("libraries", 1, 90, 75, True),
    Stage("first", 1, 210, 60, False),
    Stage("sanitizer", 2, 130, 110, True),
    Stage("rest", 2, 380, 60, False),
)

COMMAND = "build/tools/dlferry"
PLUGINS = "build/plugins"
SMALL = ["--shrink=16384", "--repeats=1"]
# Beside peers a case takes seconds, and beside the hardware's limit a quarter of one.
SAMPLE_BESIDE_PEERS = 6
ALLOCATORS = {"expandable segments": "expandable_segments:True", "cudaMallocAsync": "backend:cudaMallocAsync"}
# The longest tests start first, so that the many short ones fill the time beside them. The host's need no GPU.
TEST_ORDER = {
    "transfer": -3,
    "convert": -2,
    "huge": -2,
    "python": -1,
    "load_model": -1,
    "command": -1,
    "host": 1,
    "host kernels": 1,
}
# The test cases that reach the most kernels, and the workloads that reach the tuned ones.
SANITIZED_CASES = re.compile(
    r"suite/transfer/(random |large random |a batch (may|of) )"
    r"|(suite/arrays|assumptions)/.*(surface (kernel|stores)|texture unit|mean of the area)"
)
SANITIZED_WORKLOADS = "gpu/layout", "gpu/convert", "gpu/permutations-*", "gpu/odd-shapes-*", "gpu/images*"


@dataclass(frozen=True)
class Step:
    # It starts with its stage's name, and a slash.
    name: str
    # It runs in the bundle's root.
    command: list[str]
    # How to read the outcome: "catch2", "pytest", "program" or "workload".
    kind: str
    # Of the steps that are made the same way, a rehearsal runs the first.
    family: str
    environment: dict[str, str] = field(default_factory=dict)
    # Programs and Python modules that are not in the bundle. Without one, the step is skipped.
    programs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    @property
    def stage(self) -> str:
        return self.name.partition("/")[0]

    def matches(self, pattern: str) -> bool:
        """A pattern may name a folder of steps, and may leave the stage out, as in `link/upload`."""
        names = self.name, self.name.partition("/")[2]
        return any(name == pattern or fnmatchcase(name, pattern + end) for name in names for end in ("", "/*"))


def catch2_step(name: str, test: dict[str, Any], case: str) -> Step:
    spec = re.sub(r'([,\[\]\\"~])', r"\\\1", case)
    return Step(f"{name}/{case}", [*test["command"], "--rng-seed=1", spec], "catch2", name, test["environment"])


def pytest_step(name: str, test: dict[str, Any], target: str, family: str) -> Step:
    # With -v the output names the test that hangs, and after 20 s the stack of every thread.
    options = ["-v", "-ra", "--tb=short", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=20", "--rootdir=."]
    command = [sys.executable, "-m", "pytest", *options, *test["options"], target]
    return Step(name, command, "pytest", family, test["environment"], modules=tuple(test["modules"]))


def test_steps(test: dict[str, Any]) -> Iterator[Step]:
    """Each test case has a process of its own, since one bad access ends a CUDA context for all that come after."""
    name = test["name"]
    if test["kind"] == "program":
        yield Step(f"suite/{name}", test["command"], "program", "suite/programs", test["environment"])
    for case in test.get("cases", []):
        folder = "mps" if case.startswith("under MPS") else name if name == "assumptions" else f"suite/{name}"
        step = catch2_step(folder, test, case)
        yield replace(step, programs=(MPS_CONTROL,)) if folder == "mps" else step
    for file, functions in test.get("files", {}).items():
        topic = Path(file).stem.removeprefix("test_")
        if name != "libraries":
            yield pytest_step(f"suite/{name}/{topic}", test, file, f"suite/{name}")
            continue
        for function in functions:
            yield pytest_step(f"{name}/{topic}/{function}", test, f"{file}::{function}", f"{name}/{topic}")
        for title, setting in ALLOCATORS.items() if topic == "pytorch" else ():
            step = pytest_step(f"{name}/pytorch with {title}", test, file, f"{name}/allocators")
            yield replace(step, environment=step.environment | {"PYTORCH_CUDA_ALLOC_CONF": setting})


def sanitizer_steps(tests: list[Step], rehearsal: bool) -> Iterator[Step]:
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    cases = [step for step in tests if step.kind == "catch2" and SANITIZED_CASES.match(step.name)]
    # Large enough for whole tiles, and small enough for a tool that makes kernels a hundred times slower.
    sizes = [*SMALL, "--sample=2"] if rehearsal else ["--shrink=512", "--repeats=1", "--sample=12"]
    workloads = [
        Step(f"bench/{name.rstrip('-*')}", [COMMAND, "bench", *sizes, name], "program", "workloads")
        for name in SANITIZED_WORKLOADS
    ]
    for tool in "memcheck", "racecheck", "synccheck":
        # The library asks questions, such as who owns a pointer, that the driver answers with an error.
        options = [f"--tool={tool}", "--error-exitcode=99", "--report-api-errors=no"]
        # Only the tuned kernels use shared memory and barriers, which is all that the other two tools check.
        for step in workloads + cases if tool == "memcheck" else workloads:
            name = f"sanitizer/{tool}/{step.name.partition('/')[2]}"
            environment = step.environment | {"DLFERRY_TEST_PERCENT": "1" if rehearsal else "5"}
            command = [sanitizer, *options, *step.command]
            yield Step(name, command, step.kind, f"sanitizer/{tool}/{step.kind}", environment, (sanitizer,))


def is_variant(workload: dict[str, Any]) -> bool:
    """Whether it is one of the many layouts, conversions and sweeps, such as gpu/layout/fill."""
    name: str = workload["name"]
    return name.count("/") > 1


def workload_step(workload: dict[str, Any], rehearsal: bool, full: bool) -> Step:
    names_peer = any(target and target["of"] != "limit" for target in (workload["target"], workload["floor"]))
    # Importing the peers takes longer than measuring most rows without them.
    beside_peers = workload["peers"] and (full or workload["first"] or (names_peer and not is_variant(workload)))
    stage = "first" if workload["first"] else "rest"
    options = ["--peer=pytorch", "--peer=cupy"] if beside_peers else ["--no-peers"]
    if rehearsal:
        options += [*SMALL, "--sample=2"]
    elif not full and beside_peers and not workload["first"]:
        options += ["--repeats=3", f"--sample={SAMPLE_BESIDE_PEERS}"]
    command = [sys.executable, "bench/compare.py", f"--command={COMMAND}", "--json", *options, workload["name"]]
    environment = {"PYTHONPATH": "{bundle}/build/bindings/python", "DLFERRY_PLUGIN_PATH": f"{{bundle}}/{PLUGINS}"}
    family = f"{stage}/{options[0]}"
    return Step(f"{stage}/{workload['name']}", command, "workload", family, environment, modules=("numpy",))


def in_order_of_value(workloads: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The variants come last and take turns by family, so that those which fit in the time are a sample of all."""
    families: dict[str, list[dict[str, Any]]] = {}
    for workload in filter(is_variant, workloads):
        families.setdefault(workload["name"].rpartition("/")[0], []).append(workload)
    named = sorted((workload for workload in workloads if not is_variant(workload)), key=lambda one: one["unsampled"])
    return named + list(filter(None, chain(*zip_longest(*families.values()))))


def all_steps(bundle: Path, rehearsal: bool = False, full: bool = False) -> list[Step]:
    manifest = json.loads((bundle / "bundle.json").read_text())
    ordered = sorted(manifest["tests"], key=lambda test: TEST_ORDER.get(test["name"], 0))
    # Its tensors have no small size.
    tests = [step for test in ordered if not (rehearsal and test["name"] == "huge") for step in test_steps(test)]
    percent = "1" if rehearsal else "100" if full else "30"
    # Streams that share one of the GPU's queues would also share the gates by which tests hold them back.
    for_tests = {"CUDA_DEVICE_MAX_CONNECTIONS": "32", "DLFERRY_TEST_PERCENT": percent}
    tests = [replace(step, environment=step.environment | for_tests) for step in tests]
    tests.insert(0, Step("assumptions/info", [COMMAND, "info"], "program", "info"))
    tests.append(Step("mps/info", [COMMAND, "info"], "program", "mps/info", programs=(MPS_CONTROL,)))

    listing = [str(bundle / COMMAND), "bench", "--list", "--json", "--shrink=16384"]
    environment = os.environ | {"DLFERRY_PLUGIN_PATH": str(bundle / PLUGINS)}
    listed = json.loads(subprocess.run(listing, check=True, stdout=subprocess.PIPE, env=environment).stdout)
    workloads = [one for one in listed["workloads"] if one["name"].startswith(("link/", "gpu/", "plugin/"))]
    # A plugin has rows only if this machine has its loader.
    for name in sorted({one["name"].split("/")[1] for one in workloads if one["name"].startswith("plugin/")}):
        check = [COMMAND, "check-plugin", f"{PLUGINS}/libdlferry-{name}.so"]
        tests.append(Step(f"suite/check-plugin/{name}", check, "program", "suite/check-plugin"))
    timed = [workload_step(workload, rehearsal, full) for workload in in_order_of_value(workloads)]
    steps = [*tests, *sanitizer_steps(tests, rehearsal), *timed]
    return [step for stage in STAGES for step in steps if step.stage == stage.name]
