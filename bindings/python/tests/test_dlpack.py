import gc
import weakref

import dlferry
import numpy as np
import pytest
from driver import on_host
from producers import Foreign, Legacy, capsule_name, inside, with_exchange_table

READ_ONLY, IS_COPIED = 1, 2


def test_the_capsule_follows_max_version():
    tensor = dlferry.empty(3, "int8")
    for version, name in [(None, b"dltensor"), ((0, 8), b"dltensor"), ((1, 0), b"dltensor_versioned")]:
        assert capsule_name(tensor.__dlpack__(max_version=version)) == name
    capsule = tensor.__dlpack__(max_version=(2, 0))
    assert inside(capsule).major == 1


@pytest.mark.parametrize("copy", [None, False, True])
def test_only_a_copy_made_for_the_consumer_is_flagged_as_its_own(copy):
    tensor = dlferry.to(np.arange(3), "cpu", copy=True)
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=copy)
    assert inside(capsule).flags == (IS_COPIED if copy else 0)
    assert (inside(capsule).data != tensor.address) == bool(copy)


def test_dl_device_copies_unless_that_is_forbidden(cuda):
    tensor = dlferry.to(np.arange(3), "cuda")
    assert tensor.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(tensor, device="cpu", copy=False)
    capsule = dlferry.empty(3, "int8").__dlpack__(max_version=(1, 0), dl_device=(2, 0), stream=1)
    assert (inside(capsule).device_type, inside(capsule).flags) == (2, IS_COPIED)


@pytest.mark.parametrize("device", [(2, 99), (8, 0), (999, 0)])
def test_a_device_that_cannot_be_served_is_a_buffer_error(device):
    with pytest.raises(BufferError):
        dlferry.empty(3, "int8").__dlpack__(dl_device=device)


def test_pinned_memory_passes_for_cpu_without_a_copy(cuda):
    pinned = dlferry.empty(3, "int8", "cuda_host")
    assert pinned.__dlpack_device__() == (3, 0)
    assert np.from_dlpack(pinned, device="cpu", copy=False).ctypes.data == pinned.address
    relabelled = dlferry.to(pinned, "cpu")
    assert (relabelled.device, relabelled.address) == ("cpu", pinned.address)


def test_read_only_memory_stays_so_and_is_copied_for_a_legacy_consumer():
    x = np.arange(3)
    x.flags.writeable = False
    tensor = dlferry.to(x, "cpu")
    assert not np.from_dlpack(tensor).flags.writeable
    assert dlferry.to(Legacy(tensor), "cpu").address != tensor.address
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
    assert np.from_dlpack(dlferry.to(x, "cpu", copy=True)).flags.writeable


def test_streams_that_the_standard_forbids_are_refused(cuda):
    with pytest.raises(ValueError, match="ambiguous"):
        dlferry.empty(3, "int8", "cuda").__dlpack__(stream=0)
    with pytest.raises(ValueError, match="must be None"):
        dlferry.empty(3, "int8").__dlpack__(stream=1)


@pytest.mark.parametrize("export", [np.from_dlpack, lambda t: t.__dlpack__(), lambda t: dlferry.to(Legacy(t), "cpu")])
def test_shared_memory_lives_as_long_as_its_last_user(export):
    x = np.arange(3)
    alive = weakref.ref(x)
    user = export(dlferry.to(x, "cpu"))
    del x
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


def test_a_legacy_producer_is_a_source_and_a_destination(memory):
    src, dst = dlferry.to(np.arange(4), memory), dlferry.empty(4, "float32", memory)
    dlferry.copy(Legacy(dst), Legacy(src))
    assert on_host(dst).tolist() == [0, 1, 2, 3]


def test_producers_are_told_the_stream_that_orders_them(streams):
    a, b = streams
    dst, src, host = (Foreign(dlferry.empty(4, "int32", device)) for device in ("cuda", "cuda", "cpu"))
    for options in ({}, {"stream": 0}, {"stream": 2}, {"stream": -1}, {"stream": a}, {"stream": a, "source_stream": b}):
        dlferry.copy(dst, src, **options)
    assert dst.streams == [1, 1, 2, -1, a, a]
    assert src.streams == [1, 1, 2, -1, a, b]
    dlferry.copy(host, src, stream=a)
    assert host.streams == [None]


def test_numpy_arrays_of_managed_memory_are_given_no_stream(streams):
    managed = np.from_dlpack(dlferry.empty(4, "int64", "cuda_managed"))
    dlferry.copy(managed, np.arange(4), stream=streams[0])
    assert managed.tolist() == [0, 1, 2, 3]


def test_the_exchange_table_is_used_only_where_no_stream_needs_ordering(streams):
    a, b = streams
    exchanging = with_exchange_table(current_stream=a)
    src = exchanging(dlferry.to(np.arange(4), "cuda"))
    for stream in (a, -1, b, None):
        assert on_host(dlferry.to(src, "cpu", stream=stream)).tolist() == [0, 1, 2, 3]
    assert src.streams == [b]


def test_each_of_many_types_is_exported_by_its_own_table(streams):
    for stream in streams * 10:
        src = with_exchange_table(current_stream=stream)(dlferry.to(np.arange(4), "cuda"))
        assert on_host(dlferry.to(src, "cpu", stream=streams[0])).tolist() == [0, 1, 2, 3]
        assert src.streams == ([] if stream == streams[0] else [streams[0]])
        del src
        gc.collect(1)


def test_a_subclass_is_not_exported_by_its_parents_table():
    parent = with_exchange_table(current_stream=0)
    arrays = [cls(dlferry.empty(4, "int8")) for cls in (parent, type("Child", (parent,), {}))]
    dlferry.copy(*arrays)
    assert [array.streams for array in arrays] == [[], [None]]


def test_another_major_version_is_refused_and_released():
    class Future:
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__(**options)
            inside(capsule).major = 2
            return capsule

    producer = Future()
    producer.array = np.arange(3)
    alive = weakref.ref(producer.array)
    with pytest.raises(dlferry.UnsupportedError, match="version 2"):
        dlferry.to(producer, "cpu")
    del producer.array
    assert alive() is None
