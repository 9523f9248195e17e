"""What the proof does when steps fail, crash and hang."""

import io
import os
import select
import sys
from pathlib import Path

import proof_run
import pytest
from proof_process import MOST_BYTES, run_limited
from proof_run import Proof
from proof_steps import Stage, Step

AMPLE = 600


def shell(name, script, kind="program", **more):
    return Step(name, ["sh", "-c", script], kind, name, **more)


def statuses(results):
    return {name: result["status"] for name, result in results.items()}


@pytest.fixture
def history():
    return []


@pytest.fixture
def proof(tmp_path, environment, history):
    return Proof(tmp_path, environment, io.StringIO(), lambda results: history.append(statuses(results)))


def test_no_failure_stops_a_later_step(proof):
    steps = [
        shell("hanging/step", "exec sleep 600"),
        shell("other/fails", "echo the reason; exit 1"),
        shell("other/crashes", "kill -KILL $$"),
        Step("other/is no program", ["./absent"], "program", ""),
        shell("other/prints no figures", "true", "workload"),
        shell("other/skips", "exit 77"),
        shell("other/lacks a module", "exit 1", modules=("no_such_module",)),
        shell("other/passes", "true"),
    ]
    proof.run([Stage("hanging", 1, AMPLE, 0, False), Stage("other", 1, AMPLE, AMPLE, True)], steps)
    assert list(statuses(proof.results).values()) == ["timed out", *["failed"] * 4, "skipped", "skipped", "passed"]
    assert "the reason" in proof.results["other/fails"]["detail"]
    assert "the reason" in proof.log.getvalue()


def test_results_are_written_as_they_come(proof, history):
    proof.run([Stage("only", 1, AMPLE, AMPLE, False)], [shell("only/one", "true"), shell("only/two", "false")])
    assert [list(results.values()) for results in history] == [
        ["not run", "not run"],
        ["unfinished", "not run"],
        ["passed", "not run"],
        ["passed", "unfinished"],
        ["passed", "failed"],
    ]


def test_a_stage_gets_the_time_that_earlier_ones_left_but_none_of_a_later_ones(proof, monkeypatch):
    now, limits = [0], []

    def take_time(command, environment, folder, seconds, wants_answer):
        limits.append(seconds)
        wanted = int(command[-1])
        now[0] += min(wanted, seconds)
        return proof_run.Finished(0 if wanted <= seconds else None, "")

    monkeypatch.setattr(proof_run.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(proof_run, "run_limited", take_time)
    wishes = {"a/quick": 4, "b/hangs": 999, "b/is cut short": 999, "b/is too late": 1, "c/last": 1, "d/next part": 1}
    stages = [Stage(name, 2 if name == "d" else 1, 10, 12, False) for name in "abcd"]
    proof.run(stages, [shell(name, str(seconds)) for name, seconds in wishes.items()])
    assert limits == [10, 12, 4, 10, 10]
    assert list(statuses(proof.results).values()) == ["passed", "timed out", "not run", "not run", "passed", "passed"]


def test_a_steps_children_end_with_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert run_limited(["sh", "-c", "exec >pipe; sleep 600 &"], os.environ, tmp_path, AMPLE).status == 0
    # The pipe ends when its last writer has.
    assert select.select([reader], [], [], 60)[0]
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_a_flood_of_output_keeps_both_its_ends(tmp_path):
    command = [sys.executable, "-c", "print('first', 'x' * 10**7, 'last')"]
    output = run_limited(command, os.environ, tmp_path, AMPLE).output
    assert len(output) < MOST_BYTES + 100
    assert (output.split()[0], output.split()[-1]) == ("first", "last")


def test_only_the_steps_under_mps_find_its_daemon_which_ends_although_they_fail(proof, environment):
    environment["CUDA_VISIBLE_DEVICES"] = "3"
    steps = [
        shell("mps/client", '[ -d "$CUDA_MPS_PIPE_DIRECTORY" ] && [ -z "$CUDA_VISIBLE_DEVICES" ]'),
        shell("mps/fails", "false"),
        shell("later/step", '[ -z "$CUDA_MPS_PIPE_DIRECTORY" ] && [ "$CUDA_VISIBLE_DEVICES" = 3 ]'),
    ]
    proof.run([Stage(name, 1, AMPLE, AMPLE, False) for name in ("mps", "later")], steps)
    assert statuses(proof.results) == {
        "mps/client": "passed",
        "mps/fails": "failed",
        "mps/daemon": "passed",
        "later/step": "passed",
    }
    assert Path(environment["MPS_REQUESTS"]).read_text().splitlines() == ["-d", "quit -t 3"]


def test_a_daemon_that_does_not_start_costs_only_its_stage(proof, environment):
    environment["MPS_REQUESTS"] += "/no folder/file"
    stages = [Stage(name, 1, AMPLE, AMPLE, False) for name in ("mps", "later")]
    proof.run(stages, [shell("mps/client", "true"), shell("later/step", "true")])
    assert statuses(proof.results) == {"mps/client": "not run", "later/step": "passed", "mps/daemon": "failed"}
