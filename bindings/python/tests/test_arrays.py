import ctypes

import dlferry
import numpy as np
import pytest
from dlferry import Array, ArrayFormat, InvalidArgumentError, UnsupportedError


def stored(array):
    return array.read(np.empty(array.shape, array.format.dtype))


def counting(shape, dtype):
    return (np.arange(np.prod(shape)) % 101).astype(dtype).reshape(shape)


def test_formats_go_by_name_and_number_without_a_gpu():
    formats = ArrayFormat.all()
    assert len(set(formats)) == 65
    assert all(ArrayFormat(one.name.lower()) == ArrayFormat(one.number) == one for one in formats)
    bc6 = ArrayFormat(" CU_AD_FORMAT_BC6H_UF16 ")
    assert (bc6.number, bc6.dtype, bc6.values, bc6.channels, bc6.block_edge, bc6.planes) == (0x9B, "uint8", 16, 3, 4, 1)
    assert (ArrayFormat("nv12").flags, bc6.normalized, repr(bc6)) == (0x100, False, "dlferry.ArrayFormat('BC6H_UF16')")
    assert ArrayFormat.storing(np.float16).name == "HALF"
    assert ArrayFormat.storing("int16", 3, normalized=True).name == "SNORM_INT16X4"
    assert bc6 != "BC6H_UF16"
    with pytest.raises(InvalidArgumentError, match="names no array format"):
        ArrayFormat("RGBA")
    with pytest.raises(UnsupportedError):
        ArrayFormat(0x77)
    with pytest.raises(TypeError):
        ArrayFormat(1.0)


@pytest.mark.parametrize(
    ("shape", "extents"),
    [((5,), (5, 0, 0, 1)), ((5, 2), (2, 5, 0, 1)), ((3, 5, 2), (5, 3, 0, 2)), ((6, 3, 5, 1), (5, 3, 6, 1))],
)
def test_the_number_of_axes_says_which_is_which(cuda, memory, shape, extents):
    values = counting(shape, np.int16)
    array = dlferry.to_array(dlferry.to(values, memory))
    assert (array.width, array.height, array.depth, array.channels) == extents
    assert array.format.name == "SIGNED_INT16"
    np.testing.assert_array_equal(stored(array).reshape(shape), values)


@pytest.mark.parametrize("kind", ["layered", "cubemap"])
def test_three_axes_with_layers_are_depth_height_and_width(cuda, kind):
    values = counting((6, 4, 4), np.uint8)
    array = dlferry.to_array(values, **{kind: True})
    assert array.shape == (6, 4, 4, 1)
    np.testing.assert_array_equal(stored(array)[..., 0], values)


def test_packed_words_are_never_converted(cuda):
    array = Array("UNORM_INT_101010_2", 1, 1)
    array.write(np.int32([[-2]]), saturate=True)
    assert stored(array).item() == 0xFFFFFFFE
    for dtype in (np.uint8, np.int64, np.bool_):
        for move in (array.read, array.write):
            with pytest.raises(InvalidArgumentError, match="use a tensor of uint32"):
                move(np.zeros((1, 1), dtype))


def test_lanes_are_channels(cuda):
    values = counting((5, 4), np.uint8)
    array = dlferry.to_array(dlferry.to(values, "cpu", dtype="uint8x4"), normalized=True)
    assert (array.format.name, array.width, array.height) == ("UNORM_INT8X4", 5, 0)
    np.testing.assert_array_equal(stored(array), values)


def test_a_planar_float_image_becomes_rgba_in_one_line(cuda):
    codes = counting((3, 4, 5), np.uint8)
    planes = codes.astype(np.float32) / 255
    array = dlferry.to_array(planes, format="unorm_int8x4", axes=(1, -1, 0))
    assert repr(array) == "<dlferry.Array: UNORM_INT8X4 (4, 5, 4)>"
    np.testing.assert_array_equal(stored(array), np.dstack([*codes, np.full((4, 5), 255)]))
    np.testing.assert_array_equal(array.read(np.empty_like(planes), axes=(2, 0, 1)), planes)


def test_every_format_round_trips_part_by_part(cuda):
    for one in ArrayFormat.all():
        if 0x51 <= one.number <= 0x5E:  # these need a driver for CUDA 13.1, which the C tests play
            continue
        with Array(one, 14, 6) as array:
            parts = [array.part(plane=plane) for plane in range(one.planes)]
        for part in parts:
            values = counting(part.shape, one.dtype)[::-1]
            part.write(values)
            np.testing.assert_array_equal(stored(part), values)


