"""The shrunken benchmark proves that each row's code works. Its timings mean nothing, least of all on the stand-in."""

import json
import math
import os
import subprocess

import pytest

SMALL = ["--shrink=16384", "--repeats=1"]


def dlferry(*arguments, **environment):
    command = [os.environ["DLFERRY_COMMAND"], *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=500)


def workloads(*arguments, **environment):
    finished = dlferry("bench", "--json", *arguments, **environment)
    assert finished.returncode == 0, finished.stdout
    return {row["name"]: row for row in json.loads(finished.stdout)["workloads"]}


INFO = dlferry("info").stdout
needs_gpu = pytest.mark.skipif("cuda:0" not in INFO, reason="there is no GPU")
needs_standin = pytest.mark.skipif("Stand-in" not in INFO, reason="only the stand-in driver can play another machine")


@needs_standin
def test_info_shows_how_each_gpu_can_be_partitioned():
    assert dlferry("info", STANDIN_GPUS="2").stdout.count("reserves 8 to 132 SMs, in steps of 8") == 2
    assert "needs MPS" in INFO
    assert "caps a context at 8 to 132 SMs" in dlferry("info", STANDIN_MPS="1").stdout
    assert "green contexts   not available" in dlferry("info", STANDIN_DRIVER_VERSION="12000").stdout


@needs_standin
def test_without_a_gpu_info_says_why_and_its_rows_are_not_measured():
    finished = dlferry("info", STANDIN_INIT_RESULT="100")
    assert finished.returncode == 0
    assert "NO_DEVICE" in finished.stdout
    rows = workloads(*SMALL, "*/small", "gpu/partition", STANDIN_INIT_RESULT="100")
    assert [row["status"] for row in rows.values()] == ["measured", "not measured", "not measured"]
    assert "NO_DEVICE" in rows["link/small"]["reason"]


@needs_standin
def test_a_failed_call_fails_its_row_and_the_command():
    finished = dlferry("bench", "gpu/transpose-uint8", STANDIN_MEMORY_MIB="64")
    assert finished.returncode == 1
    assert "failed: [16384,16384]" in finished.stdout


@pytest.mark.parametrize("group", ["host", pytest.param("link", marks=needs_gpu), pytest.param("gpu", marks=needs_gpu)])
def test_every_workload_runs_and_is_verified(group):
    rows = workloads(*SMALL, group)
    assert rows.keys() == workloads("--list", group).keys()
    for row in rows.values():
        assert row["status"] == "measured", row
        assert all(verdict["met"] is None for verdict in row["verdicts"])
        for case in row["cases"]:
            assert case["route"]
            assert case["ratio"] == pytest.approx(case["limit_seconds"] / case["seconds"])


def test_the_table_shows_the_target_the_route_and_the_worst_case():
    table = dlferry("bench", *SMALL, "host/permutations").stdout
    for text in ("3x pytorch, none below 1x pytorch", "worst of 57", "on the host", "limit: "):
        assert text in table


@pytest.mark.parametrize("group", ["host", pytest.param("link", marks=needs_gpu)])
def test_a_prepared_batch_is_timed_beside_the_unprepared_call(group):
    (row,) = workloads(*SMALL, f"{group}/batch-prepared").values()
    assert row["cases"][0]["limit"] == "the unprepared call"


def test_the_limit_gets_the_threads_that_the_library_uses():
    def threads(**environment):
        return json.loads(dlferry("bench", "--list", "--json", "host/small", **environment).stdout)["threads"]

    assert threads(DLFERRY_NUM_THREADS="1") == 1
    assert f"on {threads()} thread" in INFO


def test_a_target_is_judged_at_full_size():
    row = workloads("host/small")["host/small"]
    (case,) = row["cases"]
    assert row["verdicts"][0]["met"] == (case["seconds"] - case["limit_seconds"] <= 0.2e-6)


def test_odd_shapes_follow_the_seed_and_keep_their_size():
    def cases(seed):
        return workloads("--list", f"--seed={seed}", "host/odd-shapes")["host/odd-shapes"]["cases"]

    assert cases(1) == cases(1) != cases(2)
    assert {len(case["axes"]) for case in cases(1)} == {2, 3, 4, 5, 6}
    for case in cases(1):
        assert case["axes"] != sorted(case["axes"])
        assert math.prod(case["from"]["shape"]) == pytest.approx(50e6, rel=0.05)


def test_the_sweep_runs_from_64_bytes_to_a_gibibyte():
    cases = workloads("--list", "host/sizes/flat")["host/sizes/flat"]["cases"]
    assert [4 * cases[end]["from"]["shape"][0] for end in (0, -1)] == [64, 1 << 30]


def test_a_sample_keeps_cases_of_the_whole_workload_from_its_first_to_its_last():
    for name in "gpu/odd-shapes-uint8", "link/sizes/upload":
        whole, part = (workloads("--list", *more, name)[name] for more in ([], ["--sample=4"]))
        assert part["unsampled"] == len(whole["cases"])
        places = [whole["cases"].index(case) for case in part["cases"]]
        assert places == [step * (len(whole["cases"]) - 1) // 3 for step in range(4)]


def test_growth_is_from_100_mebibytes_to_a_gibibyte():
    for row in workloads("--list", "*/growth").values():
        assert [4 * math.prod(case["from"]["shape"]) for case in row["cases"]] == [100 << 20, 1 << 30]


@needs_standin
def test_the_memory_that_staging_takes_is_counted():
    _, host, device = workloads("--shrink=1024", "--repeats=1", "link/growth/upload")["link/growth/upload"]["verdicts"]
    assert 0 < float(host["found"].split()[0]) <= 192
    assert 0 < float(device["found"].split()[0]) <= 256
    assert "alone" not in host["found"] + device["found"]


@needs_standin
def test_memory_is_not_judged_where_an_earlier_workload_took_it():
    rows = workloads("--shrink=1024", "--repeats=1", "link/upload-transposed", "link/growth/upload")
    _, *memory = rows["link/growth/upload"]["verdicts"]
    assert ["run it alone" in verdict["found"] for verdict in memory] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [([], "subcommand"), (["bench", "host", "%s"], "no workload matches '%s'"), (["bench", "--shrink=0"], "--shrink")],
)
def test_a_bad_command_line_is_refused_before_anything_runs(arguments, complaint):
    finished = dlferry(*arguments)
    assert finished.returncode != 0
    assert complaint in finished.stderr
    assert not finished.stdout
