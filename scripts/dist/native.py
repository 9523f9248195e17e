"""The archives for C and C++, and the Debian package."""

import os
import shutil
from pathlib import Path

import binaries
import notices
from project import DIST, JOBS, ROOT, SUMMARY, TOOLS, VERSION, copy_sources, pack, run


def set_up(build: Path, *options: str | Path) -> None:
    if not (build / "build.ninja").exists():
        run("meson", "setup", build, "--prefix=/usr", "--libdir=lib", "-Dcuda=enabled", *options)


def set_up_aarch64(build: Path, environments: Path, *options: str | Path) -> None:
    """UCX and the other plugins are left out, since their libraries for aarch64 are not at hand to link against."""
    build.mkdir(exist_ok=True)
    folders = build / "folders.ini"
    if not (build / "build.ninja").exists():
        folders.write_text(f"[constants]\ncompilers = {str(environments / 'aarch64')!r}\ntools = {str(TOOLS)!r}\n")
    cross: list[str | Path] = ["--cross-file", folders, "--cross-file", Path(__file__).with_name("aarch64.ini")]
    set_up(build, *cross, "-Dauto_features=disabled", "-Drocm=enabled", "-Dvpi=enabled", *options)


def install(architecture: str, environments: Path, scratch: Path) -> Path:
    """Builds for that architecture, and gives a folder that could be /usr."""
    build = ROOT / f"build-{architecture}"
    strip: str | Path = "strip"
    if architecture == "aarch64":
        set_up_aarch64(build, environments, "-Dtools=enabled")
        strip = environments / "aarch64/bin/aarch64-conda-linux-gnu-strip"
    else:
        parts = ["-Dauto_features=enabled", "-Dtests=disabled", "-Dpython=disabled"]
        set_up(build, *parts, f"-Druntimes={(environments / 'runtimes').resolve()}")
    run("ninja", "-C", build, JOBS)
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", scratch / architecture)

    prefix = scratch / architecture / "usr"
    binaries.finish(prefix, environments, strip)
    documents = prefix / "share/doc/dlferry"
    copy_sources("docs", documents / "docs")
    shutil.copy(ROOT / "README.md", documents)
    notices.write(documents, environments, [*notices.IN_LIBRARIES, *notices.IN_COMMAND, *notices.IN_PLUGINS])
    return prefix


def make_archive(prefix: Path, architecture: str, scratch: Path) -> None:
    folder = Path(shutil.copytree(prefix, scratch / f"dlferry-{VERSION}-linux-{architecture}", symlinks=True))
    # Wherever this is unpacked, the loader does not look there, so programs are told where their library is.
    for file in folder.glob("lib/pkgconfig/*.pc"):
        text = file.read_text().replace("prefix=/usr\n", "prefix=${pcfiledir}/../..\n")
        file.write_text(text.replace("Libs: ", "Libs: -Wl,-rpath,${libdir} "))
    pack(folder)


def make_deb(prefix: Path, scratch: Path) -> None:
    root = scratch / "deb"
    shutil.copytree(prefix, root / "usr", symlinks=True)
    fields = {
        "Package": "dlferry",
        "Version": VERSION,
        "Architecture": "amd64",
        "Maintainer": "The dlferry project",
        "Installed-Size": sum(os.lstat(file).st_size for file in root.rglob("*")) // 1024,
        "Depends": "libc6 (>= 2.28)",
        "Suggests": "libucx0 (>= 1.16), libvulkan1, ocl-icd-libopencl1",
        "Section": "libs",
        "Priority": "optional",
        "Description": f"{SUMMARY}\n The libraries, headers and plugins, and the dlferry command.",
    }
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN/control").write_text("".join(f"{name}: {value}\n" for name, value in fields.items()))
    (root / "DEBIAN/triggers").write_text("activate-noawait ldconfig\n")
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, DIST)
