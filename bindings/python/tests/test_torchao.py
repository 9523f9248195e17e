"""The MX formats and NVFP4 agree with torchao on the CPU, bit for bit, in both directions."""

import dlferry
import ml_dtypes
import numpy as np
import pytest

torch = pytest.importorskip("torch")
mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")

FLOAT4 = torch.float4_e2m1fn_x2
# Our name of each type, and torchao's.
MX_TYPES = {
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
    "float6_e2m3fn": "fp6_e2m3",
    "float6_e3m2fn": "fp6_e3m2",
    "float4_e2m1fnx2": FLOAT4,
}


@pytest.fixture(params=[torch.bfloat16, torch.float32], ids=str)
def x(request):
    """Rows of many magnitudes, a row of zeros, and rows of eighths, which are full of ties and powers of two."""
    rng = np.random.default_rng(3)
    values = rng.standard_normal((96, 512)) * np.exp2(rng.uniform(-14, 10, (96, 1)))
    values[0] = 0
    values[1:17] = rng.integers(-8, 9, (16, 512)) * np.arange(1, 17)[:, None] / 8
    return torch.from_numpy(values).to(request.param)


def codes_of(tensor):
    if isinstance(tensor, torch.Tensor):
        return tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
    if tensor.dtype.startswith("float6"):  # torchao and NumPy give each a byte
        return np.asarray(tensor).view(np.uint8).ravel()
    return np.asarray(tensor.reshape(-1).view("uint8"))


def check_same_bits(*pairs):
    for ours, theirs in pairs:
        assert ours.shape == theirs.shape
        np.testing.assert_array_equal(codes_of(ours), codes_of(theirs))


@pytest.mark.parametrize(("rounding", "mode"), [("floor", "FLOOR"), ("up", "RCEIL")])
@pytest.mark.parametrize("dtype", MX_TYPES)
def test_mx_formats(x, dtype, rounding, mode):
    their_scales, their_values = mx.to_mx(x, MX_TYPES[dtype], 32, mx.ScaleCalculationMode[mode])
    values, scales = dlferry.quantize(
        x, "cpu", dtype=dtype, block=(1, 32), scale_dtype=torch.float8_e8m0fnu, scale_rounding=rounding
    )
    check_same_bits((scales, their_scales), (values, their_values))

    is_float6 = dtype.startswith("float6")
    stored = their_values.numpy().view(getattr(ml_dtypes, dtype)) if is_float6 else their_values.view(MX_TYPES[dtype])
    back = torch.empty_like(x)
    dlferry.copy(back, stored, scale=their_scales, block=(1, 32))
    check_same_bits((back, mx.to_dtype(their_values, their_scales, MX_TYPES[dtype], 32, x.dtype)))


@pytest.mark.parametrize("second_level", ["none", "given", "derived"])
def test_nvfp4(x, second_level):
    derived = nvfp4.per_tensor_amax_to_scale(x.abs().max())
    tensor_scale = {"none": None, "given": torch.tensor(0.37), "derived": derived}[second_level]
    theirs = nvfp4.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=tensor_scale)
    values, scales, *rest = dlferry.quantize(
        x,
        "cpu",
        dtype=FLOAT4,
        block=(1, 16),
        scale_dtype=torch.float8_e4m3fn,
        tensor_scale=True if second_level == "derived" else tensor_scale,
    )
    check_same_bits((scales, theirs.scale), (values, theirs.qdata))
    check_same_bits(*zip(rest, [derived] if second_level == "derived" else [], strict=True))

    back = torch.empty(x.shape)
    dlferry.copy(back, theirs.qdata.view(FLOAT4), scale=theirs.scale, block=(1, 16), tensor_scale=tensor_scale)
    # torchao rounds the product of the two levels to the type that it quantised.
    as_float32 = nvfp4.NVFP4Tensor.to_nvfp4(x.float(), per_tensor_scale=tensor_scale)
    check_same_bits((back, as_float32.dequantize(torch.float32)))


def test_pytorchs_own_float4_is_a_destination_and_a_result(x):
    their_scales, their_values = mx.to_mx(x, FLOAT4, 32)
    values, scales = torch.empty(96, 256, dtype=FLOAT4), torch.empty(96, 16, dtype=torch.float8_e8m0fnu)
    dlferry.copy(values, x, block=(1, 32), scale_out=scales)
    check_same_bits((scales, their_scales), (values, their_values))

    results = dlferry.quantize(x, "cpu", dtype=FLOAT4, block=(1, 32), scale_dtype=scales.dtype)
    taken = [torch.from_dlpack(result) for result in results]
    assert [tensor.dtype for tensor in taken] == [values.dtype, scales.dtype]
    check_same_bits(*zip(taken, (values, scales), strict=True))
