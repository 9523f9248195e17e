"""Holds the encoders to ispc-texcomp's quality, and the decoder to Pillow's."""

import json
import subprocess
import sys

import dlferry
import numpy as np
import pytest

pytest.importorskip("ispc_texcomp")
import textures


def test_no_photograph_is_half_a_decibel_below_the_peer():
    command = [sys.executable, textures.__file__, "--rounds=1", "--edge=256", "--json"]
    rows = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert len(rows) == len(textures.CONTESTS)
    for row in rows:
        assert row["worst_gain"] >= -textures.MOST_LOSS, row


@pytest.mark.parametrize(
    ("format", "channels", "tolerance"),
    [
        ("BC1_UNORM", 4, 6),
        ("BC2_UNORM", 4, 6),
        ("BC3_UNORM", 4, 6),
        ("BC4_UNORM", 1, 4),
        ("BC5_UNORM", 2, 4),
        ("BC7_UNORM", 4, 0),
    ],
)
def test_pillow_decodes_random_blocks_alike_but_for_the_hardwares_rounding(format, channels, tolerance):
    blocks = np.random.default_rng(1).integers(0, 256, (128, 128, 8 if format[2] in "14" else 16), np.uint8)
    if format == "BC7_UNORM":
        # Each mode equally often, and never the reserved one, which Pillow makes opaque.
        blocks[..., 0] = (blocks[..., 0] | 1) << np.arange(128, dtype=np.uint8) % 8
    ours = np.empty((512, 512, channels), np.uint8)
    dlferry.decompress_into(ours, blocks, format)
    theirs = textures.decode(blocks.tobytes(), format, 512, 512)[..., :channels]
    assert np.abs(ours.astype(int) - theirs).max() <= tolerance
