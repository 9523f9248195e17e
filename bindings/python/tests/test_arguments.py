"""The forms that arguments may take, and the errors for the rest."""

import pickle
import sys
from types import SimpleNamespace

import dlferry
import ml_dtypes
import numpy as np
import pytest
from dlferry import InvalidArgumentError, UnavailableError, UnsupportedError


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("int8x4", "int8x4"),
        (np.float16, "float16"),
        (np.longlong, "int64"),
        (np.bool_, "bool"),
        (np.dtype("c8"), "complex64"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (np.dtype(ml_dtypes.int4), "int4"),
        (float, "float64"),
        (int, "int64"),
        (bool, "bool"),
    ],
)
def test_a_type_may_be_a_name_or_an_object(dtype, name):
    assert dlferry.empty((), dtype).dtype == name


@pytest.mark.parametrize(
    "device",
    [
        "cuda:1",
        "GPU(1)",
        (2, 1),
        SimpleNamespace(id=1, synchronize=None),
        SimpleNamespace(platform="gpu", id=5, local_hardware_id=1),
    ],
    ids=["name", "alias", "dlpack", "cupy", "jax"],
)
@pytest.mark.parametrize("memory", ["cuda:1"], indirect=True)
def test_a_device_may_be_a_name_or_an_object(memory, device):
    assert dlferry.empty(1, "int8", device).device == "cuda:1"


def test_a_shape_may_be_any_integers():
    for shape, expected in [(3, (3,)), (np.int8(3), (3,)), ([2, 0], (2, 0)), (np.array([1, 2]), (1, 2)), ((), ())]:
        assert dlferry.empty(shape, "int8").shape == expected
    assert repr(dlferry.empty((2, 3), "int8")) == "<dlferry.Tensor: int8 (2, 3) on cpu>"


def test_cudnn_numbers_go_both_ways():
    assert dlferry.dtype_from_cudnn(5) == "int8x4"
    assert dlferry.dtype_to_cudnn(ml_dtypes.bfloat16) == 9
    with pytest.raises(UnsupportedError):
        dlferry.dtype_to_cudnn("int16")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axes": (0, 0)}, InvalidArgumentError, "axes"),
        ({"axes": ()}, InvalidArgumentError, "axes is empty"),
        ({"axes": (-3, 1)}, InvalidArgumentError, "-3"),
        ({"axes": (1 << 32, 1)}, InvalidArgumentError, "4294967296"),
        ({"axes": (0.0, 1)}, TypeError, "axes must be an integer"),
        ({"axes": 1}, TypeError, "axes must be a sequence"),
        ({"axes": {1, 0}}, TypeError, "axes must be a sequence of integers, not set"),
        ({"scale": [1, 2]}, InvalidArgumentError, "scale"),
        ({"scale": np.ones(3, complex)}, dlferry.Error, "scale.*complex"),
        ({"bias": [[1], [1, 2]]}, InvalidArgumentError, "bias is ragged"),
        ({"bias": [1, [2]]}, TypeError, "bias must be"),
        ({"bias": "1"}, TypeError, "bias must be"),
        ({"stream": True}, TypeError, "stream must be"),
        ({"stream": "default"}, TypeError, "stream must be"),
        ({"stream": -2}, InvalidArgumentError, "stream is -2"),
        ({"run_on": 3}, TypeError, "device must be"),
        ({"sacle": 2}, TypeError, "'sacle'"),
    ],
    ids=str,
)
def test_a_bad_option_is_named_and_nothing_is_written_or_kept(options, error, message):
    dst, src = np.zeros((2, 3)), np.ones((2, 3))
    references = sys.getrefcount(dst), sys.getrefcount(src)
    with pytest.raises(error, match=message):
        dlferry.copy(dst, src, **options)
    assert not dst.any()
    assert (sys.getrefcount(dst), sys.getrefcount(src)) == references


