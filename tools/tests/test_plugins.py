"""check-plugin, and the plugins' parts of info and bench. tests/backends/plugin/mock.hpp explains the mock's names."""

import os
import re
import shutil

import pytest
from test_command import SMALL, dlferry, workloads

MOCK, EXAMPLE = os.environ["DLFERRY_MOCK_PLUGIN"], os.environ["DLFERRY_EXAMPLE_PLUGIN"]


def mock(folder, words):
    return shutil.copy(MOCK, folder / f"{words}.so")


def checks(output, verdict):
    return set(re.findall(rf"^  (\S.*?) +{verdict}", output, re.MULTILINE))


def test_the_example_passes_and_is_not_asked_for_slots_that_it_lacks():
    finished = dlferry("check-plugin", EXAMPLE, "--device=1")
    assert finished.returncode == 0, finished.stdout
    assert "the second made-up card" in finished.stdout
    assert {"mapping", "events"} < checks(finished.stdout, "skipped")


def test_every_check_passes_on_some_form_of_the_mock_and_none_misuses_it():
    finished = dlferry("check-plugin", MOCK)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout
    assert checks(finished.stdout, "skipped") < checks(finished.stdout, "ok")


@pytest.mark.parametrize(
    ("words", "check", "complaint"),
    [
        ("no_open", "opening", "the card does not answer"),
        ("pointers-misaligns", "allocation", "not aligned"),
        ("pads_words", "odd offsets and guard bytes", "after writing 1 byte at offset 0"),
        ("overruns_host", "odd offsets and guard bytes", "after reading 7 bytes at offset 3"),
        ("map-maps_start", "mapping", "a mapping of 1 byte at offset 1"),
        ("rows-ignores_pitch", "writing rows", "300 rows"),
        ("copy-copies_start", "copies", "at offset 512"),
        ("copy-streams-never_waits", "stream order", "synchronize"),
        ("copy-streams-events-records_early", "events", "blocking wait"),
        ("copy-streams-events-polls_true", "events", "polling"),
        ("jobs-ignores_flags", "strided jobs", "a flag that no release has"),
        ("jobs-ignores_index", "indexed jobs", "a job of 4-byte elements"),
        ("jobs-streams-always_queues", "order of jobs", "DLF_STREAM_NONE"),
        ("safe-slow-rewrites_words", "threads", "a byte of its own"),
        ("check-accepts_all", "ownership", "DLF_ERROR_INVALID_ARGUMENT"),
        ("adopt-no_native", "adoption", "info.native NULL"),
        ("overcommits", "failure", "DLF_ERROR_OUT_OF_MEMORY"),
    ],
)
def test_a_faulty_plugin_is_caught(tmp_path, words, check, complaint):
    finished = dlferry("check-plugin", mock(tmp_path, f"npu-{words}"))
    assert finished.returncode == 1
    assert re.search(rf"^  {check} +FAILED: .*{complaint}", finished.stdout, re.MULTILINE), finished.stdout


def test_a_missing_device_is_no_pass_and_a_bad_file_fails(tmp_path):
    absent = dlferry("check-plugin", mock(tmp_path, "npu-no_driver"))
    assert absent.returncode == dlferry("check-plugin", EXAMPLE, "--device=2").returncode == 77
    assert "not checked: its driver is not installed" in absent.stdout
    short = dlferry("check-plugin", mock(tmp_path, "npu-short"))
    assert short.returncode == 1
    assert "struct_size" in short.stderr


def test_info_says_where_it_found_no_plugin():
    assert "none is installed with the library" in dlferry("info", DLFERRY_PLUGIN_PATH="").stdout


def test_info_lists_the_devices_and_says_why_a_file_was_skipped(tmp_path):
    for words in ("absent-no_driver", "broken-no_open", "%s-no_write"):
        mock(tmp_path, words)
    mock(tmp_path, "mute-no_write")
    shutil.copy(EXAMPLE, tmp_path)
    finished = dlferry("info", DLFERRY_PLUGIN_PATH=f"{tmp_path}:relative")
    assert finished.returncode == 0
    for line in (
        r"absent +not available: its driver is not installed",
        r"broken:7 +not available: the card does not answer",
        r"example:1 +the second made-up card\n  plugin .*example.so, for ext_dev",
        r"skipped .*/%s-no_write.so: its name is .*",
        r"skipped .*/mute-no_write.so: its table lacks the slot write",
        r"skipped +relative: .* must be absolute",
    ):
        assert re.search(f"^{line}$", finished.stdout, re.MULTILINE), finished.stdout


def test_info_outlives_a_driver_that_ends_the_process(tmp_path):
    for words in ("first-crashes", "second-exits", "third"):
        mock(tmp_path, words)
    finished = dlferry("info", DLFERRY_PLUGIN_PATH=str(tmp_path))
    assert finished.returncode == 0
    rows = [line.split(maxsplit=1) for line in finished.stdout.splitlines()]
    assert ["first", "not available: its driver crashed: Killed"] in rows
    assert ["second", "not available: its driver exited with status 3"] in rows
    assert [name for name, _ in rows].count("dlferry") == 1
    assert {"first:0", "third:7"} <= dict(rows).keys()


def test_the_benchmark_has_rows_for_each_plugin(tmp_path):
    mock(tmp_path, "absent-no_driver")
    mock(tmp_path, "mapped-map")
    mock(tmp_path, "strided-copy-jobs")
    shutil.copy(EXAMPLE, tmp_path)
    rows = workloads(*SMALL, "plugin", DLFERRY_PLUGIN_PATH=str(tmp_path))
    assert len(rows) == 4 * 8 + 3
    for name, row in rows.items():
        assert row["status"] == ("not measured" if "absent" in name else "measured"), row
    assert rows["plugin/example/download-transposed"]["cases"][0]["limit"] == "the plugin's read"
    assert rows["plugin/strided/transposed"]["cases"][0]["limit"] == "the plugin's copy"
