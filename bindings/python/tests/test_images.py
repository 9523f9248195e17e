"""Video frames, block compression and mipmaps. The library's own tests check the arithmetic in depth."""

import dlferry
import numpy as np
import pytest
from dlferry import InvalidArgumentError
from driver import on_host

RED_AND_BLUE_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
RGB = np.random.default_rng(4).integers(0, 256, (4, 6, 3), np.uint8)
GRADIENT = (np.add.outer(np.arange(10), np.arange(13))[..., None] * [4, 3, 2, 0] + [0, 40, 90, 255]).astype(np.uint8)


def planes_of(rgb, color, full=False):
    """8-bit codes by the standards' formulas, not yet rounded."""
    kr, kb = RED_AND_BLUE_WEIGHTS[color]
    r, g, b = np.moveaxis(rgb / 255, -1, 0)
    y = kr * r + (1 - kr - kb) * g + kb * b
    u, v = (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)
    return np.stack([255 * y, 128 + 255 * u, 128 + 255 * v] if full else [16 + 219 * y, 128 + 224 * u, 128 + 224 * v])


def distance(a, b):
    return np.abs(np.asarray(a, float) - b).max()


@pytest.mark.parametrize("color", RED_AND_BLUE_WEIGHTS)
@pytest.mark.parametrize("range_", [None, "limited", "full"])
def test_each_matrix_and_range_goes_both_ways(color, range_):
    planes, back = np.zeros((3, 4, 6), np.uint8), np.zeros_like(RGB)
    dlferry.rgb_to_yuv(*planes, RGB, color=color, range=range_)
    assert distance(planes, planes_of(RGB, color, range_ == "full")) <= 1
    dlferry.yuv_to_rgb(back, *planes, color=color, range=range_)
    assert distance(back, RGB) <= 2


def test_a_frame_of_ten_bits_becomes_one_normalised_slot_of_a_batch(memory):
    planes = np.rint(planes_of(RGB, "bt709") * 4).astype(np.uint16)
    batch = dlferry.to(np.zeros((2, 3, 4, 6), np.float16), memory)
    options = {"axes": (-1, 0, 1), "scale": 1 / 255, "bias": [[[0]], [[1]], [[2]]], "background": True}
    assert dlferry.yuv_to_rgb(batch[1], *planes, color="bt709", bits=10, **options) is batch.event
    assert distance(on_host(batch[1]), (RGB / 255 + [0, 1, 2]).transpose(2, 0, 1)) < 0.01
    assert not on_host(batch[0]).any()


@pytest.mark.parametrize(
    ("options", "across", "down"),
    [
        ({}, 0.5, 0.25),
        ({"siting": "center"}, 0.25, 0.25),
        ({"siting": "top_left"}, 0.5, 0.5),
        ({"chroma": "nearest"}, 0, 0),
    ],
)
def test_chroma_is_sampled_where_it_is_said_to_lie(options, across, down):
    # At row 1 and column 1, `u` is 128, plus 20 times its place across, plus 40 times its place down.
    y, u, v = np.full((4, 4), 128, np.uint8), np.uint8([[128, 148], [168, 188]]), np.full((2, 2), 128, np.uint8)
    rgb = np.zeros((4, 4, 3), np.float32)
    dlferry.yuv_to_rgb(rgb, y, u, v, color="bt601", range="full", **options)
    assert abs(rgb[1, 1, 2] - (128 + 1.772 * (20 * across + 40 * down))) <= 1


def test_a_video_array_is_written_and_read_as_rgb(cuda):
    rgb = RGB.repeat(2, axis=0).repeat(2, axis=1)
    options = {"color": "bt709", "range": "full", "siting": "center"}
    frame = dlferry.to_array(rgb / np.float32(255), format="NV12", scale=255, **options)
    assert distance(frame.part(plane=0).read(np.empty((8, 12), np.uint8)), planes_of(rgb, "bt709", True)[0]) <= 1
    frame.write(rgb[::-1], **options)
    assert (
        distance(frame.read(np.empty((8, 12, 3), np.float32), chroma="nearest", bias=1, **options), rgb[::-1] + 1.0)
        <= 2
    )


