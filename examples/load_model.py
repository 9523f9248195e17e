"""Moves a model's weights and a batch of photographs to the GPU, as bfloat16 and channels-last.

    ./dev run python examples/load_model.py model.safetensors cat.jpg dog.jpg

It needs PyTorch, safetensors and Pillow. In a program of your own, with a model made on PyTorch's "meta" device:

    weights = move_weights(map_weights(path), "cuda")
    model.load_state_dict({name: for_pytorch(tensor) for name, tensor in weights.items()}, assign=True)
    scores = model(for_pytorch(move_photographs(read_photographs(paths), "cuda")))
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import dlferry
import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors import SafetensorError, safe_open

# Models that were trained on ImageNet expect (pixel / 255 - mean) / deviation for each of red, green and blue.
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISE: dict[str, Any] = {"scale": (1 / (255 * DEVIATION)).tolist(), "bias": (-MEAN / DEVIATION).tolist()}


def map_weights(path: Path) -> dict[str, torch.Tensor]:
    """The tensors are views of the mapped file, whose pages are read only when they are moved."""
    with safe_open(path, framework="pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)


def axes_for(weight: torch.Tensor) -> tuple[int, ...] | None:
    """A convolution's weight is stored as [out, in, height, width]. Channels-last puts `in` at the end."""
    return (0, 2, 3, 1) if weight.ndim == 4 else None


def move_weights(weights: dict[str, torch.Tensor], device: dlferry.Context | str) -> dict[str, dlferry.Tensor]:
    """Counters and indexes keep their types, as under PyTorch's `model.to(torch.bfloat16)`."""
    return {
        name: dlferry.to(
            weight, device, dtype="bfloat16" if weight.is_floating_point() else None, axes=axes_for(weight), copy=True
        )
        for name, weight in weights.items()
    }


def read_photographs(paths: list[Path], side: int = 224) -> np.ndarray:
    """Gives uint8 [count, side, side, 3]: the middle square of each, upright."""
    pixels = np.empty((len(paths), side, side, 3), np.uint8)
    for square, path in zip(pixels, paths, strict=True):
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # convert() would clip it to 8 bits
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            square[...] = np.asarray(ImageOps.fit(upright.convert("RGB"), (side, side)))
    return pixels


def move_photographs(pixels: np.ndarray, device: dlferry.Context | str) -> dlferry.Tensor:
    """Photographs are channels-last already. For a model that wants NCHW, add axes=(0, 3, 1, 2), and give the
    factors the shape [3, 1, 1]."""
    return dlferry.to(pixels, device, dtype="bfloat16", **NORMALISE)


def for_pytorch(tensor: dlferry.Tensor) -> torch.Tensor:
    """Shares the memory. PyTorch's channels-last tensors keep the order of their axes, and differ only in strides."""
    shared = torch.from_dlpack(tensor)
    return shared.permute(0, 3, 1, 2) if shared.ndim == 4 else shared


def report(what: str, size: int, seconds: float, routes: list[str]) -> None:
    print(f"{what}: read {size / 1e6:.1f} MB in {seconds * 1e3:.1f} ms, {size / seconds / 1e9:.2f} GB/s")
    for route, count in Counter(routes).most_common():
        print(f"{count:6} x {route}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path, help="a .safetensors file")
    parser.add_argument("photographs", type=Path, nargs="+", help="images in any format that Pillow reads")
    parser.add_argument("--device", default="cuda", help="such as cuda:1, or cpu (default: cuda)")
    arguments = parser.parse_args()

    # Opening a GPU starts its driver, which would be most of the first timing.
    device = dlferry.Context(arguments.device)
    print(f"{device.device}: {device.description}")
    stored, pixels = map_weights(arguments.weights), read_photographs(arguments.photographs)

    start = time.perf_counter()
    weights = move_weights(stored, device)
    seconds = time.perf_counter() - start
    routes = [dlferry.explain(weights[name], weight, axes=axes_for(weight)) for name, weight in stored.items()]
    report(f"{len(weights)} tensors", sum(weight.nbytes for weight in stored.values()), seconds, routes)

    start = time.perf_counter()
    batch = move_photographs(pixels, device)
    seconds = time.perf_counter() - start
    report(f"{len(pixels)} photographs", pixels.nbytes, seconds, [dlferry.explain(batch, pixels, **NORMALISE)])
    print("Each time is of a first call, so it includes allocating, and reading pages of the file.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, SafetensorError, dlferry.Error) as error:
        sys.exit(f"load_model.py: {error}")
