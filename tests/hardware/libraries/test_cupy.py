import dlferry
import numpy as np
import pytest

ROUNDS = range(1, 5)
SPIN = """
extern "C" __global__ void spin(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {}
}
"""


@pytest.fixture
def hold(cupy):
    """A call keeps the current stream busy for about a tenth of a second."""
    spin = cupy.RawKernel(SPIN, "spin")
    return lambda: spin((1,), (1,), (np.int64(200_000_000),))


@pytest.fixture
def side_stream(cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        yield stream
    stream.synchronize()


def counting(library, rows, columns):
    return library.arange(rows * columns, dtype=np.int32).reshape(rows, columns)


def upload(cupy, value):
    return cupy.from_dlpack(dlferry.to(np.full((512, 512), value, np.float32), "cuda"))


def test_a_result_is_not_reused_while_its_consumers_stream_reads_it(cupy, side_stream, hold):
    outputs = []
    for value in ROUNDS:
        batch = upload(cupy, value)
        hold()
        outputs.append(batch * 2)
        del batch
    assert [np.unique(output.get()).tolist() for output in outputs] == [[2 * value] for value in ROUNDS]


def test_a_consumers_stream_may_be_destroyed_with_work_pending_before_the_result_is_dropped(cupy, hold):
    outputs = [cupy.empty((512, 512), np.float32) for _ in ROUNDS]
    for value, output in zip(ROUNDS, outputs, strict=True):
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            batch = upload(cupy, value)
            hold()
            cupy.add(batch, batch, out=output)
        del stream
        del batch
    cupy.cuda.Device().synchronize()
    assert [np.unique(output.get()).tolist() for output in outputs] == [[2 * value] for value in ROUNDS]


def test_a_copy_follows_the_work_on_its_sources_stream(cupy, side_stream, hold):
    src, dst = counting(cupy, 300, 200), np.empty((200, 300), np.int32)
    for value in ROUNDS:
        hold()
        src += 1
        dlferry.copy(dst, src[::-1].T)
        np.testing.assert_array_equal(dst, counting(np, 300, 200)[::-1].T + value)


def test_a_source_may_change_on_its_stream_after_a_non_blocking_copy(cupy, side_stream, hold):
    # The link takes milliseconds for this much, so an addition that did not wait would overtake the copy.
    src = cupy.zeros((8192, 4096), np.int32)
    dst = dlferry.empty(src.shape, "int32", "cuda_host")
    for value in ROUNDS:
        hold()
        event = dlferry.copy(dst, src, non_blocking=True)
        src += 1
        event.wait()
        assert (np.from_dlpack(dst) == value - 1).all()


def test_a_copy_is_captured_in_a_graph(cupy, side_stream):
    src, dst = counting(cupy, 300, 200), counting(cupy, 200, 300)
    # CuPy compiles a kernel at its first use.
    src += 0
    dlferry.copy(dst, src.T)
    dst.fill(0)
    side_stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    try:
        src += 1
        dlferry.copy(dst, src.T, non_blocking=True)
    finally:
        graph = side_stream.end_capture()
    assert not dst.get().any()
    for value in ROUNDS:
        graph.launch(stream=side_stream)
        np.testing.assert_array_equal(dst.get(), counting(np, 300, 200).T + value)


@pytest.mark.parametrize("kind", ["stream-ordered", "managed"])
def test_arrays_of_other_allocators_cross_and_come_back(cupy, side_stream, kind):
    allocator = cupy.cuda.malloc_managed if kind == "managed" else cupy.cuda.MemoryAsyncPool().malloc
    with cupy.cuda.using_allocator(allocator):
        src, dst = counting(cupy, 300, 200), cupy.zeros((200, 600), np.float32)
    dlferry.copy(dst[:, ::2], src.T)
    result = np.from_dlpack(dlferry.to(dst, "cpu", copy=True))
    np.testing.assert_array_equal(result[:, ::2], counting(np, 300, 200).T)
    assert not result[:, 1::2].any()


def test_a_tensor_passes_between_cupys_stream_and_pytorchs(cupy, torch, side_stream, hold):
    src = counting(cupy, 300, 200)
    with torch.cuda.stream(torch.cuda.Stream()):
        dst = torch.zeros(200, 300, dtype=torch.int32, device="cuda")
        for value in ROUNDS:
            hold()
            src += 1
            dlferry.copy(dst, src.T, non_blocking=True)
            np.testing.assert_array_equal(dst.cpu().numpy(), counting(np, 300, 200).T + value)
