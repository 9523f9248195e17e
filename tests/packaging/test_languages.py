"""The bindings that open the installed library at run time."""

import os
import shutil
from pathlib import Path

import pytest
from outside import TRANSPOSED


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


@needs("cargo")
def test_cargo_adds_the_crate_from_a_git_url(outside, repository, installed, tmp_path):
    # The user's settings and downloads serve, but their home would keep a clone of each run's repository for ever.
    home, own = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")), tmp_path / "home"
    (home / "registry").mkdir(parents=True, exist_ok=True)
    own.mkdir()
    for entry in home.iterdir():
        if entry.name != "git":
            (own / entry.name).symlink_to(entry)
    options = {"cwd": outside.project("rust", tmp_path / "project"), "CARGO_HOME": own, **installed}
    outside.run("cargo", "add", "dlferry", "--git", repository.as_uri(), **options)
    assert outside.run("cargo", "run", "--target-dir=target", "cuda", **options) == TRANSPOSED


@needs("go")
def test_go_builds_the_module_from_a_fresh_clone(outside, repository, installed, tmp_path):
    outside.run("git", "clone", repository, tmp_path / "clone")
    project = outside.project("go", tmp_path / "project", tmp_path / "clone")
    assert outside.run("go", "run", "-mod=mod", ".", "cuda", cwd=project, CGO_ENABLED="0", **installed) == TRANSPOSED


@needs("julia")
def test_julia_adds_the_package_from_a_git_url(outside, repository, installed, tmp_path):
    project = outside.project("julia", tmp_path / "project", repository)
    assert outside.run("julia", "--startup-file=no", "from_git.jl", "cuda", cwd=project, **installed) == TRANSPOSED
