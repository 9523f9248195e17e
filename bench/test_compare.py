import json
import os
import subprocess
import sys
from pathlib import Path

import dlferry
import numpy as np
import pytest
import table
from peers import NumPy, PyTorch
from race import LeftOut, WrongResultError, dlferry_way, race, time_case
from scene import Scene, Stage
from verdicts import judge

HERE = Path(__file__).parent
COMMAND = os.environ["DLFERRY_COMMAND"]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=250).stdout


def listed(*names):
    return json.loads(output_of(COMMAND, "bench", "--list", "--json", "--shrink=16384", *names))["workloads"]


def scene_of(workload):
    return Scene(Stage(workload), workload["cases"][0])


@pytest.fixture(scope="module")
def report():
    script = [sys.executable, HERE / "compare.py", "--command", COMMAND, "--shrink=16384", "--repeats=1", "--sample=4"]
    return json.loads(output_of(*script, "--json", "host"))


def test_every_host_workload_runs_beside_the_peers_and_has_a_figure_for_each_target(report):
    for workload, row in zip(listed("host"), report["workloads"], strict=True):
        assert (row["name"], row["status"]) == (workload["name"], "measured")
        wanted = {"dlferry", "numpy", "pytorch"} if workload["peers"] else {"dlferry"}
        assert all(wanted <= {*case["seconds"], *report["missing"]} for case in row["cases"])
        assert len(row["verdicts"]) >= bool(workload["target"]) + bool(workload["floor"])
        assert all(verdict["found"] and verdict["met"] is None for verdict in row["verdicts"])


def test_each_peer_runs_the_workloads_that_it_can_do(report):
    ways = {row["name"]: row["cases"][0]["seconds"].keys() for row in report["workloads"]}
    assert {"onednn", "opencv"} <= {*ways["host/cache/images"], *report["missing"]}
    assert not {"onednn", "opencv"} & ways["host/layout/reversed"]
    assert "numpy, unchecked" in ways["host/gather/columns"]
    assert report["folders"]["host/cache"]["target"] == "1.5x best as the median of 16"


def test_the_chart_names_the_workloads_and_the_sweeps(report, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "run.json").write_text(json.dumps(report))
    output_of(sys.executable, HERE / "chart.py", tmp_path / "run.json", tmp_path / "run.svg")
    picture = (tmp_path / "run.svg").read_text()
    assert all(f">{label}<" in picture for label in ("transpose-uint8", "mirrored", "converting", "1 KiB"))
    assert "with sizes divided by 16384" in picture


def test_the_chart_refuses_the_commands_json(tmp_path):
    (tmp_path / "run.json").write_text(output_of(COMMAND, "bench", "--json", "--shrink=16384", "host/small"))
    script = [sys.executable, HERE / "chart.py", tmp_path / "run.json", tmp_path / "run.svg"]
    assert "must come from compare.py" in subprocess.run(script, capture_output=True, text=True, timeout=250).stderr


def test_a_call_from_c_is_not_held_against_calls_from_python():
    (workload,) = listed("host/small")
    case = {"seconds": {"dlferry": 1, "pytorch": 7}, "of_limit": 0.5}
    row = {"status": "measured", "broken": {}, "cases": [case], "verdicts": []}
    (line,) = table.lines(workload, row, ["pytorch", "best", "limit"], verbose=False)
    assert [word for word in line.split() if word.endswith("x")] == ["0.50x"]


def test_pytorch_does_the_gpu_workloads_right_with_host_tensors_in_their_place():
    pytest.importorskip("torch")
    for workload in listed("link", "gpu/quantise"):
        if workload["peers"]:
            scene = scene_of(workload | {"from": "cpu", "to": "cpu"})
            left_out = LeftOut()
            assert "pytorch" in time_case(scene, [PyTorch(threads=1)], left_out, repeats=1)[0]
            assert left_out == LeftOut()


def test_a_wrong_result_of_ours_fails_the_workload_and_a_peers_only_leaves_that_peer_out():
    scene = scene_of(*listed("host/images-normalised"))
    right, _ = dlferry_way(scene.job(NumPy()), NumPy(), scene)
    with pytest.raises(WrongResultError, match="dlferry"):
        race(scene, {"right": right, "dlferry": lambda: None}, LeftOut(), 1)

    left_out = LeftOut()
    timings = race(scene, {"idle": lambda: None, "raising": lambda: 1 / 0, "dlferry": right}, left_out, 1)
    assert timings.keys() == {"dlferry"}
    assert {name: reason.split(":")[0] for name, reason in left_out.broken.items()} == {
        "idle": "WrongResultError",
        "raising": "ZeroDivisionError",
    }


def test_a_scene_on_the_gpu_tells_the_right_result_from_a_wiped_destination():
    """No peer runs on the stand-in, so NumPy does the work on copies."""
    if "cuda:0" not in output_of(COMMAND, "info"):
        pytest.skip("there is no GPU")
    for workload in listed("link", "gpu"):
        if workload["first"]:
            scene = scene_of(workload)
            src, dst = (dlferry.to(tensor, "cpu", copy=True) for tensor in (scene.src, scene.dst))
            values = np.from_dlpack(src).view(workload["dtype"]).transpose(scene.case["axes"])
            np.from_dlpack(dst).view(workload["to_dtype"])[...] = values
            scene.wipe()
            assert not scene.is_right(None)
            dlferry.copy(scene.dst, dst)
            assert scene.is_right(None)


def test_targets_take_the_median_and_floors_the_worst_case():
    workload = {"family": "odd", "target": {"of": "best", "ratio": 2}, "floor": {"of": "pytorch", "ratio": 1}}
    cases = [{"seconds": {"dlferry": 1, "pytorch": time, "cupy": 3}} for time in (0.5, 2.5, 9)]
    assert [table.describe(verdict) for verdict in judge(workload, cases, shrunk=False)] == [
        "2x best (2.50x of cupy and pytorch): met",
        "none below 1x pytorch (0.50x, 1 below): MISSED",
    ]
    assert [verdict["met"] for verdict in judge(workload, cases, shrunk=True)] == [None, None]


@pytest.mark.parametrize(
    ("ours", "theirs", "cliffs", "flagged"),
    [
        ([1, 2, 9], [1, 2, 9], "none", ["worst", "worst", "worst"]),
        ([1, 2, 9], [3, 6, 12], "4 KiB", ["CLIFF worst"]),
        ([4, 2, 4], [3, 6, 12], "2 KiB", ["BELOW", "CLIFF"]),
    ],
)
def test_a_sweep_flags_slow_sizes_and_the_cliffs_that_the_peer_does_not_share(ours, theirs, cliffs, flagged):
    (workload,) = listed("host/sizes/flat")
    cases = [
        {"bytes": 1024 << step, "route": "", "seconds": {"dlferry": ours[step], "pytorch": theirs[step]}}
        for step in range(3)
    ]
    row = {"status": "measured", "broken": {}, "cases": cases, "verdicts": judge(workload, cases, shrunk=False)}
    assert row["verdicts"][1] == {"target": "no cliff", "found": cliffs, "met": cliffs == "none"}
    _, *lines = table.lines(workload, row, [], verbose=False)
    assert [line.split("  ")[-1].removesuffix(" []") for line in lines] == flagged
