import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from outside import CACHE, ROOT, TRANSPOSED

PROGRAM = [Path(__file__).parent / "python/transpose.py", "cuda"]


def install(outside, place, *arguments):
    """Gives the Python of a new virtual environment, into which pip has installed that."""
    python = place / "bin/python"
    outside.run(sys.executable, "-m", "venv", "--without-pip", place)
    outside.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", *arguments)
    return python


@pytest.fixture(scope="module")
def wheel(outside, archive):
    # Without isolation nanobind lies where it did for the main build, whose objects then serve.
    outside.run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", "-w", "wheels", archive)
    (file,) = (outside.folder / "wheels").iterdir()
    return file


@pytest.fixture(scope="module")
def python(outside, wheel):
    return install(outside, outside.folder / "with a wheel", wheel)


def test_the_wheel_transposes_on_the_gpu(outside, python):
    assert outside.run(python, *PROGRAM) == TRANSPOSED


def test_the_wheel_is_one_package_for_every_later_python(wheel):
    assert "-abi3-" in wheel.name
    folders = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {folder for folder in folders if not folder.endswith(".dist-info")} == {"dlferry"}


def test_the_wheel_names_no_folder_of_this_machine(outside, python):
    assert outside.absolute_paths(python.parents[1] / "lib") == []


def test_the_wheel_uses_its_own_library_and_plugins_beside_another_copy(outside, python, installed):
    listing = "import dlferry; print(*(plugin.path for plugin in dlferry.plugins()), sep='\\n')"
    plugins = [Path(line) for line in outside.run(python, "-c", listing, **installed).splitlines()]
    assert "libdlferry-rocm.so" in [plugin.name for plugin in plugins]
    assert all(plugin.is_relative_to(python.parents[1]) for plugin in plugins)


def test_a_type_checker_reads_the_wheels_stubs(outside, python):
    program = "import dlferry\nreveal_type(dlferry.empty(3, 'int8').shape)"
    assert "tuple[int, ...]" in outside.run("mypy", "--strict", "--python-executable", python, "-c", program)


def test_the_wheel_carries_the_ucx_library_or_says_how_to_get_it(outside, wheel, tmp_path):
    python = install(outside, tmp_path, wheel)
    if outside.attempt("pkg-config", "--exists", "ucx").returncode == 0:
        assert int(outside.run(python, "-c", "from dlferry import ucx; print(ucx.listen(token='t').port)")) > 0
        next(tmp_path.rglob("libdlferry-ucx.so.0")).unlink()
    complaint = outside.attempt(python, "-c", "import dlferry.ucx").stderr
    assert "ImportError" in complaint
    assert "-Csetup-args=-Ducx=enabled" in complaint
    assert outside.run(python, *PROGRAM) == TRANSPOSED


def test_meson_installs_a_package_that_finds_its_library(outside, prefix):
    (package,) = prefix.glob("lib/python*/*-packages")
    assert outside.run(sys.executable, *PROGRAM, PYTHONPATH=package) == TRANSPOSED


def test_pip_installs_from_a_git_url_with_build_isolation(outside, repository, tmp_path):
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    # Kept, so that only the first run needs the network.
    kept = CACHE / "wheels"
    download = [sys.executable, "-m", "pip", "download", "--dest", kept, "--find-links", kept, *requirements]
    if outside.attempt(*download, "--no-index").returncode != 0:
        outside.run(*download)
    python = install(outside, tmp_path, "--no-cache-dir", "--find-links", kept, f"git+{repository.as_uri()}")
    assert outside.run(python, *PROGRAM) == TRANSPOSED
