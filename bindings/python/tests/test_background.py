"""Transfers that return at once, whatever their route."""

import gc
import sys
import time
import weakref

import dlferry
import numpy as np
import pytest
from driver import filled, holds, on_host

SEVENS = np.full((4, 8), 7, np.int32)
CALLS = {
    "copy": lambda dst, src, **options: dlferry.copy(dst, src, **options),
    "copy_batch": lambda dst, src, **options: dlferry.copy_batch([dst], [src], **options),
    "copy_indexed": lambda dst, src, **options: dlferry.copy_indexed(dst, src, src_index=range(4), **options),
    "plan": lambda dst, src, **options: dlferry.prepare(dst, src).run(**options),
}


@pytest.mark.parametrize("call", CALLS)
def test_it_returns_behind_a_closed_gate_and_keeps_its_tensors(streams, gate, call):
    src, dst = SEVENS.copy(), filled(0)
    alive = weakref.ref(src)
    gate.hold(streams[0])
    event = CALLS[call](dst, src, stream=streams[0], background=True)
    del src
    assert not event.done
    assert alive() is not None
    gate.open()
    assert event.wait()
    assert alive() is None
    assert holds(dst, 7)


def test_every_route_gives_the_same_values(memory, other_memory):
    x = np.arange(600).reshape(20, 30)
    tensor = dlferry.to(dlferry.to(x, memory, background=True), other_memory, axes=(1, 0), background=True)
    np.testing.assert_array_equal(on_host(tensor), x.T)


@pytest.mark.parametrize("read", ["export", "a named stream", "no stream"])
def test_our_own_later_reads_follow_it(streams, gate, read):
    src, dst, seen = filled(7), np.zeros((4, 8), np.int32), filled(0)
    alias = dlferry.to(dst, "cpu")
    gate.hold(streams[0])
    dlferry.copy(dst, src, stream=streams[0], background=True)
    gate.open_soon()
    if read == "export":
        seen = np.from_dlpack(alias).copy()
    else:
        dlferry.copy(seen, dst, stream=streams[1] if read == "a named stream" else None)
    assert holds(seen, 7)


def test_our_own_later_write_to_its_source_follows_it_and_a_read_does_not(streams, gate):
    src, dst = SEVENS.copy(), filled(0)
    gate.hold(streams[0])
    event = dlferry.copy(dst, src, stream=streams[0], background=True)
    assert holds(src, 7)
    assert not event.done
    gate.open_soon()
    dlferry.copy(src, SEVENS + 1)
    assert holds(dst, 7)


def test_a_failure_is_raised_by_the_event_and_by_reads_until_the_tensor_is_written_again(standin, streams, gate):
    dst, src = dlferry.empty((4, 8), "int32"), filled(7)
    gate.hold(streams[0])
    event = dlferry.copy(dst, src, stream=streams[0], background=True)
    for function in "cuMemcpyAsync", "cuMemcpyDtoHAsync":
        if standin.library.standin_calls(function.encode()) > 0:
            standin.fail(function, 1)
    gate.open()
    for use in event.wait, event.wait, dst.__dlpack__:
        with pytest.raises(dlferry.DeviceError):
            use()
    dlferry.copy(dst, SEVENS)
    assert holds(dst, 7)


def test_an_array_is_written_and_read_in_the_background(streams, gate):
    array, back = dlferry.to_array(SEVENS * 0), np.zeros_like(SEVENS)
    gate.hold(streams[0])
    assert not array.write(SEVENS, stream=streams[0], background=True).done
    gate.open_soon()
    event = array.read(back, stream=streams[1], background=True)
    del array
    assert event.wait()
    assert (back == 7).all()


def test_calls_that_cannot_run_in_the_background_refuse_it():
    for call in (
        lambda **options: dlferry.explain(SEVENS, SEVENS, **options),
        lambda **options: dlferry.to_array(SEVENS, **options),
    ):
        with pytest.raises(TypeError, match="'background'"):
            call(background=True)


def test_a_bad_index_whose_event_was_dropped_is_raised_by_a_read_or_else_reported(cuda, monkeypatch):
    src, index, dst = (dlferry.to(np.int32(values), "cuda") for values in ([1, 2, 3], [1, 7], [0, 0]))
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda failure: reported.append(str(failure.exc_value)))
    dlferry.copy_indexed(dst, src, src_index=index, non_blocking=True)
    with pytest.raises(dlferry.InvalidArgumentError, match="out of range"):
        dlferry.to(dst, "cpu")
    del dst
    gc.collect()
    assert reported == []

    dlferry.copy_indexed(np.int32([0, 0]), src, src_index=index, background=True)
    deadline = time.monotonic() + 60
    while not reported and time.monotonic() < deadline:
        gc.collect()
    assert ["out of range" in message for message in reported] == [True]


def test_a_move_that_need_not_copy_still_refuses_a_context_that_can_take_no_part(cuda):
    with pytest.raises(dlferry.InvalidArgumentError, match="run_on"):
        dlferry.to(np.ones(2), "cpu", run_on="cuda")


def test_a_blocked_transfer_holds_up_none_into_other_columns(streams, gate):
    matrix, sevens = np.zeros((3, 4, 24), np.int32), dlferry.to(np.full((3, 4, 8), 7, np.int32), "cuda")
    gate.hold(streams[0])
    blocked = dlferry.copy(matrix[..., 8:16], sevens, stream=streams[0], background=True)
    for columns in matrix[..., :8], matrix[..., 16:]:
        assert dlferry.copy(columns, sevens, stream=streams[1], background=True).wait()
    assert not blocked.done
    gate.open()
    assert (np.asarray(dlferry.to(matrix[..., 12:20], "cpu")) == 7).all()


def test_a_direct_transfer_in_the_background_is_captured(cuda, streams):
    dst, src = filled(0), filled(1)
    with cuda.capture(streams[0]) as replay:
        dlferry.copy(dst, src, stream=streams[0], background=True)
    assert holds(dst, 0)
    replay()
    assert holds(dst, 1)
