import ctypes
import threading

import dlferry
import pytest
from driver import Driver, Gate

MEMORIES = ["cpu", "cuda", "cuda_host", "cuda_managed", "cuda:1"]


def context_or_skip(name):
    try:
        return dlferry.Context(name)
    except dlferry.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(params=MEMORIES)
def memory(request):
    return context_or_skip(request.param)


@pytest.fixture(params=MEMORIES)
def other_memory(request):
    return context_or_skip(request.param)


@pytest.fixture(autouse=True)
def no_misuse(capfd):
    """The stand-in reports what a real driver may forgive by luck, such as work on freed memory."""
    yield
    assert "stand-in CUDA driver:" not in capfd.readouterr().err


@pytest.fixture
def cuda():
    context_or_skip("cuda")
    return Driver()


@pytest.fixture
def standin(cuda):
    if not cuda.is_standin:
        pytest.skip("only the stand-in driver can be made to fail")
    return cuda


@pytest.fixture
def real_gpu(cuda):
    if cuda.is_standin:
        pytest.skip("other libraries cannot run on the stand-in driver")


@pytest.fixture
def streams(cuda):
    """Two non-blocking streams."""
    made = [cuda.make("cuStreamCreate", 1) for _ in range(2)]
    yield made
    for stream in made:
        cuda("cuStreamSynchronize", ctypes.c_void_p(stream))
        cuda("cuStreamDestroy", ctypes.c_void_p(stream))


@pytest.fixture
def gate(cuda, streams):
    made = Gate(cuda)
    # A call that wrongly waits behind the gate then fails its test, and does not hang the run.
    watchdog = threading.Timer(30, made.open)
    watchdog.start()
    yield made
    watchdog.cancel()
    made.open()
    cuda("cuCtxSynchronize")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    module = pytest.importorskip("jax")
    with module.default_device(module.devices("cpu")[0]):
        yield module
