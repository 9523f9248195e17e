"""Gathers in build/bundle what a machine with only a driver and Python 3.12 needs to run the tests and the tools.

The bundle mirrors the checkout, and has every shared library in lib/.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
BUNDLE = BUILD / "bundle"
MAX_BYTES = 45_000_000
SUITES = {"machine", "host", "python", "tools"}
# pytest and what it imports, all pure Python.
PYTHON_MODULES = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]
NO_CACHES = shutil.ignore_patterns("__pycache__", "*.p")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=NO_CACHES, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def is_elf(file: Path) -> bool:
    return file.is_file() and file.suffix != ".o" and file.read_bytes().startswith(b"\x7fELF")


def add_libraries_of(binary: Path) -> None:
    """Adds those from the checkout and from the tools' environment. The others are glibc's."""
    for name, path in re.findall(r"(\S+) => (/.*) \(", output_of("ldd", binary)):
        if any(Path(path).resolve().is_relative_to(place) for place in (ROOT, sys.prefix)):
            copy(Path(path), BUNDLE / "lib" / name)


def add(path: Path) -> None:
    copy(path, BUNDLE / path.relative_to(ROOT))
    for binary in filter(is_elf, [path, *path.rglob("*")]):
        add_libraries_of(binary)


def portable(word: str) -> str:
    """Adds the file that `word` names, if any, and names it from the bundle's root."""
    path = Path(os.path.normpath(word))
    if not path.is_absolute():
        return word
    if not path.is_relative_to(ROOT):
        return path.name
    # Of the folder on PYTHONPATH, only the package is needed.
    add(path / "dlferry" if (path / "dlferry/__init__.py").exists() else path)
    return f"{{bundle}}/{path.relative_to(ROOT)}"


def portable_test(test: dict[str, Any]) -> dict[str, Any]:
    # What leads to the stand-in stays behind.
    environment = {name: value for name, value in test["env"].items() if not re.match("LD_|STANDIN_", name)}
    return {
        "name": test["name"],
        "command": [portable(word) for word in test["cmd"]],
        "environment": {name: portable(value) for name, value in environment.items()},
    }


def main() -> int:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    tests = json.loads(output_of("meson", "introspect", "--tests", BUILD))
    chosen = [portable_test(test) for test in tests if SUITES & {suite.partition(":")[2] for suite in test["suite"]}]
    (BUNDLE / "tests.json").write_text(json.dumps(chosen, indent=2))
    copy(ROOT / "scripts/run_bundle.py", BUNDLE / "run")
    # A test compares them with the Python package.
    add(ROOT / "docs")

    for module in PYTHON_MODULES:
        spec = importlib.util.find_spec(module)
        assert spec and spec.origin, f"the bundle needs the Python module {module}"
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        copy(source, BUNDLE / "site-packages" / source.name)

    for binary in filter(is_elf, BUNDLE.rglob("*")):
        output_of("strip", binary)
        rpath = "$ORIGIN/" + os.path.relpath(BUNDLE / "lib", binary.parent)
        output_of("patchelf", "--set-rpath", rpath, binary)

    size = sum(file.stat().st_size for file in BUNDLE.rglob("*") if file.is_file())
    print(f"{BUNDLE} holds {size / 1e6:.1f} MB of at most {MAX_BYTES / 1e6:.0f}. Copy it to the GPU's machine, and")
    print("start its script there: ./run [test] [sanitize] [bench]")
    return 0 if size <= MAX_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
