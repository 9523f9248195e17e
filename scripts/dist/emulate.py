"""Builds the tests for aarch64, and runs some under qemu-user. `./dev soak aarch64` runs it, with the tools on PATH."""

import subprocess
import sys
from pathlib import Path

import native
from project import JOBS, ROOT, TOOLS, run

BUILD = ROOT / "build-aarch64-tests"
PROGRAMS = ["tests/backends/host/host-tests", "examples/demo", "tests/standin/libcuda.so.1"]
# Debian's Catch2 was compiled against a later glibc than our sysroot's, which lacks two symbols and _SC_SIGSTKSZ.
LATER_GLIBC = """
#include <stdlib.h>
char __libc_single_threaded;
unsigned long long __isoc23_strtoull(const char *text, char **end, int base) { return strtoull(text, end, base); }
long __real_sysconf(int name);
long __wrap_sysconf(int name) { return name == 250 ? 65536 : __real_sysconf(name); }
"""


def fetch_catch2(environments: Path) -> Path:
    """Gives the folder of a .pc file for Catch2 3 on aarch64, which Debian 13 has."""
    root = environments / "catch2-aarch64"
    description = root / "catch2-with-main.pc"
    if not description.exists():
        run("mmdebstrap", "--variant=extract", "--arch=arm64", "--include=libcatch2-dev", "trixie", root)
        compiler = environments / "aarch64/bin/aarch64-conda-linux-gnu-gcc"
        run(compiler, "-c", "-fPIC", "-xc", "-", "-o", root / "later_glibc.o", input=LATER_GLIBC)
        description.write_text(
            "Name: Catch2\nDescription: For aarch64\nVersion: 3\nCflags: -I${pcfiledir}/usr/include\n"
            "Libs: ${pcfiledir}/usr/lib/libCatch2Main.a ${pcfiledir}/usr/lib/libCatch2.a"
            " ${pcfiledir}/later_glibc.o -Wl,--wrap=sysconf\n"
        )
    return root


def main() -> int:
    environments = Path(sys.argv[1])
    target = environments / "aarch64/aarch64-conda-linux-gnu"
    emulator = BUILD / "emulator.ini"
    if not (BUILD / "build.ninja").exists():
        BUILD.mkdir(exist_ok=True)
        emulator.write_text(f"[binaries]\nexe_wrapper = {['qemu-aarch64', '-L', str(target / 'sysroot')]!r}\n")
    search = f"-Dpkg_config_path={fetch_catch2(environments)},{TOOLS}/lib/pkgconfig"
    # The tests need the C++ library for aarch64, which lies beside the compiler and not in its sysroot.
    (runtime,) = environments.glob("aarch64/lib/gcc/aarch64-conda-linux-gnu/*/libstdc++.so.6")
    link = f"-Dcpp_link_args=-Wl,-rpath,{runtime.parent}"
    native.set_up_aarch64(BUILD, environments, "--cross-file", emulator, "-Dtests=enabled", search, link)
    run("ninja", "-C", BUILD, JOBS, *PROGRAMS)
    command = ["meson", "test", "-C", str(BUILD), "--no-rebuild", "--print-errorlogs", "--timeout-multiplier=0"]
    # QEMU 7 aborts if a process that has threads forks, and its child starts more.
    host = subprocess.run([*command, "--suite=host", "--test-args=~[threads-after-fork]"])
    return host.returncode or subprocess.run([*command, "demo on the stand-in"]).returncode


if __name__ == "__main__":
    sys.exit(main())
