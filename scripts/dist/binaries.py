"""Makes built binaries fit to leave this machine."""

import os
import shutil
from pathlib import Path

from project import ROOT, TOOLS, run

# Our copy of libsodium has a name of its own, so that it clashes with no package of the system's.
SODIUM = "libdlferry-sodium.so"


def binaries_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and not file.is_symlink()]
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


def carry_sodium(binary: Path) -> None:
    """Puts libsodium beside a binary that needs it, since distributions differ in its soname."""
    for needed in run("patchelf", "--print-needed", binary).split():
        if needed.startswith("libsodium."):
            copy = Path(shutil.copy(TOOLS / "lib" / needed, binary.with_name(SODIUM)))
            run("strip", copy)
            run("patchelf", "--set-soname", SODIUM, "--remove-rpath", copy)
            run("patchelf", "--replace-needed", needed, SODIUM, binary)


def keep_relative_rpaths(binary: Path) -> None:
    """A conda compiler adds its own folder."""
    entries = run("patchelf", "--print-rpath", binary).strip().split(":")
    relative = [entry for entry in entries if entry.startswith("$ORIGIN")]
    if any(entry not in relative for entry in filter(None, entries)):
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(relative), binary)


def blank_paths(binary: Path, environments: Path) -> None:
    """Overwrites this machine's folders with as many slashes.

    They are in the messages of the C++ library's assertions, and in what is left of each old RPATH. Mapping them away
    in the compiler would take a second build of everything, and this way we publish the very code that was tested.
    """
    content = binary.read_bytes()
    named = [TOOLS, environments, environments / "runtimes", ROOT]
    for folder in sorted(map(os.fsencode, {*named, *map(Path.resolve, named)}), key=len, reverse=True):
        content = content.replace(folder + b"/", b"/" * (len(folder) + 1))
        # A new RPATH overwrites only the start of the old one.
        for start in range(1, folder.rindex(b"/")):
            content = content.replace(b"\0" + folder[start:] + b"/", b"\0" + b"/" * (len(folder) + 1 - start))
    binary.write_bytes(content)


def finish(folder: Path, environments: Path, strip: str | Path = "strip") -> None:
    """Readies every binary below the folder."""
    for binary in binaries_in(folder):
        # First, since strip can damage a file whose segments patchelf has moved.
        run(strip, binary)
        keep_relative_rpaths(binary)
        carry_sodium(binary)
    for binary in binaries_in(folder):
        blank_paths(binary, environments)
