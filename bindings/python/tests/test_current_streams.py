"""With no `stream`, a transfer follows the current stream of each tensor's library."""

import sys
from ctypes import c_void_p
from types import SimpleNamespace

import dlferry
import mocks
import numpy as np
import pytest
from driver import filled, holds, on_host

MAKERS = {
    "pytorch": ("torch", lambda cuda: mocks.pytorch(cuda, has_table=True)),
    "pytorch without the table": ("torch", lambda cuda: mocks.pytorch(cuda, has_table=False)),
    "cupy": ("cupy", mocks.cupy),
}


@pytest.fixture
def load(cuda, monkeypatch):
    def load(kind):
        name, make = MAKERS[kind]
        monkeypatch.setitem(sys.modules, name, make(cuda))
        return sys.modules[name]

    return load


@pytest.fixture(params=MAKERS)
def library(request, load):
    return load(request.param)


@pytest.fixture(params=["pytorch", "pytorch without the table"])
def pytorch(request, load):
    return load(request.param)


def pinned(pytorch, value):
    tensor = pytorch.Tensor(dlferry.to(filled(value, "cuda_host"), "cpu"))
    tensor.pinned = True
    return tensor


@pytest.mark.parametrize("dst_kind", ["the library's", "a Tensor", "new"])
def test_later_work_of_the_source_waits_for_a_non_blocking_copy(cuda, streams, gate, library, dst_kind):
    src, dst = library.array(filled(0)), filled(0)
    # Only a transfer that the library's stream does not order would be held up here.
    gate.hold(0)
    with library.stream(streams[0]):
        src.fill(7)
        if dst_kind == "new":
            dst = dlferry.to(src, "cuda", non_blocking=True)
        else:
            dlferry.copy(dst if dst_kind == "a Tensor" else library.array(dst), src, non_blocking=True)
        src.fill(8)
    gate.open_soon()
    cuda("cuStreamSynchronize", c_void_p(streams[0]))
    assert holds(dst, 7)


def test_later_work_of_the_destination_sees_a_non_blocking_copy(cuda, streams, library):
    dst, src, seen = library.array(filled(0)), filled(7), filled(0, "cuda_host")
    with library.stream(streams[0]):
        dlferry.copy(dst, src, non_blocking=True)
    cuda.copy(seen, dst, streams[0])
    cuda("cuStreamSynchronize", c_void_p(streams[0]))
    assert (np.from_dlpack(seen) == 7).all()


def test_a_side_stream_is_not_held_up_by_the_default_one(cuda, streams, gate, library):
    dst, src = library.array(filled(0)), library.array(filled(7))
    gate.hold(0)
    with library.stream(streams[0]):
        assert dlferry.copy(dst, src, non_blocking=True).wait(timeout=10)


def test_a_tensor_of_ours_is_still_ordered_by_the_default_stream(cuda, streams, library):
    dst, src = library.array(filled(0)), filled(0)
    cuda.fill(src, 7, 0)
    with library.stream(streams[0]):
        dlferry.copy(dst, src)
    assert holds(dst.tensor, 7)


def test_a_result_that_shares_memory_is_ordered_by_that_library_too(streams, library):
    x = library.array(filled(0))
    alias = dlferry.to(x, "cuda")
    with library.stream(streams[0]):
        x.fill(7)
        assert holds(alias, 7)


READS = {
    "on the host": on_host,
    "shared": lambda x: np.from_dlpack(dlferry.to(x, "cpu")),
    "uploaded": lambda x: on_host(dlferry.to(x, "cuda", non_blocking=True)),
}


@pytest.mark.parametrize("is_side_stream", [False, True])
@pytest.mark.parametrize("read", READS)
def test_a_pinned_tensor_is_read_once_pytorch_has_filled_it(cuda, streams, pytorch, read, is_side_stream):
    x, values, stream = pinned(pytorch, 0), filled(7), streams[0] if is_side_stream else 0
    with pytorch.stream(stream):
        cuda.copy(x, values, stream)
        assert (READS[read](x) == 7).all()


def test_a_small_copy_that_waits_for_a_pinned_tensor_lets_other_threads_run(cuda, streams, gate, pytorch):
    x, values, seen = pinned(pytorch, 0), filled(7), np.zeros((4, 8))
    gate.hold(streams[0])
    cuda.copy(x, values, streams[0])
    gate.open_soon()
    with pytorch.stream(streams[0]):
        dlferry.copy(seen, x)
    assert (seen == 7).all()


def test_a_pageable_tensor_waits_for_no_stream(streams, gate, pytorch):
    x = pytorch.Tensor(filled(7, "cpu"))
    gate.hold(streams[0])
    with pytorch.stream(streams[0]):
        assert holds(x, 7)
    assert not gate.flag[0]


