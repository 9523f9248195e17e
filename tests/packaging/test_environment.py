"""What each command of ./dev asks the package manager for. A script that only takes notes stands in for micromamba."""

import os

import pytest
from outside import ROOT

MICROMAMBA = """#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/conda-meta" "$2/etc/OpenCL/vendors" && touch "$2/etc/OpenCL/vendors/pocl.icd" && cat "$4"
"""


@pytest.fixture
def fetched_by(outside, tmp_path):
    (tmp_path / "micromamba").write_text(MICROMAMBA)
    (tmp_path / "micromamba").chmod(0o755)

    def fetch(command):
        script = f"set -eu; source scripts/environment.sh; enter_environment {command} 2>&1"
        output = outside.run("bash", "-c", script, cwd=ROOT, XDG_CACHE_HOME=tmp_path, PATH=f"{tmp_path}:{os.defpath}")
        return {line.split()[1].partition("=")[0] for line in output.splitlines() if line.startswith("  - ")}

    return fetch


@pytest.mark.parametrize("command", ["demo", "install"])
def test_a_first_build_fetches_no_peer_linter_or_runtime(fetched_by, command):
    fetched = fetched_by(command)
    assert {"gxx", "cuda-nvcc", "nanobind"} <= fetched
    assert not {"pytorch-cpu", "jax", "catch2", "clang-tools", "ruff", "mesa-lavapipe", "pocl-cpu", "rust"} & fetched


def test_later_commands_add_what_they_need_and_earlier_ones_then_fetch_nothing(fetched_by):
    fetched_by("demo")
    for_tests = fetched_by("test")
    assert {"pytorch-cpu", "mesa-lavapipe", "rust"} <= for_tests
    assert "clang-tools" not in for_tests
    assert "clang-tools" in fetched_by("check")
    assert fetched_by("demo") == fetched_by("test") == fetched_by("check") == set()
