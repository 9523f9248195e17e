"""The crate, the Go module and the Julia package, each with the libraries for x86-64 inside.

Each is also left unpacked in build/dist, since none of the three tools adds a package from an archive.
"""

import re
import shutil
from pathlib import Path

import notices
from binaries import SODIUM
from project import DIST, VERSION, copy_sources, pack, run


def carry(prefix: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    for soname in "libdlferry.so.0", "libdlferry-ucx.so.0", SODIUM:
        shutil.copyfile(prefix / "lib" / soname, folder / soname)


def set_version(manifest: Path) -> None:
    manifest.write_text(re.sub('(?m)^version = ".*"', f'version = "{VERSION}"', manifest.read_text(), count=1))


def unpack(archive: Path, name: str) -> None:
    (DIST / name).mkdir()
    run("tar", "--extract", "--strip-components=1", "--file", archive, "--directory", DIST / name)


def make_crate(prefix: Path, environments: Path, scratch: Path) -> None:
    folder = scratch / "crate"
    copy_sources("bindings/rust", folder, "tests", "meson.build", "Cargo.lock")
    set_version(folder / "Cargo.toml")
    carry(prefix, folder / "lib/x86_64-unknown-linux-gnu")
    notices.write(folder, environments, notices.IN_LIBRARIES)
    run("cargo", "package", "--no-verify", "--exclude-lockfile", "--offline", "--target-dir=target", cwd=folder)
    unpack(Path(shutil.copy(folder / f"target/package/dlferry-{VERSION}.crate", DIST)), "rust")


def make_go_module(prefix: Path, environments: Path, scratch: Path) -> None:
    folder = scratch / f"dlferry-go-{VERSION}"
    copy_sources("bindings/go", folder, "*_test.go", "meson.build", "lib")
    carry(prefix, folder / "lib/amd64")
    notices.write(folder, environments, notices.IN_LIBRARIES)
    unpack(pack(folder), "go")


def make_julia_package(prefix: Path, environments: Path, scratch: Path) -> None:
    folder = scratch / f"dlferry-julia-{VERSION}"
    copy_sources("bindings/julia", folder, "test", "bench", "meson.build")
    set_version(folder / "Project.toml")
    carry(prefix, folder / "lib/x86_64")
    # Here the library is a file, so it finds plugins beside itself.
    shutil.copytree(prefix / "lib/dlferry-plugins", folder / "lib/x86_64/dlferry-plugins")
    notices.write(folder, environments, [*notices.IN_LIBRARIES, *notices.IN_PLUGINS])
    unpack(pack(folder), "julia")
