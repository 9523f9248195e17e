import json
import os
import shutil

import pytest
from outside import TRANSPOSED

BUILDS = {"make": [["make"]], "cmake": [["cmake", "."], ["cmake", "--build", "."]]}


@pytest.mark.parametrize("tool", BUILDS)
def test_the_archive_installs_a_library_that_each_tool_finds(outside, prefix, installed, tool, tmp_path):
    project = outside.project("c", tmp_path / "project")
    # The system's compiler, since the environment's would find a dlpack.h of its own.
    compiler = shutil.which("cc", path=os.defpath)
    for command in BUILDS[tool]:
        outside.run(*command, cwd=project, CC=compiler, CMAKE_PREFIX_PATH=prefix, **installed)
    assert outside.run(project / "transpose", "cuda", **installed) == TRANSPOSED


def test_nothing_installed_names_a_folder_of_this_machine(outside, prefix):
    assert outside.absolute_paths(prefix) == []


def test_the_installed_command_finds_its_library(outside, prefix):
    assert "cuda:0" in outside.run(prefix / "bin/dlferry", "info")


def test_a_subproject_from_a_git_url_builds_the_library_alone(outside, repository):
    project = outside.project("c", outside.folder / "parent", repository)
    # These paths are not the main build's, so none of its objects serve.
    quickly = ["-Ddlferry:gpu_architectures=90", "-Ddlferry:optimization=0"]
    outside.run("meson", "setup", "build", "--force-fallback-for=dlferry", *quickly, cwd=project)
    targets = json.loads(outside.run("meson", "introspect", "build", "--targets", cwd=project))
    assert [target["name"] for target in targets if target["type"] == "executable"] == ["transpose"]
    assert not [target for target in targets if target["name"].startswith("_native")]
    assert json.loads(outside.run("meson", "introspect", "build", "--tests", cwd=project)) == []
    outside.run("ninja", "-C", "build", "transpose", cwd=project)
    assert outside.run(project / "build/transpose", "cuda") == TRANSPOSED
