"""Gathers what a machine with only a driver and Python 3.12 needs to prove dlferry on its GPU.

The bundle mirrors the checkout, and has every shared library in lib/.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MAX_BYTES = 45_000_000
SUITES = {"machine", "host", "python", "tools"}
# It tests the benchmark's scripts on the host, which a GPU adds nothing to.
LEFT_OUT = {"compare"}
# It belongs to no suite above, since some of its tests download weights. Those stay behind.
EXAMPLE, WITHOUT_NETWORK = "load_model", ["-k", "not downloaded"]
EXAMPLE_MODULES = ["numpy", "torch", "safetensors", "PIL", "skimage"]
GPU_PLUGINS = ["opencl", "vulkan"]
# pytest and what it imports, all pure Python.
PYTHON_MODULES = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]
NO_CACHES = shutil.ignore_patterns("__pycache__", "*.p", ".*_cache")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=NO_CACHES, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def is_elf(file: Path) -> bool:
    if not file.is_file() or file.suffix == ".o":
        return False
    with file.open("rb") as opened:
        return opened.read(4) == b"\x7fELF"


def pytest_files(arguments: list[str]) -> list[Path]:
    """The files that pytest would collect."""
    found: set[Path] = set()
    ignored: set[Path] = set()
    for before, word in zip(["", *arguments], arguments, strict=False):
        if (path := Path(word)).is_absolute():
            (ignored if before == "--ignore" else found).update(path.rglob("test_*.py") if path.is_dir() else [path])
    return sorted(found - ignored)


@dataclass
class Bundle:
    build: Path
    folder: Path
    added: set[Path] = field(default_factory=set)

    def place_of(self, path: Path) -> Path:
        return "build" / path.relative_to(self.build) if path.is_relative_to(self.build) else path.relative_to(ROOT)

    def add(self, path: Path) -> str:
        """Also adds the libraries that it needs, but for glibc's. Returns its name from the bundle's root."""
        if path not in self.added:
            self.added.add(path)
            copy(path, self.folder / self.place_of(path))
            for binary in filter(is_elf, [path, *path.rglob("*")]):
                for name, found in re.findall(r"(\S+) => (/.*) \(", output_of("ldd", binary)):
                    if any(Path(found).resolve().is_relative_to(place) for place in (ROOT, self.build, sys.prefix)):
                        copy(Path(found), self.folder / "lib" / name)
        return str(self.place_of(path))

    def portable_value(self, value: str) -> str:
        """Adds the files that an environment variable names."""
        words = []
        for word in value.split(":"):
            path = Path(os.path.normpath(word))
            if path.is_relative_to(ROOT) or path.is_relative_to(self.build):
                # Of the folder on PYTHONPATH, only the package is needed.
                self.add(path / "dlferry" if (path / "dlferry/__init__.py").exists() else path)
                word = f"{{bundle}}/{self.place_of(path)}"
            words.append(word)
        return ":".join(words)

    def add_test(self, test: dict[str, Any]) -> dict[str, Any]:
        """Describes it for proof_steps.py."""
        program, *arguments = test["cmd"]
        # What leads to the stand-in stays behind.
        own = {name: value for name, value in test["env"].items() if not re.match("LD_|STANDIN_", name)}
        environment = {name: self.portable_value(value) for name, value in own.items()}
        about = {"name": test["name"], "environment": environment}
        if "pytest" in (Path(program).name, *arguments):
            files = {}
            for file in pytest_files(arguments):
                self.add(file.parent)
                files[str(self.place_of(file))] = re.findall(r"^def (test_\w+)", file.read_text(), re.MULTILINE)
            modules = ["numpy", "ml_dtypes"] if "PYTHONPATH" in environment else []
            environment["PYTHONPATH"] = ":".join(
                filter(None, [environment.get("PYTHONPATH"), "{bundle}/site-packages"])
            )
            modules, options = (EXAMPLE_MODULES, WITHOUT_NETWORK) if test["name"] == EXAMPLE else (modules, [])
            return about | {"kind": "pytest", "files": files, "modules": modules, "options": options}
        command = [self.add(Path(os.path.normpath(program)))]
        if b"Catch" not in Path(program).read_bytes():
            return about | {"kind": "program", "command": command + arguments}
        cases = output_of(program, *arguments, "--list-tests", "--verbosity=quiet", "--order=decl").splitlines()
        return about | {"kind": "catch2", "command": command, "cases": cases}

    def fill(self) -> None:
        tests = json.loads((self.build / "meson-info/intro-tests.json").read_text())
        chosen = [
            self.add_test(test)
            for test in tests
            if test["name"] == EXAMPLE
            or (SUITES & {suite.partition(":")[2] for suite in test["suite"]} and test["name"] not in LEFT_OUT)
        ]
        commit = output_of("git", "-C", ROOT, "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*").strip()
        (self.folder / "bundle.json").write_text(json.dumps({"commit": commit, "tests": chosen}, indent=1))
        copy(ROOT / "scripts/run_bundle.py", self.folder / "run")
        for module in ROOT.glob("scripts/proof_*.py"):
            copy(module, self.folder / module.name)
        self.add(ROOT / "bench")
        # They use the machine's own loaders and drivers.
        for name in GPU_PLUGINS:
            if (plugin := self.build / f"plugins/libdlferry-{name}.so").exists():
                self.add(plugin)
        # A test compares them with the Python package.
        self.add(ROOT / "docs")

        # UCX opens its transports from this folder beside its libraries. The second needs the machine's driver.
        if (self.folder / "lib/libucp.so.0").exists():
            for name in "libuct_cma.so.0", "libuct_cuda.so.0":
                if (source := Path(sys.prefix, "lib/ucx", name)).exists():
                    copy(source, self.folder / "lib/ucx" / name)

        for name in PYTHON_MODULES:
            spec = importlib.util.find_spec(name)
            assert spec and spec.origin, f"the bundle needs the Python module {name}"
            source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
            copy(source, self.folder / "site-packages" / source.name)

        for binary in filter(is_elf, self.folder.rglob("*")):
            output_of("strip", binary)
            rpath = "$ORIGIN/" + os.path.relpath(self.folder / "lib", binary.parent)
            # An RPATH, unlike a RUNPATH, comes before whatever the machine has on LD_LIBRARY_PATH.
            output_of("patchelf", "--force-rpath", "--set-rpath", rpath, binary)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="an up-to-date build (default: build)")
    parser.add_argument("--into", type=Path, help="make the folder `bundle` in this one (default: the build's)")
    options = parser.parse_args()
    folder = (options.into or options.build).resolve() / "bundle"
    shutil.rmtree(folder, ignore_errors=True)
    Bundle(options.build.resolve(), folder).fill()

    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder} holds {size / 1e6:.1f} MB of at most {MAX_BYTES / 1e6:.0f}. Copy it to the GPU's machine, and")
    print("start its script there: ./run prove")
    return 0 if size <= MAX_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
