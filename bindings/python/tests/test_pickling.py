import copy
import pickle

import dlferry
import ml_dtypes
import numpy as np
import pytest
from dlferry import InvalidArgumentError, UnavailableError, UnsupportedError
from driver import on_host

# Pickles that were written in format 1. Every later release must read them, so never renew these.
RECORDED = {
    "bfloat16": (
        [[1, -2], [0.5, 3]],
        b"\x80\x04\x95A\x00\x00\x00\x00\x00\x00\x00\x8c\x07dlferry\x94\x8c\x06Tensor\x94\x93\x94)\x81\x94"
        b"(K\x01\x8c\x08bfloat16\x94K\x02K\x02\x86\x94\x8c\x03cpu\x94C\x08\x80\x3f\x00\xc0\x00\x3f\x40\x40\x94t\x94b.",
    ),
    "int4": (
        [1, -2, 3],
        b"\x80\x04\x955\x00\x00\x00\x00\x00\x00\x00\x8c\x07dlferry\x94\x8c\x06Tensor\x94\x93\x94)\x81\x94"
        b"(K\x01\x8c\x04int4\x94K\x03\x85\x94\x8c\x03cpu\x94C\x02\xe1\x03\x94t\x94b.",
    ),
}


@pytest.mark.parametrize("name", RECORDED)
def test_format_1_is_read_and_written(name):
    values, stored = RECORDED[name]
    tensor = pickle.loads(stored)
    assert (tensor.dtype, tensor.device) == (name, "cpu")
    assert on_host(dlferry.to(tensor, "cpu", dtype=float)).tolist() == values
    assert pickle.dumps(dlferry.to(np.array(values), "cpu", dtype=name), protocol=4) == stored


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda tensor: pickle.loads(pickle.dumps(tensor))])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3), "bfloat16"), ((), "bool"), ((0, 3), "int8"), ((3, 4), "int8x4")])
def test_a_duplicate_is_equal_and_separate(memory, duplicate, shape, dtype):
    values = np.ones(shape)
    tensor = dlferry.to(values, memory, dtype=dtype)
    other = duplicate(tensor)
    dlferry.copy(tensor, np.zeros(shape))
    assert (other.shape, other.dtype, other.device) == (tensor.shape, tensor.dtype, tensor.device)
    np.testing.assert_array_equal(on_host(dlferry.to(other, "cpu", dtype=float)), values)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_packs_a_padded_tensor(protocol):
    tensor = dlferry.to(np.array([1, -2, 3], ml_dtypes.int4), "cpu")
    assert np.asarray(pickle.loads(pickle.dumps(tensor, protocol))).tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ((2, "anything"), UnsupportedError, "format 2.*upgrade"),
        ((), InvalidArgumentError, "damaged"),
        ((1, "int16", (2,), "cpu", b"abc"), InvalidArgumentError, "has 3 bytes.*need 4"),
        ((1, "int8", (1 << 62, 4), "cpu", b""), InvalidArgumentError, "2\\^56"),
        ((1, "int8", (1,), "cuda:99", b"a"), UnavailableError, "(?i)cuda"),
    ],
)
def test_a_pickle_that_cannot_be_read_says_why(state, error, message):
    with pytest.raises(error, match=message):
        dlferry.Tensor.__new__(dlferry.Tensor).__setstate__(state)


def collate(samples):
    return dlferry.to(np.stack(samples), "cpu", dtype="float16", axes=(1, 0))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_worker_returns_a_result(torch):
    rows = np.arange(12).reshape(4, 3)
    loader = torch.utils.data.DataLoader(rows, 2, collate_fn=collate, num_workers=1, timeout=60)
    assert [torch.from_dlpack(batch).tolist() for batch in loader] == [rows[:2].T.tolist(), rows[2:].T.tolist()]
