"""What `./dev dist` has written to build/dist."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
from debian import DIST, ENVIRONMENTS, ROOT

PACKAGES = {
    "archive": "dlferry-*-linux-x86_64.tar.gz",
    "deb": "*_amd64.deb",
    "cp311": "*-cp311-cp311-manylinux_2_28_x86_64.whl",
    "abi3": "*-cp312-abi3-manylinux_2_28_x86_64.whl",
    "crate": "*.crate",
    "go": "dlferry-go-*.tar.gz",
    "julia": "dlferry-julia-*.tar.gz",
    "aarch64": "*-linux-aarch64.tar.gz",
    "bundle": "dlferry-bundle-*.tar.gz",
}
PROGRAMS = ROOT / "tests/packaging"
TRANSPOSED = "1 4 2 5 3 6\n"


def output_of(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def on_standin(**variables):
    return {"LD_LIBRARY_PATH": ROOT / "build/tests/standin", **variables}


def unpacked(package, folder):
    (file,) = DIST.glob(PACKAGES[package])
    folder.mkdir(exist_ok=True)
    if file.suffix == ".whl":
        zipfile.ZipFile(file).extractall(folder)
    elif file.suffix == ".deb":
        output_of("dpkg-deb", "--extract", file, folder)
    else:
        output_of("tar", "--extract", "--strip-components=1", "--file", file, "--directory", folder)
    return folder


def test_every_file_has_its_checksum():
    checked = output_of("sha256sum", "--check", "SHA256SUMS", cwd=DIST)
    files = {file.name for file in DIST.iterdir() if file.is_file()}
    assert set(re.findall("(.*): OK", checked)) == files - {"SHA256SUMS"}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_is_stripped_names_no_folder_of_this_machine_and_has_the_notices(package, tmp_path):
    files = {file: file.read_bytes() for file in unpacked(package, tmp_path).rglob("*") if file.is_file()}
    for folder in ROOT, ENVIRONMENTS, sys.prefix, "/dlferry/env", "/dlferry/runtimes":
        assert [file for file, content in files.items() if os.fsencode(f"{folder}/") in content] == []

    binaries = [file for file, content in files.items() if content.startswith(b"\x7fELF")]
    assert "libdlferry.so.0" in [file.name for file in binaries]
    described = output_of("readelf", "--wide", "--section-headers", "--dynamic", *binaries)
    assert not re.search(r"\.symtab|\.debug_info", described)
    searched = ":".join(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", described)).split(":")
    assert [path for path in searched if not path.startswith("$ORIGIN")] == []

    (notices,) = tmp_path.rglob("THIRD-PARTY-NOTICES.txt")
    for words in "libhwy", "Apache License", "Frank Denis", "GCC RUNTIME LIBRARY EXCEPTION":
        assert words in notices.read_text()


def test_cmake_and_the_command_find_the_library_wherever_the_archive_is_unpacked(tmp_path):
    prefix = unpacked("archive", tmp_path / "some where")
    # The system's compiler, since the environment's would find a dlpack.h of its own.
    output_of("cmake", PROGRAMS / "c", f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_COMPILER=/usr/bin/cc", cwd=tmp_path)
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "transpose", "cuda", env=on_standin()) == TRANSPOSED
    assert "cuda:0" in output_of(prefix / "bin/dlferry", "info", env=on_standin())


def test_the_wheel_for_later_pythons_transposes_and_listens(tmp_path):
    environment = on_standin(PYTHONPATH=unpacked("abi3", tmp_path))
    assert output_of(sys.executable, PROGRAMS / "python/transpose.py", "cuda", env=environment) == TRANSPOSED
    listen = "from dlferry import ucx; ucx.listen(token='a token for this test'); print(open('/proc/self/maps').read())"
    assert f"{tmp_path}/dlferry/libdlferry-sodium.so" in output_of(sys.executable, "-c", listen, env=environment)


def test_the_archive_for_aarch64_runs_and_has_kernels_for_grace_and_jetson(tmp_path):
    prefix = unpacked("aarch64", tmp_path)
    emulator = ["qemu-aarch64", "-L", ENVIRONMENTS / "aarch64/aarch64-conda-linux-gnu/sysroot"]
    compiler = ENVIRONMENTS / "aarch64/bin/aarch64-conda-linux-gnu-gcc"
    flags = output_of("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/dlferry.pc").split()
    output_of(compiler, PROGRAMS / "c/transpose.c", *flags, "-o", tmp_path / "transpose")
    assert output_of(*emulator, tmp_path / "transpose") == TRANSPOSED

    fatbin = ROOT / "build-aarch64/src/backends/cuda/kernels/kernels.fatbin"
    assert fatbin.read_bytes() in (prefix / "lib/libdlferry.so.0").read_bytes()
    assert {"sm_87", "sm_90"} <= set(re.findall(r"sm_\d+", output_of("cuobjdump", "--list-elf", fatbin)))
