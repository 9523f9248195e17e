"""What every part of a release needs to know, and its way of running commands and packing folders."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "build/dist"
# ./dev runs these scripts with the Python of its own tools.
TOOLS = Path(sys.prefix)
VERSION = re.findall(r"version: '([^']+)'", (ROOT / "meson.build").read_text())[0]
SUMMARY = "Moves any DLPack tensor, with any strides and type, from any memory to any other"
JOBS = f"-j{len(os.sched_getaffinity(0))}"


def run(*command: str | Path, **options: Any) -> str:
    """Gives what the command prints. If it fails, shows that and exits."""
    finished = subprocess.run(command, text=True, capture_output=True, **{"cwd": ROOT, **options})
    if finished.returncode != 0:
        sys.exit(f"{finished.stdout}{finished.stderr}\nThis failed: {' '.join(map(str, command))}")
    return str(finished.stdout)


def copy_sources(folder: str, target: Path, *left_out: str) -> None:
    """Copies the files below one of the repository's folders, but for those that git ignores."""
    excluded = [f":!{pattern}" for pattern in left_out]
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", ".", *excluded, cwd=ROOT / folder)
    for name in filter(lambda name: (ROOT / folder / name).is_file(), listed.split("\0")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / folder / name, target / name)


def pack(folder: Path) -> Path:
    """Writes the folder to an archive of its name in build/dist, with no trace of who made it."""
    archive = DIST / f"{folder.name}.tar.gz"
    anonymous = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=go-w,a+rX"]
    run("tar", "--create", "--gzip", *anonymous, "--file", archive, "--directory", folder.parent, folder.name)
    return archive
