"""PyTorch, CuPy and JAX on a GPU, as their sources behave, over dlferry's memory and the driver's own calls.

Each is a function that gives a module. dlferry knows a library by the names of its classes, so the tests put that
module in sys.modules.
"""

from contextlib import contextmanager
from ctypes import c_void_p
from types import SimpleNamespace

from producers import with_exchange_table

LEGACY, PER_THREAD = 1, 2


class Library:
    """What they share: a current stream, and arrays whose work is queued on it."""

    def __init__(self, cuda):
        self.driver = cuda
        self.current = 0

    @contextmanager
    def stream(self, handle):
        previous, self.current = self.current, handle
        try:
            yield
        finally:
            self.current = previous

    def order_before(self, stream):
        if (stream or LEGACY) != (self.current or LEGACY):
            self.driver.order(self.current, stream)


class Array:
    def __init__(self, tensor):
        self.tensor = tensor
        self.address, self.shape = tensor.address, tensor.shape

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def capsule(self, **options):
        return self.tensor.__dlpack__(stream=-1, **options)

    def fill(self, value):
        self.library.driver.fill(self, value, self.library.current)


def consume(library, source):
    """from_dlpack: the result holds only the capsule, and nothing is recorded for the stream that uses it."""
    capsule = source.__dlpack__(stream=library.current or LEGACY, max_version=(1, 0))
    return SimpleNamespace(capsule=capsule, address=source.address, shape=source.shape)


def pytorch(cuda, has_table):
    torch = Library(cuda)

    class Tensor(Array):
        __module__ = "torch"
        library, requires_grad, pinned = torch, False, False

        def is_neg(self):
            return False

        is_conj = is_neg

        def storage_offset(self):
            return 0

        def untyped_storage(self):
            return self.tensor

        def data_ptr(self):
            return self.tensor.address

        def is_pinned(self):
            return self.pinned

        def __dlpack_device__(self):
            return (3, 0) if self.pinned else super().__dlpack_device__()

        def __dlpack__(self, *, stream=-1, max_version=None):
            if self.tensor.device == "cpu":
                assert stream in (None, -1), "stream should be None on cpu."
            elif stream == PER_THREAD:
                raise BufferError("per-thread default stream is not supported.")
            elif stream != -1:
                assert stream != 0
                torch.order_before(stream)
            return self.capsule(max_version=max_version)

    if has_table:
        torch.table = with_exchange_table(lambda: torch.current)
        Tensor.__dlpack_c_exchange_api__ = torch.table.__dlpack_c_exchange_api__
    torch.Tensor = Tensor
    torch.version = SimpleNamespace(cuda="13.0", hip=None)
    torch.__version__ = "2.11.0+cu130"
    torch._C = SimpleNamespace(_increment_version=lambda tensors: None)
    torch.cuda = SimpleNamespace(
        is_initialized=lambda: True, current_stream=lambda device=None: SimpleNamespace(cuda_stream=torch.current)
    )
    torch.array = Tensor
    return torch


def cupy(cuda):
    cp = Library(cuda)

    class ndarray(Array):
        __module__ = "cupy"
        library = cp

        def __dlpack__(self, *, stream=None, max_version=None):
            assert stream is None or stream == -1 or stream > 0
            if stream != -1:
                cp.order_before(stream)
            return self.capsule(max_version=max_version)

    cp.cuda = SimpleNamespace(get_current_stream=lambda device_id=-1: SimpleNamespace(ptr=cp.current))
    cp.array = ndarray
    return cp


def jax(cuda, stream):
    """Its work is on a stream of its own, which it tells nobody."""
    module = Library(cuda)
    module.current = stream

    class ArrayImpl(Array):
        __module__ = "jaxlib._jax"
        library = module

        def __dlpack__(self, *, stream=None, max_version=None):
            if stream is None:
                cuda("cuStreamSynchronize", c_void_p(module.current))
            else:
                assert stream != -1, "any integer is taken for a handle"
                cuda.order(module.current, stream)
            return self.capsule()

    module.array = ArrayImpl
    return module
