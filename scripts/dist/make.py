"""Writes to build/dist all that a release would publish. `./dev dist` runs it, with the tools on PATH."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import binaries
import languages
import native
import notices
import wheels
from project import DIST, ROOT, VERSION, pack, run


def make_x86_64(environments: Path, scratch: Path) -> None:
    prefix = native.install("x86_64", environments, scratch)
    native.make_archive(prefix, "x86_64", scratch)
    native.make_deb(prefix, scratch)
    for make in languages.make_crate, languages.make_go_module, languages.make_julia_package:
        make(prefix, environments, scratch)


def make_aarch64(environments: Path, scratch: Path) -> None:
    native.make_archive(native.install("aarch64", environments, scratch), "aarch64", scratch)


def make_bundle(environments: Path, scratch: Path) -> None:
    run(sys.executable, ROOT / "scripts/bundle.py")
    folder = Path(shutil.copytree(ROOT / "build/bundle", scratch / f"dlferry-bundle-{VERSION}"))
    for binary in binaries.binaries_in(folder):
        binaries.blank_paths(binary, environments)
    copied = [str(file.relative_to(folder)) for file in [*folder.glob("lib/*"), *folder.glob("site-packages/**/*")]]
    linked = [*notices.IN_LIBRARIES, *notices.IN_COMMAND, *notices.IN_PYTHON, "catch2"]
    notices.write(folder, environments, [*linked, *notices.owners(copied)])
    pack(folder)


PARTS = {"x86_64": make_x86_64, "wheels": wheels.make_wheels, "aarch64": make_aarch64, "bundle": make_bundle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", type=Path, help="where ./dev keeps its tools")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    options = parser.parse_args()

    os.umask(0o022)
    shutil.rmtree(DIST, ignore_errors=True)
    DIST.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in dict.fromkeys(options.parts):
            print(f"Making {part}", file=sys.stderr)
            PARTS[part](options.environments, Path(scratch))

    files = sorted(filter(Path.is_file, DIST.iterdir()))
    (DIST / "SHA256SUMS").write_text(run("sha256sum", *(file.name for file in files), cwd=DIST))
    for file in files:
        print(f"{file.stat().st_size / 1e6:5.1f} MB  {file.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
