"""Every element that examples/load_model.py moves is compared with what PyTorch makes of the same input."""

import sys
from pathlib import Path

import dlferry
import load_model
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

# Colour and grey, PNG and JPEG, wide and square. They are installed with scikit-image.
PHOTOGRAPHS = [Path(skimage.data.data_dir) / name for name in ("chelsea.png", "coffee.png", "rocket.jpg", "camera.png")]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def resnet():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def check_equal(tensor, expected):
    """Compares bits, since 0 equals -0. PyTorch cannot take a tensor that is on the stand-in driver."""
    result = load_model.for_pytorch(tensor if torch.cuda.is_available() else dlferry.to(tensor, "cpu")).cpu()
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert result.ndim != 4 or result.is_contiguous(memory_format=torch.channels_last)
    bits = torch.int16 if expected.dtype == torch.bfloat16 else expected.dtype
    assert torch.equal(result.view(bits), expected.view(bits))


def check_weights(path, device):
    moved, stored = load_model.move_weights(load_model.map_weights(path), device), load_file(path)
    assert moved.keys() == stored.keys()
    for name, weight in stored.items():
        assert moved[name].device.startswith(device)
        check_equal(moved[name], weight.bfloat16() if weight.is_floating_point() else weight)
    return stored


def test_downloaded_weights_equal_pytorchs(resnet, device):
    stored = check_weights(resnet, device)
    assert sum(weight.ndim == 4 for weight in stored.values()) == 20


def test_downloaded_weights_are_mapped_and_not_copied(resnet):
    weights = load_model.map_weights(resnet)
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(str(resnet.resolve()))]
    mapped = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    assert all(any(weight.data_ptr() in pages for pages in mapped) for weight in weights.values())


def test_downloaded_weights_and_photographs_are_reported(resnet, device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["load_model.py", str(resnet), *map(str, PHOTOGRAPHS), "--device", device])
    load_model.main()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(" in ")[0] for line in lines if line.endswith("GB/s")] == [
        "122 tensors: read 46.8 MB",
        "4 photographs: read 0.6 MB",
    ]
    assert sum(int(line[:6]) for line in lines if line[6:9] == " x ") == 122 + 1


def test_weights_of_other_types_and_shapes_equal_pytorchs(tmp_path, device):
    torch.manual_seed(1)
    weights = {
        "stem": torch.randn(64, 3, 7, 7),
        "depthwise": torch.randn(33, 1, 3, 3).half(),
        "pointwise": torch.randn(40, 24, 1, 1).bfloat16(),
        "quantised": torch.randn(16, 8, 3, 3).to(torch.float8_e4m3fn),
        "temperature": torch.tensor(0.07),
        "empty": torch.zeros(0, 5),
        "steps": torch.tensor(1_234_567),
        "mask": torch.ones(1, 1, 9, 9, dtype=torch.bool).tril(),
    }
    save_file(weights, tmp_path / "model.safetensors")
    check_weights(tmp_path / "model.safetensors", device)


def test_photographs_are_normalised_as_pytorch_does(device):
    pixels = load_model.read_photographs(PHOTOGRAPHS)
    batch = load_model.move_photographs(pixels, device)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).double()

    # float64 holds the product and the sum exactly, so this rounds to float32 once, as dlferry's fused operation does.
    scale, bias = (torch.tensor(load_model.NORMALISE[name]).double().view(3, 1, 1) for name in ("scale", "bias"))
    check_equal(batch, (images * scale + bias).float().bfloat16())

    # The usual formula checks the factors themselves, to the half unit by which bfloat16 rounds.
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    result = load_model.for_pytorch(dlferry.to(batch, "cpu")).double()
    torch.testing.assert_close(result, (images / 255 - mean) / deviation, rtol=2**-8, atol=1e-6)


def test_a_photograph_that_was_taken_sideways_is_read_upright(tmp_path):
    orientation, turn_clockwise = 0x0112, 6
    exif = Image.Exif()
    exif[orientation] = turn_clockwise
    with Image.open(PHOTOGRAPHS[0]) as image:
        image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    upright, sideways = load_model.read_photographs([PHOTOGRAPHS[0], tmp_path / "sideways.png"])
    np.testing.assert_array_equal(sideways, upright)
