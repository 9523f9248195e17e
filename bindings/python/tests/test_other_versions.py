"""Real libraries that cannot share the tests' environment. pip installs each into a folder of its own, once."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def installed(requirement):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dlferry/python"
    folder = cache / f"{requirement.replace('==', '-')}-{sys.implementation.cache_tag}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            subprocess.run([*pip, "--only-binary=:all:", "--target", f"{scratch}/package", requirement], check=True)
            Path(scratch, "package").rename(folder)
    return folder


def run_with(requirement, source, **environment):
    path = f"{installed(requirement)}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"
    subprocess.run([sys.executable, "-c", source], env=os.environ | environment | {"PYTHONPATH": path}, check=True)


def test_numpy_1_26_behaves_as_2_does():
    source = """if True:
        import pickle, dlferry, ml_dtypes, numpy as np, pytest
        assert np.__version__ == "1.26.4"
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        fixed = x.copy()
        fixed.flags.writeable = False
        repeated = np.broadcast_to(x[0], (2, 3))
        for source in x, x.T, fixed, fixed[::-1, 1:], repeated, x.astype(ml_dtypes.bfloat16), x > 2:
            for result in dlferry.to(source, "cpu"), pickle.loads(pickle.dumps(dlferry.to(source, "cpu"))):
                np.testing.assert_array_equal(np.asarray(result), source, strict=True)

        shared = np.asarray(dlferry.to(fixed, "cpu"))
        assert shared.ctypes.data == fixed.ctypes.data and not shared.flags.writeable
        with pytest.raises(dlferry.InvalidArgumentError, match="read-only"):
            dlferry.copy(fixed, x)

        tensor = dlferry.empty((2, 3), "float32")
        dlferry.copy(np.asarray(tensor), fixed)
        assert np.from_dlpack(tensor).tolist() == np.array(tensor, int).tolist() == x.tolist()
        with pytest.raises(TypeError, match="not bool"):
            dlferry.copy_indexed(x, fixed, src_index=list(np.array([True, False])))
        with pytest.raises(dlferry.InvalidArgumentError, match="masked"):
            dlferry.to(np.ma.masked_equal(x, 1), "cpu")
    """
    run_with("numpy==1.26.4", source)


def test_a_transfer_is_ordered_with_the_sycl_queue_of_dpctl_and_of_pytorch():
    runtimes = Path(os.environ.get("DLFERRY_RUNTIMES") or pytest.skip("./dev installs the oneAPI runtime"))
    source = """if True:
        import os, sys, dlferry, dpctl.tensor as dpt, numpy as np
        from types import SimpleNamespace as Names
        dlferry.load_plugin(os.environ["DLFERRY_ONE_API_PLUGIN"])

        # PyTorch's XPU needs a GPU. As there, this __dlpack__ orders nothing, and the work is on the current stream.
        class Tensor:
            __module__ = "torch"
            requires_grad, is_cpu, device = False, False, "xpu:0"
            is_neg = is_conj = storage_offset = untyped_storage = data_ptr = lambda self: 0
            def __init__(self, array):
                self.array = array
            def __dlpack__(self, **options):
                return self.array.__dlpack__(**options)
        class dpnp_array:
            __module__, __init__, __dlpack__ = "dpnp.dpnp_array", Tensor.__init__, Tensor.__dlpack__
            sycl_queue = property(lambda self: self.array.sycl_queue)
        x, y = dpt.zeros(1 << 20, dtype="int32"), dpt.zeros(1 << 20, dtype="int32")
        sys.modules["torch"] = Names(
            Tensor=Tensor,
            version=Names(cuda=None, hip=None, xpu="20250301"),
            __version__="2.10.0+xpu",
            _C=Names(_increment_version=id),
            xpu=Names(current_stream={"xpu:0": Names(synchronize=x.sycl_queue.wait)}.get),
        )

        for turn, form in enumerate([lambda array: array, Tensor, dpnp_array] * 4, 1):
            for _ in range(20):
                x += 1
            assert (np.asarray(dlferry.to(form(x), "cpu")) == 20 * turn).all()
            assert dlferry.copy(form(y), form(x), non_blocking=True).done
            assert (dpt.asnumpy(y) == 20 * turn).all()
    """
    # This release is the one that was built with the runtime in plugins/runtimes.
    vendors = runtimes / "etc/OpenCL/vendors/intel-ocl-cpu.icd"
    run_with("dpctl==0.21.1", source, LD_LIBRARY_PATH=str(runtimes / "lib"), OCL_ICD_VENDORS=str(vendors))
