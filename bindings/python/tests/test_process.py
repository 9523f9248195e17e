"""Threads, forks, exit, and the package as a whole."""

import ast
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dlferry
import numpy as np
import pytest
from driver import on_host


def run_program(source):
    finished = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_threads_transfer_at_once(memory):
    def work(seed):
        for x in np.random.default_rng(seed).integers(100, size=(10, 17, 33)):
            there = dlferry.to(x, memory, dtype="int16")
            turned = dlferry.to(there, memory, axes=(1, 0), non_blocking=True)
            del there
            np.testing.assert_array_equal(on_host(turned), x.T)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_forked_child_has_the_host_and_is_told_that_it_has_no_gpu(cuda):
    assert "ok" in run_program("""if True:
        import os, warnings, numpy as np, dlferry
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.arange(1 << 20).reshape(1024, 1024)
        def turn():
            assert (np.from_dlpack(dlferry.to(x, "cpu", axes=(1, 0))) == x.T).all()
        turn()
        inherited = dlferry.to(dlferry.to(x[0], "cuda"), "cuda", non_blocking=True)
        if os.fork() == 0:
            turn()
            try:
                dlferry.to(x, "cuda")
            except dlferry.UnavailableError:
                del inherited
                print("ok")
        else:
            assert os.wait()[1] == 0
    """)


def test_forked_workers_transfer_while_the_parents_threads_do():
    run_program("""if True:
        import multiprocessing, threading, warnings, numpy as np, dlferry
        warnings.simplefilter("ignore", DeprecationWarning)
        def turn(seed):
            x = np.arange(seed, seed + (1 << 20), dtype=np.int32).reshape(1024, 1024)
            return (np.from_dlpack(dlferry.to(x, "cpu", axes=(1, 0))) == x.T).all()
        def keep_busy():
            x = dlferry.empty((1024, 1024), "int32")
            while not stop.is_set():
                dlferry.to(x, "cpu", axes=(1, 0))
        stop = threading.Event()
        threading.Thread(target=keep_busy).start()
        try:
            # Each task gets a worker of its own, forked at another moment.
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                assert all(pool.map(turn, range(16), chunksize=1))
        finally:
            stop.set()
    """)


def test_exit_is_clean_with_daemon_threads_in_a_transfer():
    run_program("""if True:
        import collections, functools, itertools, threading, time, dlferry
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)  # lets the threads come back while the interpreter exits
        slow = Slow()
        kept = dlferry.empty(1 << 16, "int8")
        capsule = kept.__dlpack__()
        # Threads that run no code of this module do not keep `slow` alive.
        for _ in range(3):
            transfers = map(functools.partial(dlferry.copy, kept), itertools.repeat(dlferry.empty(1 << 16, "int8")))
            threading.Thread(target=collections.deque, args=(transfers, 0), daemon=True).start()
        time.sleep(0.02)
    """)


DAEMONS = {
    "in a legacy deleter": "dlferry.to(Producer(0, None), 'cpu', non_blocking=True)",
    "in an alias's deleter": "dlferry.to(np.ones(8), 'cpu')",
    "in __dlpack__": "dlferry.copy(np.ones(8), Producer(0.001, (1, 0)))",
    "in an iterator": "dlferry.copy_batch([np.ones(8)], (time.sleep(0.001) or np.ones(8) for _ in 'x'))",
}


@pytest.mark.parametrize("call", DAEMONS)
def test_exit_is_clean_with_daemon_threads_in_pythons_hands(call):
    run_program(f"""if True:
        import sys, threading, time, numpy as np, dlferry
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # lets the threads come back while the interpreter exits
        sys.modules["slow"] = Slow()
        class Producer:
            def __init__(self, seconds, version):
                self.seconds, self.version = seconds, version
            def __dlpack__(self, **options):
                time.sleep(self.seconds)
                return np.ones(8).__dlpack__(max_version=self.version)
        def loop():
            while True:
                {DAEMONS[call]}
        for _ in range(4):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.05)
    """)


def test_exit_is_clean_with_background_transfers_in_flight():
    run_program("""if True:
        import numpy as np, dlferry
        for _ in range(8):
            dlferry.copy(np.empty((1024, 1024)), np.ones((1024, 1024), np.int8).T, background=True)
    """)


def test_the_package_needs_no_numpy():
    run_program("""if True:
        import sys
        sys.modules["numpy"] = None
        import dlferry
        assert dlferry.to(dlferry.empty(3, int), "cpu", dtype=float, scale=[1, 2, 3]).dtype == "float64"
    """)


def test_the_package_loads_no_ucx():
    mapped = run_program("import dlferry; print(open('/proc/self/maps').read())")
    assert "libdlferry.so" in mapped
    assert not re.search("libdlferry-ucx|libucp", mapped)


def test_the_stubs_declare_what_the_module_has():
    def declared(body):
        names = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        return {name for name in names if not name.startswith("_")}

    def present(namespace):
        return {name for name in vars(namespace) if not name.startswith("_")}

    stubs = ast.parse((Path(dlferry.__file__).parent / "_native.pyi").read_text()).body
    assert declared(stubs) == present(dlferry._native)
    of_ucx = {"Arrival", "Connection", "Listener", "connect", "listen"}
    assert declared(stubs) - set(dlferry.__all__) == of_ucx
    for node in stubs:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            assert declared(node.body) == present(getattr(dlferry._native, node.name))


def test_the_programs_in_the_docs_run(cuda):
    page = Path(__file__).parents[3] / "docs/python.md"
    if not page.exists():
        pytest.skip("the tests are away from the source tree")
    programs = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert programs
    for program in [program for program in programs if "ucx" not in program]:
        run_program(program)