def test_a_named_stream_is_not_held_up_by_the_current_stream_of_a_pinned_tensor(streams, gate, pytorch):
    x, dst = pinned(pytorch, 7), filled(0)
    gate.hold(streams[0])
    with pytorch.stream(streams[0]):
        assert dlferry.copy(dst, x, stream=streams[1], non_blocking=True).wait(timeout=10)


@pytest.mark.parametrize("memory", ["cuda", "cuda:1"], indirect=True)
def test_three_libraries_are_each_ordered_in_both_directions(cuda, streams, load, memory):
    torch, cupy = load("pytorch"), load("cupy")
    a, b, c = torch.array(filled(0)), cupy.array(filled(0)), filled(0)
    dsts = [filled(0, memory) for _ in range(3)]
    with torch.stream(streams[0]), cupy.stream(streams[1]):
        a.fill(1), b.fill(2), cuda.fill(c, 3, 0)
        dlferry.copy_batch(dsts, [a, b, c], non_blocking=True)
        a.fill(9), b.fill(9)
    for stream in streams:
        cuda("cuStreamSynchronize", c_void_p(stream))
    assert [on_host(dst).max() for dst in dsts] == [1, 2, 3]


@pytest.mark.parametrize("ours", [None, "dst", "src"])
def test_a_copy_is_captured_on_the_current_stream(cuda, streams, library, ours):
    tensors = {"dst": filled(0), "src": filled(1)}
    arguments = {name: tensor if name == ours else library.array(tensor) for name, tensor in tensors.items()}
    with library.stream(streams[0]), cuda.capture(streams[0]) as replay:
        dlferry.copy(**arguments, non_blocking=True)
    assert holds(tensors["dst"], 0)
    dlferry.copy(tensors["src"], filled(7))
    replay()
    assert holds(tensors["dst"], 7)


def test_each_run_of_a_plan_follows_the_stream_that_is_current_then(cuda, streams, library):
    srcs, dsts = ([library.array(filled(0)) for _ in range(3)] for _ in range(2))
    plan = dlferry.prepare(dsts, srcs)
    for value, (current, named) in enumerate([(streams[0], None), (streams[1], None), (streams[0], streams[1])], 1):
        with library.stream(current):
            srcs[2].fill(value)
            plan.run(stream=named)
        assert holds(dsts[2].tensor, value)

    with library.stream(streams[0]), cuda.capture(streams[0]) as replay:
        plan.run(non_blocking=True)
    dlferry.copy(srcs[1].tensor, filled(9))
    replay()
    assert holds(dsts[1].tensor, 9)


def test_a_background_transfer_follows_the_current_stream_without_waiting(streams, gate, library):
    src, dst = library.array(filled(0)), np.zeros((4, 8))
    gate.hold(streams[0])
    with library.stream(streams[0]):
        src.fill(7)
        event = dlferry.copy(dst, src, background=True)
    assert not event.done
    gate.open()
    assert event.wait()
    assert (dst == 7).all()


def test_a_blocking_copy_is_refused_with_the_capture_intact(cuda, streams, library):
    dst, src = library.array(filled(0)), library.array(filled(1))
    with library.stream(streams[0]), cuda.capture(streams[0]) as replay:
        with pytest.raises(dlferry.UnsupportedError, match="capturing"):
            dlferry.copy(dst, src)
        dst.fill(7)
    replay()
    assert holds(dst.tensor, 7)


@pytest.mark.parametrize("stream", [None, -1, "other"])
def test_jax_is_given_only_streams_that_it_understands(cuda, streams, stream):
    x = mocks.jax(cuda, streams[0]).array(filled(0))
    x.fill(7)
    assert holds(dlferry.to(x, "cpu", stream=streams[1] if stream == "other" else stream), 7)


@pytest.mark.parametrize("memory", ["cuda", "cuda_managed"], indirect=True)
@pytest.mark.parametrize("way", ["from_dlpack", "the array interface"])
@pytest.mark.parametrize("is_destroyed", [False, True])
def test_a_block_is_not_reused_while_a_consumers_stream_reads_it(cuda, gate, load, memory, way, is_destroyed):
    cupy, stream = load("cupy"), cuda.make("cuStreamCreate", 1)
    seen = [filled(0, "cuda_host") for _ in range(4)]
    gate.hold(stream)
    gate.open_soon()
    with cupy.stream(stream):
        for value, out in enumerate(seen):
            tensor = filled(value, memory)
            if way == "from_dlpack":
                batch = mocks.consume(cupy, tensor)
            else:
                batch = SimpleNamespace(address=tensor.__cuda_array_interface__["data"][0], shape=(4, 8), of=tensor)
            cuda.copy(out, batch, stream)
            if is_destroyed and out is seen[-1]:
                cuda("cuStreamDestroy", c_void_p(stream))
            del batch, tensor
    filled(9, memory)
    cuda("cuCtxSynchronize")
    assert [np.from_dlpack(out).max() for out in seen] == [0, 1, 2, 3]
    if not is_destroyed:
        cuda("cuStreamDestroy", c_void_p(stream))
