"""Runs the steps of a proof within their time, and writes down each result as it comes."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from proof_process import MPS_CONTROL, Finished, MpsError, kill_all_that_run, private_mps, run_limited
from proof_record import FAILED, NOT_RUN, PASSED, SKIPPED, TIMED_OUT, UNFINISHED
from proof_steps import Stage, Step

# The "status", the "seconds", a "detail" that explains the status, and for a workload compare.py's "report".
type Result = dict[str, Any]

# A step that would get less than this is not started.
LEAST_SECONDS = 3
# The log has the whole output of a failure, and the record this much of its end.
DETAIL_CHARACTERS = 1500
# The exit status of each kind of step when it had nothing to run here.
SKIP_STATUSES = {"catch2": 4, "program": 77}


def workload_result(finished: Finished) -> Result:
    report = json.loads(finished.answer)
    (row,) = report["workloads"]
    if row["status"] != "measured":
        return {"status": FAILED if row["status"] == "failed" else SKIPPED, "detail": row["reason"]}
    outcomes = {True: ": met", False: ": MISSED", None: ""}
    notes = [f"{verdict['target']} ({verdict['found']}){outcomes[verdict['met']]}" for verdict in row["verdicts"]]
    notes += [f"{peer} failed: {reason}" for peer, reason in row["broken"].items()]
    return {"status": PASSED if finished.status == 0 else FAILED, "detail": ", ".join(notes), "report": report}


def result_of(step: Step, finished: Finished) -> Result:
    ending = finished.output[-DETAIL_CHARACTERS:].strip()
    # A workload's figures count even if its process then fails to end.
    if step.kind == "workload" and finished.answer.endswith("}\n"):
        return workload_result(finished)
    if finished.status is None:
        return {"status": TIMED_OUT, "detail": ending}
    if finished.status == SKIP_STATUSES.get(step.kind):
        return {"status": SKIPPED, "detail": " ".join(re.findall(r"explicitly with message:\s+(.*)", finished.output))}
    if finished.status != 0 or step.kind == "workload":
        return {"status": FAILED, "detail": f"{ending}\nThe exit status was {finished.status}."}
    if step.kind == "pytest":
        totals = ending.splitlines()[-1].strip("= ")
        reasons = sorted(set(re.findall(r"^SKIPPED \[\d+\] \S+ (.*)", finished.output, re.MULTILINE)))
        return {"status": PASSED if "passed" in totals else SKIPPED, "detail": "; ".join([totals, *reasons])}
    return {"status": PASSED}


@dataclass
class Proof:
    bundle: Path
    environment: Mapping[str, str]
    log: TextIO
    # Is given all results whenever one has changed.
    on_change: Callable[[dict[str, Result]], None]
    # Multiplies every time limit.
    patience: float = 1
    results: dict[str, Result] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self.environment.get("PATH")) is not None

    def note(self, name: str, result: Result, output: str = "") -> None:
        with self.lock:
            self.results[name] = result
            self.on_change(self.results)
            if result["status"] == UNFINISHED:
                return
            line = f"{result['status']:9} {result.get('seconds', 0):5.1f} s  {name}"
            print(f"== {line}\n{output or result.get('detail', '')}", file=self.log, flush=True)
            if "report" in result:
                print(f"{line}: {result['detail']}", flush=True)
            elif result["status"] in (FAILED, TIMED_OUT):
                print(line, flush=True)

    def run_step(self, step: Step, environment: Mapping[str, str], seconds: float, deadline: float) -> None:
        missing = [program for program in step.programs if not self.has(program)]
        missing += [module for module in step.modules if not importlib.util.find_spec(module)]
        if missing:
            return self.note(step.name, {"status": SKIPPED, "detail": f"it needs {', '.join(missing)}"})
        start = time.monotonic()
        if deadline - start < LEAST_SECONDS * self.patience:
            return None
        self.note(step.name, {"status": UNFINISHED})
        own = {name: value.replace("{bundle}", str(self.bundle)) for name, value in step.environment.items()}
        limit = min(seconds, deadline - start)
        finished = run_limited(step.command, {**environment, **own}, self.bundle, limit, step.kind == "workload")
        result = result_of(step, finished)
        result["seconds"] = round(time.monotonic() - start, 1)
        if result["status"] == TIMED_OUT and limit < seconds:
            result |= {"status": NOT_RUN, "detail": "its stage's time ended while it ran"}
        # A record is published, so it does not say where the bundle lay.
        if "detail" in result:
            result["detail"] = result["detail"].replace(f"{self.bundle}/", "")
        shown = shlex.join([*(f"{name}={value}" for name, value in own.items()), *step.command])
        return self.note(step.name, result, f"{shown}\n{finished.output}")

    def run_stage(self, stage: Stage, steps: list[Step], deadline: float) -> None:
        # Each process takes half a gibibyte of the GPU, and compute-sanitizer serves at most ten at once.
        workers = min(6, max(1, len(os.sched_getaffinity(0)) // 2)) if stage.shares else 1
        under_mps = stage.name == "mps" and self.has(MPS_CONTROL)
        seconds = stage.step_seconds * self.patience
        try:
            with (
                private_mps(self.environment) if under_mps else nullcontext(self.environment) as environment,
                ThreadPoolExecutor(workers) as pool,
            ):
                try:
                    list(pool.map(lambda step: self.run_step(step, environment, seconds, deadline), steps))
                finally:
                    # After Ctrl-C, which the steps do not get, since each has a session of its own.
                    pool.shutdown(wait=False, cancel_futures=True)
                    kill_all_that_run()
        except MpsError as error:
            self.note("mps/daemon", {"status": FAILED, "detail": str(error)})
        else:
            if under_mps:
                self.note("mps/daemon", {"status": PASSED})

    def run(self, stages: Sequence[Stage], steps: list[Step]) -> None:
        """A stage must end early enough to leave the later ones of its part their time."""
        self.results = {step.name: {"status": NOT_RUN} for step in steps}
        self.on_change(self.results)
        chosen = [stage for stage in stages if any(step.stage == stage.name for step in steps)]
        for part in sorted({stage.part for stage in chosen}):
            end = time.monotonic() + self.patience * sum(stage.seconds for stage in stages if stage.part == part)
            waiting = [stage for stage in chosen if stage.part == part]
            while waiting:
                stage = waiting.pop(0)
                own = [step for step in steps if step.stage == stage.name]
                print(f"== {stage.name}: {len(own)} steps", flush=True)
                self.run_stage(stage, own, end - self.patience * sum(later.seconds for later in waiting))
