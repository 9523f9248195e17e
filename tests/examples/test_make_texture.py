"""The levels that examples/make_texture.py makes are compared with Pillow's box filter, in linear light."""

import sys
from pathlib import Path

import make_texture
import numpy as np
import skimage.data
from PIL import Image


def to_linear(codes):
    encoded = codes / 255
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4).astype(np.float32)


def test_each_level_is_the_photograph_made_smaller():
    photograph = skimage.data.astronaut()[64:192, 160:288]
    levels = make_texture.read_levels(make_texture.make_texture(photograph))
    assert [level.shape for level in levels] == [(128 >> number, 128 >> number, 3) for number in range(8)]
    for level in levels:
        planes = [Image.fromarray(to_linear(photograph[..., channel])) for channel in range(3)]
        light = np.dstack([plane.resize(level.shape[:2], Image.Resampling.BOX) for plane in planes])
        wanted = np.interp(light, to_linear(np.arange(256)), np.arange(256))
        # Encoding adds noise but no bias. Filtering the codes themselves would make the last levels 10 darker.
        assert np.abs(level - wanted).mean() < 3.5
        assert abs((level - wanted).mean()) < 0.6


def test_the_command_saves_a_picture(tmp_path, monkeypatch, capsys):
    Image.open(Path(skimage.data.data_dir) / "chelsea.png").resize((45, 30)).save(tmp_path / "cat.png")
    monkeypatch.setattr(sys, "argv", ["make_texture.py", str(tmp_path / "cat.png"), str(tmp_path / "levels.png")])
    make_texture.main()
    assert capsys.readouterr().out.startswith("6 levels")
    assert Image.open(tmp_path / "levels.png").size == (67, 30)
