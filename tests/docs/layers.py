#!/usr/bin/env python3
"""Includes in src/ run one way: down the table of folders in docs/architecture.md, and never between back ends.

transfer/ knows the back ends only as Devices: it includes none of their headers, and never asks what a Device is.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src"
SECTION = (ROOT / "docs/architecture.md").read_text().split("\n## ")[0]
LAYERS = re.findall(r"^\| `(\w+)/` \|", SECTION, re.MULTILINE)
DOWNCAST = re.compile(r"dynamic_\w*cast|static_pointer_cast|static_cast<[^<>]*[*&]\s*>|\bkind\(\)|\bKind::")


def allowed(source: tuple[str, ...], header: tuple[str, ...]) -> bool:
    if len(header) == 1:
        return header == ("version.hpp",)
    if header[0] == source[0] == "backends":
        return len(header) == 2 or header[1] == source[1]
    if header[0] == "backends" and source[0] == "transfer":
        return header == ("backends", "device.hpp")
    return header[0] in LAYERS[LAYERS.index(source[0]) :]


def faults() -> Iterator[str]:
    folders = {path.name for path in SOURCES.iterdir() if path.is_dir()}
    if folders != set(LAYERS):
        yield f"src/ has the folders {sorted(folders)}, but docs/architecture.md lists {LAYERS}"
        return
    for file in sorted(SOURCES.glob("*/**/*.*")):
        if file.suffix in {".cpp", ".hpp", ".cu"}:
            for header in re.findall(r'^#\s*include "(.*)"', file.read_text(), re.MULTILINE):
                if not allowed(file.relative_to(SOURCES).parts, Path(header).parts):
                    yield f"{file.relative_to(ROOT)} must not include {header}"
            if file.parent.name == "transfer":
                for found in DOWNCAST.findall(file.read_text()):
                    yield f"{file.relative_to(ROOT)} must not ask what a device is, as {found} does"


sys.exit("\n".join(faults()) or None)
