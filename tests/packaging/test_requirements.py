"""What a user is told on a machine that lacks something."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def without_nvcc(outside):
    """The variables of a machine that has every program but nvcc."""
    folders = []
    for folder in map(Path, os.get_exec_path()):
        if (folder / "nvcc").exists():
            links = outside.folder / f"path{len(folders)}"
            links.mkdir()
            for program in folder.iterdir():
                if program.name != "nvcc":
                    (links / program.name).symlink_to(program)
            folder = links
        folders.append(str(folder))
    # conda's pkg-config is a script that does not work through a link.
    return {"PATH": os.pathsep.join(folders), "PKG_CONFIG": shutil.which("pkg-config")}


def test_pip_names_all_that_is_missing_and_makes_no_wheel(outside, archive, without_nvcc, tmp_path):
    (tmp_path / "dlpack").mkdir()
    (tmp_path / "dlpack/dlpack.h").write_text("#define DLPACK_MAJOR_VERSION 1\n#define DLPACK_MINOR_VERSION 2\n")
    (tmp_path / "libhwy.pc").write_text("Name: libhwy\nDescription: Too old\nVersion: 1.0.3\n")
    build = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", archive]
    finished = outside.attempt(*build, cwd=tmp_path, CPATH=tmp_path, PKG_CONFIG_PATH=tmp_path, **without_nvcc)
    assert finished.returncode != 0
    for words in "DLPack 1.3 or later", "Highway 1.4 or later", "nvcc, of", "-Csetup-args=-Dcuda=disabled":
        assert words in finished.stdout + finished.stderr


@pytest.mark.parametrize(("cuda", "warned"), [("auto", True), ("disabled", False)])
def test_meson_warns_of_a_host_only_build_unless_it_was_asked_for(
    outside, archive, without_nvcc, cuda, warned, tmp_path
):
    options = ["-Dtests=disabled", "-Dpython=disabled", "-Dtools=disabled"]
    output = outside.run("meson", "setup", tmp_path, archive, f"-Dcuda={cuda}", *options, **without_nvcc)
    assert ("cannot use CUDA" in output) == warned


def program(file, script):
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return file


@pytest.mark.parametrize("version", ["12.6", "14.0"])
def test_an_nvcc_of_another_version_is_named_whatever_toolkit_lies_beside_it(outside, archive, version, tmp_path):
    nvcc = program(tmp_path / "nvcc", f"echo 'Cuda compilation tools, release {version}, V{version}.1'")
    finished = outside.attempt("meson", "setup", tmp_path / "build", archive, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert finished.returncode != 0
    assert f"from 12.8 to 13.x. {nvcc} is version {version}." in finished.stdout


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('"$python" "$@" | sed \'s/"version": "3[.0-9]*"/"version": "3.10"/\'', "Python 3.11 or later, and"),
        ('[ "$2" != "import nanobind" ] && exec "$python" "$@"', "needs nanobind"),
    ],
)
def test_a_python_that_will_not_do_is_named(outside, archive, script, words, tmp_path):
    python = program(tmp_path / "python3", f"python={shlex.quote(sys.executable)}\n{script}")
    (tmp_path / "python.ini").write_text(f"[binaries]\npython = '{python}'\n")
    options = ["--native-file", tmp_path / "python.ini", "-Dauto_features=disabled", "-Dpython=enabled"]
    finished = outside.attempt("meson", "setup", tmp_path / "build", archive, *options)
    assert finished.returncode != 0
    assert words in finished.stdout
