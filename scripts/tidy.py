"""Runs clang-tidy on the project's files in the given builds, which must be up to date.

A file that passed is not checked again until it, a header that it includes, its flags or the rules change.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dlferry/tidy"


@dataclass(frozen=True)
class Unit:
    build: Path
    source: Path
    fingerprint: str


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


@cache
def tidy_command() -> list[str]:
    # Clang does not know where a GCC outside /usr keeps its headers, nor that its prefix holds others' code.
    gcc = Path(output_of("g++", "-print-libgcc-file-name")).resolve().parent
    flags = [f"--gcc-install-dir={gcc}", f"--sysroot={output_of('g++', '-print-sysroot')}"]
    flags += [f"-isystem{gcc.parents[3]}/include", "-w"]
    return ["clang-tidy", "--quiet", r"--header-filter=^\.\./[a-z]", *(f"--extra-arg={flag}" for flag in flags)]


@cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    records = [record.splitlines() for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n")]
    return {head.partition(": #deps")[0]: [build / line.strip() for line in lines] for head, *lines in records}


def units_of(build: Path) -> list[Unit]:
    inputs = inputs_by_object(build)
    tool = [output_of("clang-tidy", "--version"), *tidy_command()]
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = (build / entry["file"]).resolve()
        if source.is_relative_to(ROOT) and not source.is_relative_to(build):
            configs = [config for folder in source.parents if (config := folder / ".clang-tidy").exists()]
            facts = [*tool, entry["command"].replace(str(ROOT), ""), *map(digest, configs + inputs[entry["output"]])]
            units.append(Unit(build, source, hashlib.sha256("\n".join(facts).encode()).hexdigest()))
    return units


def passes(unit: Unit) -> bool:
    command = [*tidy_command(), f"-p={unit.build}", str(unit.source)]
    result = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode == 0:
        (PASSED / unit.fingerprint).touch()
    else:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


def main(builds: list[str]) -> int:
    # Each file is checked once, as the first build that has it compiles it.
    units = {unit.source: unit for build in reversed(builds) for unit in units_of(Path(build).resolve())}
    changed = [unit for unit in units.values() if not (PASSED / unit.fingerprint).exists()]
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, changed)).count(False)
    print(f"clang-tidy: {len(units)} files, {len(changed)} changed, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
