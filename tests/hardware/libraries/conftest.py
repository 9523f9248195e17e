"""PyTorch, CuPy and JAX on a real GPU. None of them runs on the stand-in driver.

A test of ordering holds a stream back with a kernel that spins, so that a missing wait gives wrong values and not luck.
It plays its scenario several times, since the first use of a kernel or an allocation may itself wait for the GPU.
"""

import ctypes
import os

import dlferry
import pytest

# JAX would otherwise take three quarters of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def gpu():
    """It leaves dlferry's own first use of the GPU to each test."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no CUDA driver")
    if hasattr(driver, "standin_take_census") or driver.cuInit(0) != 0:
        pytest.skip("there is no real GPU")


@pytest.fixture
def torch(gpu):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return module


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(gpu):
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return module


@pytest.fixture
def partition(gpu):
    (context,) = dlferry.Context.partition([16])
    with context:
        yield context