X = np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dlferry.copy(np.ones(4), X), InvalidArgumentError, "shape"),
        (lambda: dlferry.copy(np.broadcast_to(X, 3), X), InvalidArgumentError, "read-only"),
        (lambda: dlferry.copy(X, X.astype(complex)), UnsupportedError, "complex"),
        (lambda: dlferry.copy(X, [1, 2, 3]), TypeError, "src must be a buffer, or .*__dlpack__.*, not list"),
        (lambda: dlferry.copy(None, X), TypeError, "dst must be"),
        (lambda: dlferry.copy(X, X.astype(">f8")), BufferError, "byte order"),
        (lambda: dlferry.copy(X, SimpleNamespace(__dlpack__=lambda **_: 1)), TypeError, "no unused DLPack capsule"),
        (lambda: dlferry.copy_batch([X], []), InvalidArgumentError, "pair up"),
        (lambda: dlferry.copy_batch([X], {dlferry.to(X, "cpu")}), TypeError, "srcs must be a sequence .* not set"),
        (lambda: dlferry.copy_batch([X, 1], [X, X]), TypeError, r"dsts\[1\]"),
        (lambda: dlferry.copy_indexed(np.ones(1), X, src_index=[3]), InvalidArgumentError, "src_index"),
        (lambda: dlferry.copy_indexed(np.ones(1), X, src_index=[True]), TypeError, "not bool"),
        (lambda: dlferry.copy_indexed(np.ones(1), X, src_index=[np.True_]), TypeError, "not bool"),
        (lambda: dlferry.copy_indexed(np.ones(1), X, src_index=[np.array(True)]), TypeError, "not bool"),
        (lambda: dlferry.copy_indexed(np.ones(1), X, src_index=np.array([True])), InvalidArgumentError, "bool"),
        (lambda: dlferry.copy_batch([np.ones(()), X], [np.ones(()), X], axes=()), InvalidArgumentError, "axes is"),
        (lambda: dlferry.to(X, "cdua"), InvalidArgumentError, "cdua"),
        (lambda: dlferry.to(X, "cpu\0:1"), InvalidArgumentError, "NUL"),
        (lambda: dlferry.to(X, "cuda:99"), UnavailableError, "(?i)cuda"),
        (lambda: dlferry.to(X, "cpu", dtype="{%s}"), InvalidArgumentError, "{%s}"),
        (lambda: dlferry.to(X, "cpu", dtype=np.dtype(">f4")), UnsupportedError, "byte order"),
        (lambda: dlferry.to(X, "cpu", dtype=X), TypeError, "dtype must be"),
        (lambda: dlferry.empty(-1, "int8"), InvalidArgumentError, "-1"),
        (lambda: dlferry.empty(1 << 70, "int8"), InvalidArgumentError, "shape is"),
        (lambda: dlferry.empty(1 << 55, "int8"), dlferry.OutOfMemoryError, "."),
        (lambda: dlferry.Context.partition([8], mechanism="mps"), InvalidArgumentError, "'mps'"),
        (lambda: dlferry.Context.partition([-8]), InvalidArgumentError, "-8"),
        (lambda: dlferry.copy(X, X, non_blocking=True).wait(-1), InvalidArgumentError, "timeout"),
        (dlferry.Tensor, TypeError, "no constructor"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_driver_failure_carries_its_code_through_a_pickle(standin):
    standin.fail("cuCtxCreate", 999)
    with pytest.raises(dlferry.DeviceError) as raised:
        dlferry.Context.create()
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), str(error), error.native_code) == (dlferry.DeviceError, str(raised.value), 999)


def test_a_late_failure_is_raised_wherever_the_result_is_used(standin):
    with dlferry.Context.create() as context:
        src = dlferry.to(X, context)
        standin.library.standin_fault_next_work(700)
        tensor = dlferry.to(src, context, non_blocking=True)
        for use in (tensor.event.wait, tensor.event.wait, tensor.__dlpack__):
            with pytest.raises(dlferry.DeviceLostError):
                use()


def test_a_message_names_the_keyword():
    with pytest.raises(InvalidArgumentError, match=r"^axes has 1 entries, but src has 2 axes$"):
        dlferry.copy(np.zeros((2, 2)), np.zeros((2, 2)), axes=(0,))
    with pytest.raises(dlferry.Error, match=r"/nowhere/options\.so"):
        dlferry.load_plugin("/nowhere/options.so")
