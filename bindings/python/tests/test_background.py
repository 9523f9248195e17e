"""Transfers that return at once, whatever their route."""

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