def test_a_texel_of_yuy2_holds_two_pixels(cuda):
    frame = dlferry.to_array(np.full((2, 8, 3), 200, np.uint8), format="YUY2", color="bt709")
    assert frame.width == 4
    assert (frame.read(np.empty((2, 8, 3), np.uint8), color="bt709") == 200).all()
    with pytest.raises(InvalidArgumentError, match="a multiple of 4"):
        dlferry.to_array(RGB, format="YUY2", color="bt709")


@pytest.mark.parametrize(("name", "block_bytes"), [("BC1_UNORM", 8), ("BC7_UNORM", 16)])
def test_texels_are_compressed_where_they_lie_and_decoded(memory, name, block_bytes):
    blocks = dlferry.compress(dlferry.to(GRADIENT, memory), name)
    assert (blocks.shape, blocks.dtype, blocks.device) == ((3, 4, block_bytes), "uint8", memory.device)
    planar = np.zeros((4, 10, 13), np.uint8)
    dlferry.decompress_into(planar, blocks, name, axes=(-1, 0, 1))
    assert distance(planar.transpose(1, 2, 0), GRADIENT) <= 8

    given = np.zeros(blocks.shape, np.uint8)
    dlferry.compress_into(given, GRADIENT, dlferry.ArrayFormat(name))
    batch = dlferry.compress(np.stack([GRADIENT.T] * 2), name, memory, axes=(0, 3, 2, 1), background=True)
    assert batch.device == memory.device
    assert on_host(blocks).tolist() == given.tolist() == on_host(batch[1]).tolist()


def test_a_single_channel_needs_no_axis():
    blocks = dlferry.compress(GRADIENT[..., 0], "BC4_UNORM")
    assert on_host(blocks).tolist() == on_host(dlferry.compress(GRADIENT[..., :1], "BC4_UNORM")).tolist()


def test_to_array_encodes_texels_and_fills_mipmaps(cuda):
    array = dlferry.to_array(GRADIENT[:8, :12], format="BC7_UNORM", levels=2)
    assert (array.width, array.height, array.levels) == (12, 8, 2)
    blocks = array.part(level=0).read(np.empty((2, 3, 16), np.uint8))
    assert blocks.tolist() == on_host(dlferry.compress(GRADIENT[:8, :12], "BC7_UNORM")).tolist()
    half = GRADIENT[:8, :12].reshape(4, 2, 6, 2, 4).mean(axis=(1, 3))
    assert distance(array.part(level=1).read(np.empty((4, 6, 4), np.uint8)), half) <= 4
    assert dlferry.to_array(blocks, format="BC7_UNORM").width == 12


Y = np.ones((4, 6), np.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y), TypeError, "color must be given"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y, color="709"), InvalidArgumentError, "'bt601', 'bt709'"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y, range="full"), InvalidArgumentError, "range needs color"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y, color="bt709", siting=1), InvalidArgumentError, "siting is 1"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y, color="bt709", bits=10), InvalidArgumentError, "10 bits, but y"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y[:3], Y, color="bt709"), InvalidArgumentError, r"\bu\b"),
        (lambda dst: dlferry.yuv_to_rgb(dst, Y, Y, Y, color="bt709", src_index=[0]), dlferry.Error, "src_index"),
        (lambda dst: dlferry.compress(dst, "UNORM_INT8X4"), InvalidArgumentError, "not compressed"),
        (lambda dst: dlferry.compress(dst[0, 0], "BC1_UNORM"), InvalidArgumentError, "texels has 1 axes"),
        (lambda dst: dlferry.compress(dst, "BC1_UNORM", scale=2), dlferry.Error, "scale"),
        (lambda dst: dlferry.compress_into(dst, RGB, "BC1_UNORM"), InvalidArgumentError, "^blocks is uint8"),
    ],
)
def test_a_bad_call_names_its_keyword_and_writes_nothing(call, error, message):
    dst = np.zeros_like(RGB)
    with pytest.raises(error, match=message) as raised:
        call(dst)
    assert not dst.any()
    assert "options." not in str(raised.value)
    assert "DLF_" not in str(raised.value)
