"""The UCX library that each language's package carries, with a UCX that the user brings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from debian import DIST

GO = """package main
import "dlferry"
func main() {
	if _, err := dlferry.Listen("", 0, "a token for this test", nil); err != nil { panic(err) }
}
"""


@pytest.fixture
def run(tmp_path):
    """Runs a command that finds UCX on the loader's path, but no libsodium and nothing of ours."""
    (tmp_path / "ucx").mkdir()
    for library in Path(sys.prefix).glob("lib/libuc[mpst].so.0"):
        (tmp_path / "ucx" / library.name).symlink_to(library)
    environment = {**os.environ, "LD_LIBRARY_PATH": tmp_path / "ucx", "CGO_ENABLED": "0"}
    return lambda *command, **more: subprocess.run(command, cwd=tmp_path, env=environment | more, check=True)


def test_rust_sends_between_two_processes(run, tmp_path):
    run("cargo", "init", "--name=peers", "--vcs=none")
    run("cargo", "add", "dlferry", "--path", DIST / "rust")
    (tmp_path / "src/main.rs").write_text((DIST / "rust/examples/two_processes.rs").read_text())
    run("cargo", "run", "cpu")


def test_go_listens(run, tmp_path):
    (tmp_path / "main.go").write_text(GO)
    run("go", "mod", "init", "peers")
    run("go", "work", "init", ".", DIST / "go")
    run("go", "run", ".")


def test_julia_listens(run, tmp_path):
    program = 'using DLFerry; DLFerry.listen("a token for this test")'
    run("julia", "--startup-file=no", f"--project={DIST / 'julia'}", "-e", program, JULIA_DEPOT_PATH=f"{tmp_path}:")
