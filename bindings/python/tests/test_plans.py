"""Prepared transfers, and streams of one's own."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import dlferry
import numpy as np
import pytest
from dlferry import InvalidArgumentError
from driver import filled, holds, on_host
from producers import Foreign

ROWS = np.arange(12, dtype=np.int32).reshape(3, 4)


def test_each_run_reads_the_source_and_the_factors_afresh(memory, other_memory):
    src, dst = dlferry.to(ROWS, memory, copy=True), dlferry.to(np.zeros((4, 3), np.float32), other_memory)
    scale = np.float32([1])
    plan = dlferry.prepare(dst, src, axes=(1, 0), scale=scale, bias=0.5)
    assert holds(dst, 0)
    for turn in 1, 2:
        dlferry.copy(src, ROWS + turn)
        scale[0] = turn
        assert plan.run() is None
        np.testing.assert_array_equal(on_host(dst), (ROWS + turn).T * turn + 0.5)


def test_two_lists_are_a_batch(memory):
    srcs, dsts = [ROWS.copy(), np.arange(3.0)], (dlferry.empty((3, 4), "int8", memory), np.zeros(3))
    plan = dlferry.prepare(dsts, srcs)
    srcs[0] += 1
    assert plan.run(non_blocking=True).wait()
    assert [on_host(dst).tolist() for dst in dsts] == [(ROWS + 1).tolist(), [0, 1, 2]]


@pytest.mark.parametrize("memory", ["cpu", "cuda"], indirect=True)
def test_each_run_reads_an_index_afresh(memory):
    dst, index = dlferry.empty((2, 4), "int32", memory), dlferry.to(np.int32([0, 0]), memory)
    plan = dlferry.prepare(dst, dlferry.to(ROWS, memory), src_index=index, dst_index=[1, 0])
    for rows in [2, 1], [0, 2]:
        dlferry.copy(index, np.int32(rows))
        plan.run()
        np.testing.assert_array_equal(on_host(dst)[::-1], ROWS[rows])
    dlferry.copy(index, np.int32([0, 3]))
    with pytest.raises(InvalidArgumentError, match="index"):
        plan.run()


def test_a_plan_keeps_its_tensors_and_a_run_outlives_its_plan(cuda, streams, gate):
    src, dst = np.from_dlpack(filled(7, "cuda_host")), filled(0)
    alive, plan = weakref.ref(src), dlferry.prepare(dst, src)
    del src
    gate.hold(streams[0])
    event = plan.run(stream=streams[0], non_blocking=True)
    assert dst.event is event
    del plan
    assert alive() is not None
    gate.open()
    assert holds(dst, 7)
    assert event.wait()
    assert alive() is None


def test_a_run_follows_the_last_write_to_each_tensor(streams, gate):
    srcs, dsts, values = [filled(0), filled(0)], [filled(0), filled(0)], filled(7)
    plan = dlferry.prepare(dsts, srcs)
    gate.hold(streams[0])
    dlferry.copy(srcs[1], values, stream=streams[0], non_blocking=True)
    assert not plan.run(stream=streams[1], non_blocking=True).done
    gate.open()
    assert holds(dsts[1], 7)


def test_an_unknown_producer_is_told_the_stream_of_each_run(streams):
    srcs = [Foreign(filled(7)) for _ in range(2)]
    plan = dlferry.prepare([filled(0), filled(0)], srcs)
    for stream in (*streams, None):
        plan.run(stream=stream)
    assert [src.streams for src in srcs] == [[1, *streams, 1]] * 2


def test_threads_run_one_plan_on_streams_of_their_own(cuda):
    dst = filled(0)
    plan = dlferry.prepare(dst, filled(7))

    def work(_):
        stream = dlferry.Stream()
        return all(plan.run(stream=stream, non_blocking=True).wait() for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert holds(dst, 7)


def test_a_plan_explains_itself_as_the_call_would():
    dst, src = np.zeros((300, 300)), np.ones((300, 300))
    assert dlferry.prepare(dst, src, axes=(1, 0)).explain() == dlferry.explain(dst, src, axes=(1, 0))


X = np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dlferry.prepare(np.ones(4), X), InvalidArgumentError, "shape"),
        (lambda: dlferry.prepare([X], X), TypeError, "both be lists"),
        (lambda: dlferry.prepare(X, X, pairs=[None]), TypeError, "pairs is for a batch"),
        (lambda: dlferry.prepare(X, X, stream=-1), TypeError, r"give it to run\(\)"),
        (lambda: dlferry.prepare(X, X, background=True), TypeError, "'background'"),
        (lambda: dlferry.prepare(X, X).run(saturate=False), TypeError, "'saturate'"),
        (lambda: dlferry.Stream("cpu"), dlferry.Error, "(?i)cuda"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_upload_and_a_download_do_not_hold_each_other_up(gate):
    up, down = dlferry.Stream(), dlferry.Stream("cuda")
    there, back, values, others = filled(0), filled(0, "cuda_host"), filled(7, "cuda_host"), filled(8)
    gate.hold(up.native)
    upload = dlferry.copy(there, values, stream=up, non_blocking=True)
    dlferry.copy(back, others, stream=down, non_blocking=True)
    down.wait()
    assert back.event.done
    assert not upload.done
    gate.open_soon()
    up.wait()
    assert upload.done
    assert holds(there, 7)


def test_a_stream_keeps_its_context_and_a_transfer_keeps_its_stream(standin):
    context = dlferry.Context.create()
    stream, dst = dlferry.Stream(context), dlferry.empty((4, 8), "int32", context)
    context.close()
    event = dlferry.copy(dst, filled(7), stream=stream, non_blocking=True)
    del stream
    gc.collect(0)
    assert event.wait()
    assert holds(dst, 7)
