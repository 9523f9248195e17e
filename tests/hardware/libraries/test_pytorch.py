import os

import dlferry
import numpy as np
import pytest

# About a tenth of a second.
CYCLES = 200_000_000
ROUNDS = range(1, 5)


@pytest.fixture
def side_stream(torch):
    """PyTorch's streams do not wait for the legacy default stream, nor it for them."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        yield stream
    torch.cuda.synchronize()


def counting(torch, *shape):
    return torch.arange(int(np.prod(shape)), dtype=torch.int32, device="cuda").view(shape)


def test_a_result_is_not_reused_while_its_consumers_stream_reads_it(torch, side_stream):
    outputs = []
    for value in ROUNDS:
        batch = torch.from_dlpack(dlferry.to(np.full((512, 512), value, np.float32), "cuda"))
        torch.cuda._sleep(CYCLES)
        outputs.append(batch * 2)
        del batch
    assert [output.unique().tolist() for output in outputs] == [[2 * value] for value in ROUNDS]


def test_a_copy_follows_the_work_on_its_sources_stream(torch, side_stream):
    src, dst = counting(torch, 300, 200), np.empty((200, 300), np.int32)
    for value in ROUNDS:
        torch.cuda._sleep(CYCLES)
        src.add_(1)
        dlferry.copy(dst, src.T)
        np.testing.assert_array_equal(dst, np.arange(60_000).reshape(300, 200).T + value)


def test_a_source_may_change_on_its_stream_after_a_non_blocking_copy(torch, side_stream):
    # The link takes milliseconds for this much, so an addition that did not wait would overtake the copy.
    src = torch.zeros(8192, 4096, dtype=torch.int32, device="cuda")
    dst = torch.empty(src.shape, dtype=src.dtype, pin_memory=True)
    for value in ROUNDS:
        torch.cuda._sleep(CYCLES)
        event = dlferry.copy(dst, src, non_blocking=True)
        src.add_(1)
        event.wait()
        assert (dst.min().item(), dst.max().item()) == (value - 1, value - 1)


def test_a_pinned_source_is_read_after_its_stream_has_filled_it(torch, side_stream):
    on_gpu = torch.zeros(512, 512, dtype=torch.int32, device="cuda")
    pinned = torch.zeros(on_gpu.shape, dtype=on_gpu.dtype, pin_memory=True)
    for value in ROUNDS:
        torch.cuda._sleep(CYCLES)
        pinned.copy_(on_gpu.add_(1), non_blocking=True)
        assert torch.from_dlpack(dlferry.to(pinned, "cuda")).unique().tolist() == [value]


def test_a_destination_is_written_between_the_work_before_and_after_it(torch, side_stream):
    dst = torch.zeros(512, 512, dtype=torch.int32, device="cuda")
    for value in ROUNDS:
        src = torch.full(dst.shape, value, dtype=dst.dtype).pin_memory()
        torch.cuda._sleep(CYCLES)
        before = dst.clone()
        dlferry.copy(dst, src, non_blocking=True)
        after = dst.clone()
        assert (before.unique().tolist(), after.unique().tolist()) == ([value - 1], [value])


def check_capture(torch, dst, src):
    graph, start = torch.cuda.CUDAGraph(), src.clone()
    dst.zero_()
    with torch.cuda.graph(graph):
        src.add_(1)
        dlferry.copy(dst, src.T, non_blocking=True)
    assert not dst.any().item()
    for value in ROUNDS:
        graph.replay()
        torch.cuda.synchronize()
        assert torch.equal(dst.cpu(), (start.T + value).cpu())


def test_a_copy_is_captured_in_a_graph(torch):
    src = counting(torch, 300, 200)
    for dst in counting(torch, 200, 300), torch.empty(200, 300, dtype=src.dtype, pin_memory=True):
        dlferry.copy(dst, src.T)
        check_capture(torch, dst, src)


def test_a_copy_is_captured_with_no_warm_up(torch):
    check_capture(torch, counting(torch, 200, 300), counting(torch, 300, 200))


def test_a_copy_that_cannot_be_captured_is_refused_and_the_capture_goes_on(torch):
    graph, src, pageable = torch.cuda.CUDAGraph(), counting(torch, 6), np.empty(6, np.int32)
    dlferry.copy(pageable, src)
    with torch.cuda.graph(graph):
        with pytest.raises(dlferry.UnsupportedError):
            dlferry.copy(pageable, src, non_blocking=True)
        src.add_(1)
    graph.replay()
    assert src.tolist() == [1, 2, 3, 4, 5, 6]


def test_a_tensor_may_span_many_of_the_allocators_pieces(torch):
    """An expandable segment is mapped in pieces of 20 MiB. The proof runs this file under each allocator."""
    src = counting(torch, 8192, 4100)
    settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    if "expandable_segments:True" in settings:
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    if "backend:cudaMallocAsync" in settings:
        assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"

    turned, flat = counting(torch, 4100, 8192), torch.zeros_like(src)
    dlferry.copy(turned, src.T)
    dlferry.copy(flat, dlferry.to(src, "cpu"))
    assert torch.equal(turned, src.T)
    assert torch.equal(flat, src)

    # The next tensor may lie on pages that were unmapped and mapped again.
    del turned, flat
    torch.cuda.empty_cache()
    part = torch.zeros_like(src)[1:, 3:]
    dlferry.copy(part, src[:-1, :-3])
    assert torch.equal(part, src[:-1, :-3])


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float64", "int32"])
def test_conversions_equal_pytorchs_in_every_direction(torch, name):
    dtype = getattr(torch, name)
    torch.manual_seed(1)
    on_host = torch.randn(5, 67, 33, 24) * 20
    expected = on_host.permute(0, 3, 1, 2).contiguous().to(dtype).view(torch.uint8)
    for src in on_host, on_host.pin_memory(), on_host.cuda():
        for device in "cpu", "cuda":
            result = torch.from_dlpack(dlferry.to(src, device, dtype=dtype, axes=(0, 3, 1, 2)))
            assert (result.dtype, result.device.type) == (dtype, device)
            assert torch.equal(result.view(torch.uint8).cpu(), expected)


def test_a_partition_moves_pytorchs_tensors_in_the_order_of_their_stream(torch, side_stream, partition):
    src, dst = counting(torch, 300, 200), counting(torch, 200, 300)
    for _ in ROUNDS:
        torch.cuda._sleep(CYCLES)
        src.add_(1)
        dlferry.copy(dst, src.T, run_on=partition, non_blocking=True)
        assert torch.equal(dst, src.T)
