"""The promises of libdlferry-ucx as a binary: what it exports and needs, and what loading it does to a process."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LIBRARY = Path(os.environ["DLFERRY_UCX_LIBRARY"])
HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/dlferry/ucx.h").read_text(), flags=re.DOTALL)
SCRIPT = (HERE.parent / "dlferry-ucx.map").read_text()
LISTED = re.findall(r"\bdlf_\w+", SCRIPT)


def run(*command, **options):
    result = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_the_header_the_version_script_and_the_exports_agree():
    assert sorted(re.findall(r"^DLF_API [^;(]*?(\w+)\(", HEADER, re.MULTILINE)) == sorted(LISTED)
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    nodes = re.findall(r"(DLFERRY_UCX_[\d.]+) \{(.*?)\}", SCRIPT, re.DOTALL)
    versioned = {f"{name}@@{node}" for node, body in nodes for name in re.findall(r"\bdlf_\w+", body)}
    assert set(exported) == versioned | {node for node, _ in nodes}


def test_the_layout_holds_and_names_every_field():
    compiler = shlex.split(os.environ.get("CC", "cc"))
    run(*compiler, "-std=c11", "-Wpadded", "-Werror", "-fsyntax-only", "-I", ROOT / "include", HERE / "layout.c")
    structs = re.findall(r"struct (\w+) \{(.*?)\}", HEADER, re.DOTALL)
    fields = [(struct, field) for struct, body in structs for field in re.findall(r"(\w+);", body)]
    assert fields == re.findall(r"^FIELD\((\w+), (\w+),", (HERE / "layout.c").read_text(), re.MULTILINE)


def test_it_needs_only_dlferry_ucx_libsodium_and_glibc():
    dynamic = run("readelf", "--dynamic", LIBRARY)
    assert "soname: [libdlferry-ucx.so.0]" in dynamic
    assert "NODELETE" in dynamic
    for needed in re.findall(r"Shared library: \[(.*)\]", dynamic):
        assert re.match(r"(libdlferry|libuc[mpst]|libsodium|libc|libm|libdl|libpthread|ld-linux[\w-]*)\.so", needed)


def test_pkg_config_names_both_libraries():
    folders = f"{LIBRARY.parent}:{LIBRARY.parents[1] / 'pkgconfig'}"
    flags = run("pkg-config", "--libs-only-l", "dlferry-ucx", env=os.environ | {"PKG_CONFIG_PATH": folders})
    assert flags.split() == ["-ldlferry-ucx", "-ldlferry"]


def test_loading_it_takes_no_signal_starts_no_thread_and_prints_nothing(tmp_path):
    # As in a build of UCX that handles crashes by default.
    (tmp_path / "ucx.conf").write_text("UCX_HANDLE_ERRORS=bt\n")
    program = """if True:
        import ctypes, sys
        def state(): return [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "Threads"))]
        before = state()
        ctypes.CDLL(sys.argv[1])
        assert state() == before, (before, state())"""
    for settings in ({}, {"UCX_CONFIG_DIR": str(tmp_path)}):
        assert run(sys.executable, "-c", program, LIBRARY, env=os.environ | settings) == ""


def test_an_old_ucx_is_refused_with_the_version_that_is_needed(tmp_path):
    source, old = tmp_path / "old.c", tmp_path / "old.so"
    source.write_text("void ucp_get_version(int *a, int *b, int *c) { *a = 1, *b = 13, *c = 1; }")
    run(*shlex.split(os.environ.get("CC", "cc")), "-shared", "-fPIC", "-o", old, source)
    program = """if True:
        import ctypes, socket, sys
        ucx, made = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
        ucx.dlf_ucx_listen.restype = ucx.dlf_ucx_connect.restype = ctypes.c_void_p
        ucx.dlf_error_message.restype = ctypes.c_char_p
        with socket.create_server(("127.0.0.1", 0)) as server:
            for error in (
                ucx.dlf_ucx_listen(None, 0, b"t", None, ctypes.byref(made)),
                ucx.dlf_ucx_connect(None, server.getsockname()[1], b"t", None, ctypes.c_int64(0), ctypes.byref(made)),
            ):
                print(ucx.dlf_error_message(ctypes.c_void_p(error)))"""
    said = run(sys.executable, "-c", program, LIBRARY, env=os.environ | {"LD_PRELOAD": str(old)})
    needed = re.search(r"'ucx', version: '>= ([\d.]+)'", (HERE.parent / "meson.build").read_text())[1]
    assert said.count(f"needs UCX {needed} or later, but UCX 1.13.1 was loaded") == 2
