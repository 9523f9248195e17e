"""Encodes scikit-image's photographs beside ispc-texcomp, on one core, and compares quality and speed.

    ./dev run python bench/textures.py

Pillow decodes both results, and quality is their PSNR against the photograph's 8-bit codes. BC6H gets the codes over
255, as float16. The encoders take turns, and a speed is the median of the rounds, in CPU time.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dlferry
import ispc_texcomp as ispc
import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image

PHOTOGRAPHS = "astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"
MOST_LOSS = 0.5  # in decibels


@dataclass(frozen=True)
class Contest:
    name: str
    format: str
    peer: Callable[[Any], bytes]
    # The least speed, as a share of the peer's. Without one, the row has no target.
    least_speed: float | None = None
    # Whether alpha is the photograph's green turned by half a circle, where it is else opaque and not compared.
    alpha: bool = False


def profile(compress: Any, settings: Any, name: str) -> Callable[[Any], bytes]:
    return lambda surface: compress(surface, settings.from_profile(name))


CONTESTS = (
    Contest("BC1", "BC1_UNORM", ispc.compress_blocks_bc1, 0.5),
    Contest("BC3", "BC3_UNORM", ispc.compress_blocks_bc3, alpha=True),
    Contest("BC6H", "BC6H_UF16", profile(ispc.compress_blocks_bc6h, ispc.BC6HEncSettings, "veryfast"), 1),
    Contest("BC7", "BC7_UNORM", profile(ispc.compress_blocks_bc7, ispc.BC7EncSettings, "veryfast"), 1),
    Contest(
        "BC7 with alpha", "BC7_UNORM", profile(ispc.compress_blocks_bc7, ispc.BC7EncSettings, "alpha_veryfast"), 1, True
    ),
)


def read_photograph(name: str, alpha: bool, edge: int | None) -> NDArray[np.uint8]:
    """RGBA, cut to whole blocks, which the peer needs."""
    image = np.array(Image.open(Path(skimage.data.data_dir) / name).convert("RGBA"))[:edge, :edge]
    image = image[: image.shape[0] // 4 * 4, : image.shape[1] // 4 * 4].copy()
    if alpha:
        image[..., 3] = image[::-1, ::-1, 1]
    return image


def decode(blocks: bytes, format: str, height: int, width: int) -> NDArray[np.uint8]:
    number = int(format[2])
    mode = {4: "L", 5: "RGB", 6: "RGB"}.get(number, "RGBA")
    image = Image.frombytes(mode, (width, height), blocks, "bcn", (number, format.partition("_")[0]))
    return np.array(image).reshape(height, width, -1)


def psnr(found: NDArray[np.uint8], wanted: NDArray[np.uint8]) -> float:
    return float(10 * np.log10(255**2 / np.mean((found.astype(np.float64) - wanted) ** 2)))


def measure(contest: Contest, image: NDArray[np.uint8], rounds: int) -> dict[str, dict[str, float]]:
    """Each encoder's decibels, and its megatexels a second."""
    height, width, _ = image.shape
    halves = contest.format.startswith("BC6H")
    texels = (image / 255).astype(np.float16) if halves else image
    surface = ispc.RGBASurface(texels.tobytes(), width, height, texels.strides[0])
    source = texels[..., :3] if halves else texels
    encoders: dict[str, Callable[[], Any]] = {
        "dlferry": lambda: np.from_dlpack(dlferry.compress(source, contest.format)),
        "ispc": lambda: contest.peer(surface),
    }
    seconds: dict[str, list[float]] = {name: [] for name in encoders}
    for _ in range(rounds):
        for name, encode in encoders.items():
            start = time.process_time()
            encode()
            seconds[name].append(time.process_time() - start)
    compared = np.s_[..., : 4 if contest.alpha else 3]
    return {
        name: {
            "psnr": psnr(decode(bytes(encode()), contest.format, height, width)[compared], image[compared]),
            "speed": height * width / statistics.median(seconds[name]) / 1e6,
        }
        for name, encode in encoders.items()
    }


def summarise(contest: Contest, results: list[dict[str, dict[str, float]]]) -> dict[str, Any]:
    """The means over the photographs. The targets are judged on the worst photograph."""
    row: dict[str, Any] = {"name": contest.name}
    for name in "dlferry", "ispc":
        row[name] = {key: statistics.mean(one[name][key] for one in results) for key in ("psnr", "speed")}
    row["worst_gain"] = min(one["dlferry"]["psnr"] - one["ispc"]["psnr"] for one in results)
    row["worst_ratio"] = min(one["dlferry"]["speed"] / one["ispc"]["speed"] for one in results)
    least = contest.least_speed
    row["met"] = None if least is None else row["worst_gain"] >= -MOST_LOSS and row["worst_ratio"] >= least
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="timings of each encoder on each photograph")
    parser.add_argument("--edge", type=int, help="keep only a square of this size from each photograph")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    # The library counts its threads at its first transfer.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    rows = []
    for contest in CONTESTS:
        images = (read_photograph(name, contest.alpha, options.edge) for name in PHOTOGRAPHS)
        rows.append(summarise(contest, [measure(contest, image, options.rounds) for image in images]))
    if options.json:
        print(json.dumps(rows))
        return
    print(f"{'':<15}{'dB':>7}{'ispc':>7}{'worst':>7}{'Mtexel/s':>11}{'ispc':>7}{'worst':>7}  target")
    for row in rows:
        ours, theirs = row["dlferry"], row["ispc"]
        verdict = {True: "met", False: "missed", None: "none"}[row["met"]]
        print(
            f"{row['name']:<15}{ours['psnr']:7.2f}{theirs['psnr']:7.2f}{row['worst_gain']:+7.2f}"
            f"{ours['speed']:11.1f}{theirs['speed']:7.1f}{row['worst_ratio']:6.2f}x  {verdict}"
        )


if __name__ == "__main__":
    main()
