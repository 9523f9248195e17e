"""Records here are synthetic, and stay in temporary folders."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from proof_record import load, save

ROOT = Path(__file__).parents[2]
# It plays a GPU's machine by a bundle whose script takes the stand-in for one, and keeps the rehearsal's sizes.
AS_IF_ON_A_GPU = """
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
script = runpy.run_path(sys.path[0] + "/run")["main"].__globals__
describe, steps = script["describe_machine"], script["all_steps"]
script["describe_machine"] = lambda _: describe(True) | {"gpu": "Synthetic | GPU", "driver": "1.2"}
script["all_steps"] = lambda bundle, *_: steps(bundle, rehearsal=True)
sys.exit(script["main"]())
"""


def gpu_records(*arguments):
    command = [sys.executable, ROOT / "scripts/gpu_records.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout/bench/hardware").mkdir(parents=True)
    (tmp_path / "checkout/docs").mkdir()
    shutil.copy(ROOT / "docs/performance.md", tmp_path / "checkout/docs")
    return tmp_path / "checkout"


@pytest.fixture
def keep(checkout, tmp_path):
    def run(*records):
        paths = [tmp_path / f"{number}.json" for number in range(len(records))]
        for record, path in zip(records, paths, strict=True):
            save(record, path)
        assert gpu_records("--root", checkout, *paths).stderr == ""
        return {path.name: load(path) for path in (checkout / "bench/hardware").iterdir()}

    return run


def record_of(steps, started="2001-02-03T04:05:06+00:00", **more):
    about = {"gpu": "Synthetic 1", "driver": "1.2", "cuda": "3.4", "processor": "none", "cores": 5, "commit": "abc"}
    return about | more | {"started": started, "steps": {name: {"status": status} for name, status in steps.items()}}


def test_the_manual_says_what_the_records_say():
    assert gpu_records("--check").stderr == ""


def test_with_no_record_the_manual_says_so(keep, checkout):
    assert keep() == {}
    assert "There is no record yet" in (checkout / "docs/performance.md").read_text()


def test_two_runs_leave_one_record_from_which_the_tables_are_made(bundle, environment, checkout, tmp_path):
    out, page = tmp_path / "out", checkout / "docs/performance.md"
    for steps in ["assumptions/info"], ["gpu/permutations-uint8"]:
        command = [sys.executable, "-c", AS_IF_ON_A_GPU, bundle, "prove", "--out", out, *steps]
        subprocess.run(command, env=environment, check=True)
    (path,) = out.glob("*.json")
    record = load(path)
    assert record["commit"] == json.loads((bundle / "bundle.json").read_text())["commit"]
    assert list(record["steps"]) == ["assumptions/info", "rest/gpu/permutations-uint8"]
    assert str(bundle) not in path.read_text()

    # Figures whose ratios are known take the place of the stand-in's.
    step = record["steps"]["rest/gpu/permutations-uint8"]
    step["detail"] = "0.9 of the limit (0.75): MISSED"
    for case, ours in zip(step["report"]["workloads"][0]["cases"], [0.001, 0.003], strict=True):
        case |= {"of_limit": 0.75, "seconds": {"dlferry": ours, "pytorch": 6 * ours, "pytorch, other way": 4 * ours}}
    record["steps"]["suite/cuda/a <case>"] = {"status": "timed out"}
    save(record, checkout / "bench/hardware/synthetic-gpu.json")
    assert "is stale" in gpu_records("--root", checkout, "--check").stderr
    assert gpu_records("--root", checkout).returncode == 0
    assert gpu_records("--root", checkout, "--check").returncode == 0

    assert "no record yet" not in page.read_text()
    for line in [
        r"### Synthetic \| GPU",
        "| Stage | Passed | Timed out |",
        "| suite | 0 | 1 |",
        r"- Timed out: suite/cuda/a \<case\>",
        "| `gpu/permutations-uint8`, 2 of 57 cases | 2 | 0.75 | 6.00 | 4.00 | 0.9 of the limit (0.75): **missed** |",
    ]:
        assert line in page.read_text().splitlines()


def test_the_parts_of_one_commit_add_up_and_a_later_result_stands(keep):
    one = record_of({"suite/a": "failed", "suite/b": "passed", "suite/c": "not run"})
    two = record_of({"suite/a": "passed", "suite/b": "not run", "rest/d": "not run"}, started="2002")
    steps = keep(two, one)["synthetic-1.json"]["steps"]
    assert {name: step["status"] for name, step in steps.items()} == {
        "suite/a": "passed",
        "suite/b": "passed",
        "suite/c": "not run",
        "rest/d": "not run",
    }


def test_the_latest_commit_of_each_kind_of_gpu_is_kept(keep):
    old, new = record_of({"suite/a": "passed"}), record_of({"suite/b": "passed"}, started="2002", commit="def")
    other = record_of({"suite/c": "passed"}, gpu="Synthetic/../2")
    assert keep(new, old, other) == {"synthetic-1.json": new, "synthetic-2.json": other}


@pytest.mark.parametrize("text", ["", "[]", '{"workloads": []}', json.dumps(record_of({"suite/a": "not run"}))])
def test_a_file_that_records_nothing_is_refused_and_nothing_is_kept(text, checkout, tmp_path):
    save(record_of({"suite/a": "passed"}), tmp_path / "good.json")
    (tmp_path / "bad.json").write_text(text)
    (complaint,) = gpu_records("--root", checkout, tmp_path / "good.json", tmp_path / "bad.json").stderr.splitlines()
    assert "bad.json" in complaint
    assert not list((checkout / "bench/hardware").iterdir())
