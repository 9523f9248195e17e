"""The bundle's script from its start to its end, on the stand-in driver."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from proof_steps import STAGES, all_steps


@pytest.fixture
def prove(bundle, environment, tmp_path):
    def run(*arguments):
        command = [sys.executable, bundle / "run", "prove", "--out", tmp_path / "out", *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=800)

    return run


def test_a_rehearsal_passes_every_stage_and_writes_no_record(prove, environment, tmp_path):
    finished = prove("--rehearse")
    (log,) = (tmp_path / "out").iterdir()
    print(log.read_text())
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert log.suffix == ".log"
    outcomes = re.findall(r"^== (\w+) +[\d.]+ s  (\w+)/", log.read_text(), re.MULTILINE)
    # No real library runs on the stand-in.
    expected = {("skipped" if stage.name == "libraries" else "passed", stage.name) for stage in STAGES}
    assert outcomes.count(("passed", "mps")) > 1
    assert set(outcomes) - {("skipped", "suite")} == expected
    assert Path(environment["MPS_REQUESTS"]).read_text().splitlines() == ["-d", "quit -t 3"]


def test_the_stand_in_is_no_gpu_to_prove(prove, tmp_path):
    finished = prove()
    assert finished.returncode == 1
    assert "Found no real GPU" in finished.stderr
    assert not (tmp_path / "out").exists()


def test_steps_are_chosen_by_stage_part_workload_and_pattern(prove):
    def listed(*arguments):
        return prove("--list", *arguments).stdout.splitlines()

    assert listed("--part=1") + listed("--part=2") == listed()
    assert len(listed("first")) == 12
    assert listed("gpu/partition", "link/upload") == ["first/link/upload", "rest/gpu/partition"]
    assert listed("libraries/*/*captured_in_a_graph") == [
        f"libraries/{library}/test_a_copy_is_captured_in_a_graph" for library in ("cupy", "pytorch")
    ]
    assert "no step matches 'link/sideways'" in prove("link/sideways").stderr


def test_each_part_ends_within_nine_minutes():
    for part in 1, 2:
        assert sum(stage.seconds for stage in STAGES if stage.part == part) <= 9 * 60 - 30
    assert {stage.part for stage in STAGES} == {1, 2}


def test_the_manual_gives_each_stage_its_part_and_its_seconds():
    page = (Path(__file__).parents[2] / "docs/proof.md").read_text()
    rows = re.findall(r"^\| (\d) \| `(\w+)` \| (\d+) \|", page, re.MULTILINE)
    assert rows == [(str(stage.part), stage.name, str(stage.seconds)) for stage in STAGES]


def test_each_step_has_its_own_name_and_selects_its_own_test_case(bundle):
    """A rehearsal runs only some of the cases, and Catch2 reads commas and brackets in a name as syntax."""
    steps = all_steps(bundle)
    assert len({step.name for step in steps}) == len(steps)
    assert {step.stage for step in steps if step.kind == "catch2"} == {"assumptions", "suite", "mps", "sanitizer"}
    for step in steps:
        if step.kind == "catch2" and step.stage != "sanitizer":
            command = [*step.command, "--list-tests", "--verbosity=quiet"]
            (case,) = subprocess.run(command, cwd=bundle, capture_output=True, text=True).stdout.splitlines()
            assert step.name.endswith("/" + case)


def test_the_bundle_needs_no_library_but_its_own_and_glibcs(bundle):
    for binary in [*bundle.glob("lib/*.so*"), *bundle.glob("build/**/*.so"), bundle / "build/tests/contract"]:
        needed = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x|$)", needed, re.MULTILINE):
            # Like a driver, a plugin's loader is the machine's own.
            if binary.parent.name == "plugins" and name in ("libOpenCL.so.1", "libvulkan.so.1"):
                continue
            assert Path(path).resolve().is_relative_to(bundle) or re.match(r"lib(c|m|dl|rt|pthread)\.so", name), binary
