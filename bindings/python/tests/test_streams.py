import copy
import gc
import signal
import weakref
from ctypes import byref, c_uint64, c_void_p
from types import SimpleNamespace

import dlferry
import numpy as np
import pytest
from driver import Gate, filled, holds, on_host

STREAM_FORMS = {
    "integer": lambda handle: handle,
    "pytorch": lambda handle: SimpleNamespace(cuda_stream=handle),
    "cupy": lambda handle: SimpleNamespace(ptr=handle),
    "protocol": lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
}


@pytest.mark.parametrize("form", STREAM_FORMS)
@pytest.mark.parametrize("option", ["stream", "source_stream"])
def test_a_transfer_follows_the_work_on_its_streams(cuda, streams, gate, form, option):
    a, b = streams
    src, dst = filled(0), filled(0)
    gate.hold(a)
    cuda.fill(src, 7, a)
    event = dlferry.copy(dst, src, non_blocking=True, **{"stream": b, option: STREAM_FORMS[form](a)})
    assert not event.done
    assert not event.wait(timeout=0.002)
    gate.open()
    assert event.wait()
    assert event.done
    assert holds(dst, 7)


@pytest.mark.parametrize("call", ["copy", "copy_batch", "copy_indexed", "to"])
def test_a_dropped_source_lives_until_its_transfer_ends(cuda, streams, gate, call):
    dst = filled(0)
    src = np.from_dlpack(filled(7, "cuda_host"))
    alive = weakref.ref(src)
    options = {"stream": streams[0], "non_blocking": True}
    gate.hold(streams[0])
    if call == "to":
        dst = dlferry.to(src, "cuda", **options)
    elif call == "copy_batch":
        dlferry.copy_batch([dst], [src], **options)
    else:
        getattr(dlferry, call)(dst, src, **options)
    del src
    gc.collect()
    assert alive() is not None

    gate.open()
    cuda("cuStreamSynchronize", c_void_p(streams[0]))
    gc.collect()
    assert alive() is None
    assert holds(dst, 7)


def test_later_calls_free_a_finished_source_even_behind_a_stuck_transfer(cuda, streams, gate):
    a, b = streams
    stuck, dst, second_gate = (filled(0), filled(1)), filled(0), Gate(cuda)
    src = np.from_dlpack(filled(7, "cuda_host"))
    alive = weakref.ref(src)
    gate.hold(a)
    second_gate.hold(b)
    dlferry.copy(*stuck, stream=a, non_blocking=True)
    dlferry.copy(dst, src, stream=b, non_blocking=True)
    del src
    second_gate.open()
    cuda("cuStreamSynchronize", c_void_p(b))
    dlferry.empty(1, "int8")
    assert alive() is None


@pytest.mark.parametrize("consumer", ["own", None, 1, 2])
def test_an_export_orders_the_consumer_without_waiting(cuda, streams, gate, consumer):
    stream = streams[1] if consumer == "own" else consumer
    src, seen = filled(0), filled(0, "cuda_host")
    gate.hold(streams[0])
    cuda.fill(src, 7, streams[0])
    tensor = dlferry.to(src, "cuda", stream=streams[0], non_blocking=True)
    tensor.__dlpack__(stream=stream)
    cuda.copy(seen, tensor, stream)
    assert not tensor.event.done
    gate.open()
    cuda("cuStreamSynchronize", c_void_p(stream))
    assert (np.from_dlpack(seen) == 7).all()


def test_an_export_with_stream_minus_one_orders_nothing(cuda, streams, gate):
    dst, src = filled(0), filled(7)
    gate.hold(streams[0])
    dlferry.copy(dst, src, stream=streams[0], non_blocking=True)
    dst.__dlpack__(stream=-1)
    cuda("cuStreamSynchronize", None)
    assert not dst.event.done


@pytest.mark.parametrize("read", [np.from_dlpack, on_host])
def test_the_host_reads_a_pinned_result_only_once_it_is_written(streams, gate, read):
    dst, src = filled(0, "cuda_host"), filled(7)
    gate.hold(streams[0])
    dlferry.copy(dst, src, stream=streams[0], non_blocking=True)
    gate.open_soon()
    assert (read(dst) == 7).all()


ALIASES = {
    "a Tensor of a Tensor": lambda tensor: (tensor, dlferry.to(tensor, "cpu")),
    "the Tensor behind one": lambda tensor: (dlferry.to(tensor, "cpu"), tensor),
    "a Tensor of a view": lambda tensor: (tensor, dlferry.to(np.from_dlpack(tensor)[1:], "cpu")),
    "a Tensor of the destination": lambda tensor: (view := np.from_dlpack(tensor), dlferry.to(view, "cpu")),
}


@pytest.mark.parametrize("read", [np.from_dlpack, np.asarray, on_host, lambda t: np.asarray(copy.deepcopy(t))])
@pytest.mark.parametrize("alias", ALIASES)
def test_every_alias_follows_the_last_write(streams, gate, alias, read):
    (dst, other), src = ALIASES[alias](filled(0, "cuda_host")), filled(7)
    gate.hold(streams[0])
    dlferry.copy(dst, src, stream=streams[0], non_blocking=True)
    gate.open_soon()
    assert (read(other) == 7).all()


