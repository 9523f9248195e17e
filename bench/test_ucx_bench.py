import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def test_each_target_gets_both_of_its_speeds_on_each_transport_in_a_network_of_its_own(tmp_path):
    pytest.importorskip("dlferry.ucx", exc_type=ImportError)
    # It starts the real one only outside this process's network namespace.
    ours = Path("/proc/self/ns/net").readlink()
    guard = tmp_path / "ucx_perftest"
    real = shlex.quote(shutil.which(guard.name))
    guard.write_text(f'#!/bin/sh\n[ "$(readlink /proc/self/ns/net)" != "{ours}" ] && exec {real} "$@"\n')
    guard.chmod(0o755)
    program = Path(__file__).with_name("ucx_bench.py")
    command = [sys.executable, program, "--edge=64", "--count=2", "--pieces=50", "--rounds=1", "--json"]
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    if os.geteuid() != 0 and "Cannot make a network namespace" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout.splitlines()[-1])
    assert [(row["tensor"], row["peer"]) for row in rows] == 2 * [
        ("dense", "ucx_perftest"),
        ("transposed", "gloo"),
        ("scattered", "one tensor"),
        ("scattered", "gather and gloo"),
        ("tall", "transposed first"),
    ]
    assert all(row["ours"] > 0 and row["theirs"] > 0 for row in rows)