def test_blocks_make_an_array_four_times_their_size(cuda):
    blocks = counting((2, 3, 16), np.uint8)
    array = dlferry.to_array(blocks, format="BC7_UNORM")
    assert (array.width, array.height, array.shape) == (12, 8, (2, 3, 16))
    np.testing.assert_array_equal(array.read(np.empty((1, 2, 16), np.uint8), origin=(4, 4)), blocks[1:, 1:])


def test_a_box_of_a_level_is_written_alone(cuda):
    level = Array("FLOAT", 8, 8, 6, cubemap=True, levels=3).part(level=1)
    level.write(np.zeros((6, 4, 4)))
    level.write(np.ones((1, 2, 3), bool), origin=(1, 2, 5))
    wanted = np.zeros((6, 4, 4, 1), np.float32)
    wanted[5, 2:, 1:] = 1
    np.testing.assert_array_equal(stored(level), wanted)


def test_a_write_follows_the_transfer_that_fills_its_tensor(cuda, streams):
    ones = dlferry.to(np.ones((4, 4), np.int32), "cuda")
    pending = dlferry.to(ones, "cuda", dtype="float32", stream=streams[0], non_blocking=True)
    assert stored(dlferry.to_array(pending)).sum() == 16


def test_objects_get_their_options(cuda):
    array = Array("UNSIGNED_INT8", 8, 8, surface=True)
    assert array.surface() == array.surface() != 0
    desc = (ctypes.c_uint32 * 32)()
    for options, wanted in [
        ({"read_as_integer": True, "address": "clamp"}, [1, 1, 1, 0, 1]),
        ({"filter": "linear", "address": ("mirror", "border"), "normalized_coordinates": True}, [2, 3, 0, 1, 2]),
    ]:
        cuda("cuTexObjectGetTextureDesc", desc, ctypes.c_uint64(array.texture(**options)))
        assert desc[:5] == wanted


def test_an_adopted_array_shares_its_memory(cuda):
    array = dlferry.to_array(counting((2, 3, 4, 2), np.float16), layered=True)
    with Array.adopt(array.native) as same:
        assert (same.format, same.shape, same.flags) == (array.format, array.shape, 1)
        np.testing.assert_array_equal(stored(same), stored(array))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: dlferry.to_array(np.zeros((2, 2))), UnsupportedError, "float64"),
        (lambda: dlferry.to_array(np.zeros((2, 2, 5), np.uint8)), InvalidArgumentError, "5 channels"),
        (lambda: dlferry.to_array(np.zeros((0, 2), np.uint8)), InvalidArgumentError, "empty"),
        (lambda: dlferry.to_array(np.zeros((), np.uint8)), InvalidArgumentError, "0 axes"),
        (lambda: dlferry.to_array(np.zeros((1,) * 5, np.uint8)), InvalidArgumentError, "5 axes"),
        (lambda: dlferry.to_array(np.zeros((2, 2), np.uint8), axes=(0, 7)), InvalidArgumentError, "permutation"),
        (lambda: dlferry.to_array(np.zeros(2, np.uint8), "cpu"), InvalidArgumentError, "cuda"),
        (lambda: dlferry.to_array(np.zeros(2), format="HALF", normalized=True), InvalidArgumentError, "one of them"),
        (lambda: dlferry.to_array(np.zeros(2), format="HALF", scale=2), UnsupportedError, "scale"),
        (lambda: dlferry.to_array(np.zeros(2, np.float32), normalized=True), InvalidArgumentError, "format="),
        (lambda: Array("YUY2", 4, 4).texture(), InvalidArgumentError, "packed video"),
        (lambda: Array("HALF", -1), InvalidArgumentError, "width"),
        (lambda: Array("NV12", 4, 4).write(np.zeros((4, 4), np.uint8)), InvalidArgumentError, "planes"),
        (lambda: Array("HALF", 4).write(np.zeros(1), origin=(0, 0, 0, 0)), InvalidArgumentError, "origin"),
        (lambda: Array("HALF", 4).write(np.zeros(1), origin=(-1,)), InvalidArgumentError, "origin"),
        (lambda: Array("HALF", 4).texture(filter="cubic"), InvalidArgumentError, "linear"),
        (lambda: Array("HALF", 4).texture(address="wrap"), InvalidArgumentError, "needs normalized_coordinates"),
        (lambda: Array("HALF", 4).texture(address=["wrap"] * 4), InvalidArgumentError, "x, y and z"),
    ],
)
def test_bad_arguments_are_refused(cuda, call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_closed_array_says_so(cuda):
    with Array("HALF", 4) as array:
        pass
    for use in (lambda: array.native, array.texture, lambda: stored(array)):
        with pytest.raises(InvalidArgumentError, match="closed"):
            use()
