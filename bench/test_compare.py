import json
import os
import subprocess
import sys
from pathlib import Path

import compare
import pytest
from peers import NumPy, Peer, PyTorch
from scene import Scene

COMMAND = os.environ["DLFERRY_COMMAND"]


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=250).stdout


def listed(*names):
    return json.loads(output_of(COMMAND, "bench", "--list", "--json", "--shrink=16384", *names))["workloads"]


def test_host_workloads_run_beside_the_peers_and_the_rest_say_why_not():
    script = [sys.executable, Path(compare.__file__), "--command", COMMAND, "--shrink=16384", "--repeats=1"]
    report = json.loads(output_of(*script, "--json", "host", "gpu/partition"))
    *host, partition = report["workloads"]
    assert [row["name"] for row in host] == [workload["name"] for workload in listed("host")]
    for row in host:
        assert all({"dlferry", "numpy", "pytorch"} <= {*case, *report["missing"]} for case in row["seconds"])
    assert partition["status"] == "not measured"


def test_pytorch_does_the_gpu_workloads_right_with_host_tensors_in_their_place():
    pytest.importorskip("torch")
    for workload in listed("link", "gpu/quantise"):
        scene = Scene(workload | {"from": "cpu", "to": "cpu"}, workload["cases"][0])
        assert "pytorch" in compare.time_case(scene, [PyTorch(threads=1)], {}, repeats=1)


def test_a_wrong_result_is_caught():
    (workload,) = listed("host/images-normalised")
    scene = Scene(workload, workload["cases"][0])
    job = scene.job(NumPy().adopt)
    right = compare.dlferry_way(job, scene)
    assert compare.race(scene, {"right": (right, Peer())}, 1).keys() == {"right"}
    with pytest.raises(compare.WrongResultError, match="idle"):
        compare.race(scene, {"right": (right, Peer()), "idle": (lambda: None, Peer())}, 1)


def test_targets_take_the_median_and_floors_the_worst_case():
    workload = {"name": "w", "target": {"of": "best", "ratio": 2}, "floor": {"of": "pytorch", "ratio": 1}}
    cases = [{"dlferry": 1, "pytorch": time, "cupy": 3} for time in (0.5, 2.5, 9)]
    verdicts = compare.judge(workload, cases, shrunk=False)
    assert [compare.describe(verdict) for verdict in verdicts] == [
        "2x best: met",
        "none below 1x pytorch (worst 0.50x): MISSED",
    ]
    assert [verdict["met"] for verdict in compare.judge(workload, cases, shrunk=True)] == [None, None]
