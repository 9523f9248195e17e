"""Makes a mipmapped BC7 texture from a photograph, and saves a picture of its levels.

    ./dev run python examples/make_texture.py cat.jpg levels.png

It needs a GPU and Pillow. Only the call to `to_array` is needed to make the texture.
"""

import argparse
import sys
from pathlib import Path

import dlferry
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


def make_texture(photograph: NDArray[np.uint8]) -> dlferry.Array:
    """A photograph's codes are sRGB, so its levels are filtered in linear light. The last is one texel."""
    return dlferry.to_array(photograph, format="BC7_UNORM_SRGB", levels=max(photograph.shape[:2]).bit_length())


def read_levels(texture: dlferry.Array) -> list[NDArray[np.uint8]]:
    """An integer tensor gets the decoded sRGB codes, where a float one would get linear light."""
    levels = []
    for number in range(texture.levels):
        level = texture.part(level=number)
        levels.append(np.empty((level.height, level.width, 3), np.uint8))
        level.read(levels[-1])
    return levels


def picture_of(levels: list[NDArray[np.uint8]]) -> Image.Image:
    """Level 0, with the others below one another on its right."""
    height, width, _ = levels[0].shape
    picture = Image.new("RGB", (width + width // 2, height), "white")
    picture.paste(Image.fromarray(levels[0]))
    top = 0
    for level in levels[1:]:
        picture.paste(Image.fromarray(level), (width, top))
        top += len(level)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("picture", type=Path, help="where to save the picture of the levels")
    options = parser.parse_args()
    try:
        photograph = np.asarray(ImageOps.exif_transpose(Image.open(options.photograph)).convert("RGB"))
        levels = read_levels(make_texture(photograph))
        picture_of(levels).save(options.picture)
    except (OSError, ValueError, dlferry.Error) as error:
        sys.exit(str(error))
    error_rms = np.sqrt(np.mean((levels[0].astype(np.float64) - photograph) ** 2))
    print(f"{len(levels)} levels; level 0 is {error_rms:.2f} codes from the photograph, as a root mean square")


if __name__ == "__main__":
    main()