def test_an_alias_has_the_event_of_the_last_write(cuda):
    tensor = filled(0, "cuda_host")
    alias = dlferry.to(tensor, "cpu")
    assert dlferry.copy(tensor, filled(7), non_blocking=True) is alias.event


def test_a_transfer_follows_a_write_to_another_librarys_view_but_none_beside_it(streams, gate):
    view, src, seen = np.from_dlpack(filled(0, "cuda_host")), dlferry.to(np.int32([7] * 8), "cuda"), np.ones(8)
    gate.hold(streams[0])
    event = dlferry.copy_batch([view[0], view[2]], [src, src], stream=streams[0], non_blocking=True)
    dlferry.copy(seen, view[1])
    assert not event.done
    gate.open_soon()
    dlferry.copy(seen, view[2, ::-1])
    assert (seen == 7).all()


def test_explaining_waits_for_nothing(streams, gate):
    dst, src = filled(0, "cuda_host"), filled(7)
    gate.hold(streams[0])
    event = dlferry.copy(dst, src, stream=streams[0], non_blocking=True)
    dlferry.explain(src, dst)
    assert not event.done


def test_a_tensor_carries_its_order_to_another_stream(streams, gate):
    a, b = streams
    src, middle, dst = filled(7), filled(0), filled(0)
    gate.hold(a)
    dlferry.copy(middle, src, stream=a, non_blocking=True)
    event = dlferry.copy(dst, middle, stream=b, non_blocking=True)
    assert not event.done
    gate.open()
    assert holds(dst, 7)


def test_an_event_orders_another_stream(cuda, streams, gate):
    a, b = streams
    src, dst, seen = filled(7), filled(0), filled(0, "cuda_host")
    gate.hold(a)
    dlferry.copy(dst, src, stream=a, non_blocking=True).order(b)
    cuda.copy(seen, dst, b)
    gate.open()
    cuda("cuStreamSynchronize", c_void_p(b))
    assert (np.from_dlpack(seen) == 7).all()


def test_a_recorded_stream_keeps_the_block_from_being_reused(cuda, streams, gate):
    a, b = streams
    first, second, seen = filled(1), filled(2), filled(0, "cuda_host")
    tensor = dlferry.to(dlferry.to(first, "cuda", stream=a, copy=True), "cuda")
    tensor.record_stream(b)
    gate.hold(b)
    cuda.copy(seen, tensor, b)
    del tensor
    other = dlferry.to(second, "cuda", stream=a, non_blocking=True)
    other.event.wait(timeout=0.01)
    gate.open()
    cuda("cuStreamSynchronize", c_void_p(b))
    assert (np.from_dlpack(seen) == 1).all()


def test_a_recorded_stream_object_outlives_the_tensor(streams):
    stream = type("Stream", (), {"ptr": streams[0]})()
    alive = weakref.ref(stream)
    tensor = filled(0)
    tensor.record_stream(stream)
    capsule = tensor.__dlpack__()
    del stream, tensor
    assert alive() is not None
    del capsule
    assert alive() is None


def test_a_captured_indexed_copy_is_replayed_with_new_indexes(cuda, streams):
    rows = np.arange(32, dtype=np.int32).reshape(4, 8)
    src, dst = dlferry.to(rows, "cuda"), dlferry.empty((2, 8), "int32", "cuda")
    index = dlferry.to(np.int32([0, 1]), "cuda")
    stream, graph = c_void_p(streams[0]), c_void_p()
    dlferry.copy_indexed(dst, src, src_index=index, stream=streams[0])
    cuda("cuStreamBeginCapture", stream, 0)
    dlferry.copy_indexed(dst, src, src_index=index, stream=streams[0], non_blocking=True)
    cuda("cuStreamEndCapture", stream, byref(graph))
    runnable = c_void_p(cuda.make("cuGraphInstantiateWithFlags", graph, c_uint64(0)))

    dlferry.copy(index, np.int32([3, 2]))
    cuda("cuGraphLaunch", runnable, stream)
    cuda("cuStreamSynchronize", stream)
    np.testing.assert_array_equal(on_host(dst), rows[[3, 2]])
    cuda("cuGraphExecDestroy", runnable)
    cuda("cuGraphDestroy", graph)


def test_a_blocked_transfer_lets_other_threads_run(streams, gate):
    dst = filled(0)
    gate.hold(streams[0])
    gate.open_soon()
    dlferry.copy(dst, np.full((4, 8), 7), stream=streams[0])
    assert gate.flag[0] == 1
    assert holds(dst, 7)


def test_a_wait_can_be_interrupted(streams, gate):
    dst, src = filled(0), filled(7)
    gate.hold(streams[0])
    event = dlferry.copy(dst, src, stream=streams[0], non_blocking=True)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        event.wait()
    signal.signal(signal.SIGALRM, previous)
