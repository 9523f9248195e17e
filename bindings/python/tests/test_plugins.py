"""Plugin devices, on the example and on the mock, which tests/backends/plugin/mock.hpp explains."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dlferry
import numpy as np
import pytest
from producers import Foreign, Strided

EXAMPLE = Path(os.environ["DLFERRY_EXAMPLE_PLUGIN"])
STREAM, OTHER_STREAM = 0x2001, 0x2002
VALUES = np.arange(24, dtype=np.int32).reshape(4, 6)


def values_of(tensor):
    return np.from_dlpack(dlferry.to(tensor, "cpu")).tolist()


@pytest.fixture
def mock(tmp_path):
    def load(words):
        return dlferry.Context(
            dlferry.load_plugin(shutil.copy(os.environ["DLFERRY_MOCK_PLUGIN"], tmp_path / f"{words}.so")).name
        )

    return load


def test_a_loaded_plugin_takes_tensors_of_any_layout_and_type():
    plugin = dlferry.load_plugin(EXAMPLE)
    assert (plugin.name, plugin.device_type, plugin.skipped) == ("example", "ext_dev", None)
    assert EXAMPLE.samefile(plugin.path)
    assert repr(plugin) in map(repr, dlferry.plugins())

    there = dlferry.to(VALUES[::-1], "example:1", dtype="float16", axes=(1, 0), scale=2)
    assert (there.device, there.__dlpack_device__()) == ("ext_dev:1", (12, 1))
    assert values_of(Foreign(there)) == (2 * VALUES[::-1].T).tolist()
    assert dlferry.to(there, "example:1").address == there.address

    flat, expected = dlferry.to(VALUES.ravel(), "example"), VALUES.ravel().copy()
    dlferry.copy(Strided(flat, expected, expected[20:2:-3]), VALUES[0])
    expected[20:2:-3] = VALUES[0]
    assert values_of(flat) == expected.tolist()
    assert np.from_dlpack(flat, device="cpu").tolist() == expected.tolist()


def test_a_view_keeps_a_plugins_handle_and_its_owner(mock):
    # Both label their buffers alike.
    for context in mock("first-npu"), mock("second-npu"):
        tensor, expected = dlferry.to(VALUES, context), VALUES.copy()
        tensor[1:][::-2, 2:] = expected[1:][::-2, 2:] = -1
        assert values_of(tensor.T[1:]) == expected.T[1:].tolist()
        assert values_of(tensor[2].view("int16")) == expected[2].view(np.int16).tolist()


def test_a_file_that_does_not_load_says_why(tmp_path):
    odd = tmp_path / os.fsdecode(b"caf\xe9.so")
    odd.write_text("x" * 100)
    with pytest.raises(dlferry.UnavailableError, match="invalid ELF header"):
        dlferry.load_plugin(odd)
    with pytest.raises(ValueError, match="null"):
        dlferry.load_plugin(f"{EXAMPLE}\0")
    with pytest.raises(TypeError):
        dlferry.load_plugin(3)
    script = (
        "import dlferry; print(ascii([(p.name, p.device_type, p.path, 'ELF' in p.skipped) for p in dlferry.plugins()]))"
    )
    environment = os.environ | {"DLFERRY_PLUGIN_PATH": str(tmp_path)}
    listed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert listed.strip() == ascii([(None, None, str(odd.resolve()), True)])


@pytest.mark.parametrize("later_stream", [None, STREAM, OTHER_STREAM])
def test_a_transfer_and_an_export_follow_a_queued_write(mock, later_stream):
    npu = mock("npu-copy-streams-events-lags")
    source = dlferry.to(VALUES, npu)
    for wrap in (lambda tensor: tensor, Foreign):
        tensor, back = dlferry.empty(VALUES.shape, "int32", npu), np.zeros_like(VALUES)
        event = dlferry.copy(tensor, source, stream=STREAM, non_blocking=True)
        assert not event.done
        dlferry.copy(back, wrap(tensor), stream=later_stream)
        assert back.tolist() == VALUES.tolist()
        assert event.wait()


def test_a_producer_is_given_no_stream_of_another_kind_of_device(mock, cuda):
    npu, gpu = mock("npu-copy-streams-events"), dlferry.Context("cuda")
    on_gpu, scale = Foreign(dlferry.to(VALUES, gpu)), Foreign(dlferry.to(np.float32([1]), gpu))
    on_npu = Foreign(dlferry.to(on_gpu, npu, stream=STREAM, scale=scale, dtype="int32"))
    dlferry.copy(on_npu, on_gpu, stream=STREAM)
    dlferry.copy(on_gpu, on_npu, stream=gpu.stream)
    assert (on_gpu.streams, scale.streams, on_npu.streams) == ([1, 1, gpu.stream], [1], [None, None])
    assert values_of(on_gpu) == VALUES.tolist()


def test_pinned_memory_that_is_being_written_is_not_ordered_on_a_plugins_stream(mock, cuda):
    on_npu = dlferry.to(VALUES, mock("npu-streams"))
    pinned = dlferry.to(dlferry.to(-VALUES, "cuda"), "cuda_host", non_blocking=True)
    dlferry.copy(pinned, on_npu, stream=STREAM)
    assert pinned.event.wait()
    assert values_of(pinned) == VALUES.tolist()


def test_a_rocm_producer_gets_rocms_stream_numbers(mock):
    tensor = Foreign(dlferry.to(VALUES, mock("amd-rocm-pointers-streams")))
    for stream in (None, STREAM, -1):
        dlferry.copy(np.zeros_like(VALUES), tensor, stream=stream)
    assert tensor.streams == [0, STREAM, -1]


def test_a_device_that_a_call_names_is_started_once(tmp_path):
    file = shutil.copy(os.environ["DLFERRY_MOCK_PLUGIN"], tmp_path / "kept-metal-adopt.so")
    dlferry.load_plugin(file)
    state = ctypes.CDLL(str(file)).mock_state
    state.restype = ctypes.POINTER(ctypes.c_int64 * 3)  # its entries, its starts, and the devices that are open
    dlferry.Context("kept").close()
    assert state().contents[1:] == [1, 0]
    for _ in range(3):
        dlferry.to(VALUES, "kept")
    assert state().contents[1:] == [2, 1]
    dlferry.Context.adopt("kept", 0x1008).close()
    assert state().contents[1:] == [3, 0]


def test_a_plugins_tensor_goes_into_a_cuda_array_and_back(cuda):
    dlferry.load_plugin(EXAMPLE)
    array = dlferry.to_array(dlferry.to(VALUES, "example"), axes=(1, 0))
    assert array.read(np.empty((6, 4), np.int32)).tolist() == VALUES.T.tolist()
    assert values_of(array.read(dlferry.empty((4, 6), "float32", "example"), axes=(1, 0))) == VALUES.tolist()
