"""A clip's frames are upright, in the right colours, and equal to images under the same ops."""

import io
import itertools
import struct

import av
import numpy as np
import pytest
from PIL import Image

import films
from feedline import _native, decode, ops
from feedline._media import video
from feedline._media.content import Unreadable
from films import film

CROPS = [ops.RandomResizedCrop((20, 28), scale=(0.02, 1)), ops.RandomHorizontalFlip()]
NORMALIZE = ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
LOSSLESS = {"qp": "0"}


def noise(number, width, height):
    return np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)


def still(*arguments, size=(150, 100), **settings):
    return film(*arguments, count=2, size=size, draw=noise, **settings)


def as_image(rgb, transform, seed, layout="HWC", keeps_uint8=False):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "BMP")
    output = decode.Image("", transform, layout=layout)._output(0, "")
    decoder = _native.ContentDecoder([output], keeps_uint8, "", 0)
    assert decoder.formats() == video.Clips(output, keeps_uint8, 1, None).formats()
    dtype = decoder.formats()[0][0].replace("bfloat16", "int16")
    placed = []

    def place(sizes):
        shape = (3, *sizes[0]) if layout == "CHW" else (*sizes[0], 3)
        placed.append(np.empty(shape, dtype))
        return placed

    assert decoder.decode([file.getvalue()], [0], 0, seed, place) is None
    return placed[0]


def assert_equals_images(stored, transform=CROPS, seeds=range(8), **settings):
    frames = films.Whole(stored).frames
    assert np.array_equal(films.clip(stored, len(frames), None, 0)[0], frames)
    for seed in seeds:
        pixels, _ = films.clip(stored, len(frames), None, 0, transform, seed, **settings)
        expected = [as_image(it, transform, seed, **settings) for it in frames]
        assert np.array_equal(pixels, expected), seed


@pytest.mark.parametrize("size", [(150, 100), (160, 96), (151, 100), (150, 99), (150, 102)])
@pytest.mark.parametrize(
    "pix_fmt",
    [
        "yuv420p",
        "yuv422p",
        "yuv444p",
        "yuv411p",
        "yuv410p",
        "yuv440p",
        "yuv420p10le",
        "yuv422p10le",
        "yuv444p12le",
        "yuva420p",
        "gray",
        "gray16le",
        "ya8",
        "bgr0",
        "bgra",
        "gbrp10le",
    ],
)
def test_a_crop_has_the_colours_of_the_whole_frame(pix_fmt, size):
    assert_equals_images(still("matroska", "ffv1", {}, pix_fmt=pix_fmt, size=size))


@pytest.mark.parametrize("pix_fmt", ["monob", "rgba", "rgb48be"])
def test_packed_pixels_are_cropped_rightly(pix_fmt):
    assert_equals_images(still("mov", "png", {}, pix_fmt=pix_fmt))


def test_a_palette_is_looked_up():
    file = io.BytesIO()
    images = [Image.fromarray(noise(0, 150, 100)).quantize()] * 2
    images[1] = images[0].transpose(Image.Transpose.ROTATE_180)
    images[0].save(file, "PNG", save_all=True, append_images=images[1:], duration=40)
    pixels, _ = films.clip(file.getvalue(), 2, None, 0)
    assert np.array_equal(pixels, [np.asarray(it.convert("RGB")) for it in images])
    assert_equals_images(file.getvalue())


@pytest.mark.parametrize("pix_fmt", ["uyvy422", "nv12", "rgb565le", "bgr24"])
def test_raw_frames_are_cropped_rightly(pix_fmt):
    assert_equals_images(still("nut", "rawvideo", {}, pix_fmt=pix_fmt))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "yuv422p"])
def test_interlaced_frames_are_cropped_rightly(pix_fmt):
    assert_equals_images(still(options={"x264-params": "interlaced=1"}, pix_fmt=pix_fmt))


@pytest.mark.parametrize(
    "transform",
    [
        [*CROPS, NORMALIZE],
        [ops.Resize(40), ops.CenterCrop(32)],
        [ops.RandomCrop((3, 5))],
        [ops.RandomCrop(40, padding=200)],
        [*CROPS, ops.ColorJitter(0.4, 0.4, 0.4, 0.1), NORMALIZE, ops.RandomErasing(p=1)],
    ],
)
@pytest.mark.parametrize(("layout", "keeps_uint8"), [("HWC", False), ("CHW", False), ("CHW", True)])
def test_every_frame_gets_the_draw_that_an_image_would(transform, layout, keeps_uint8):
    assert_equals_images(still(), transform, layout=layout, keeps_uint8=keeps_uint8)


def test_a_transform_that_does_not_fit_makes_the_file_unreadable():
    with pytest.raises(Unreadable, match="150x100"):
        films.clip(still(), 2, None, 0, [ops.RandomCrop(120)])


# FFmpeg's number for a matrix, and the weights of red and blue in its luma.
MATRICES = {
    "unstated": (2, 0.299, 0.114),
    "BT.601": (6, 0.299, 0.114),
    "BT.709": (1, 0.2126, 0.0722),
    "BT.2020": (9, 0.2627, 0.0593),
}


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
def test_colours_follow_the_matrix_and_range_that_the_file_states(matrix, is_full, pix_fmt):
    number, red, blue = MATRICES[matrix]

    def tag(stream):
        stream.codec_context.colorspace = number
        stream.codec_context.color_range = 2 if is_full else 1
        if matrix == "BT.2020":  # HDR, which is not mapped.
            stream.codec_context.color_primaries, stream.codec_context.color_trc = 9, 16

    def flat(_, width, height):
        return np.full((height, width, 3), (220, 40, 130), np.uint8)

    stored = film(options=LOSSLESS, count=1, pix_fmt=pix_fmt, prepare=tag, draw=flat)
    with av.open(io.BytesIO(stored)) as container:
        planes = next(container.decode(video=0)).planes
    dtype, scale = (np.uint16, 4) if "10" in pix_fmt else (np.uint8, 1)
    y, u, v = (np.frombuffer(it, dtype)[0] / scale for it in planes)
    y = y if is_full else (y - 16) * 255 / 219
    u, v = ((it - 128) * (1 if is_full else 255 / 224) for it in (u, v))
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    g = (y - red * r - blue * b) / (1 - red - blue)
    pixels, _ = films.clip(stored, 1, None, 0, CROPS)
    assert np.abs(pixels - np.array([r, g, b])).max() < 3.5  # FFmpeg's quick conversion truncates.


@pytest.mark.parametrize("format", ["mp4", "matroska"])
@pytest.mark.parametrize(("turns", "mirrors"), list(itertools.product(range(4), [False, True])))
def test_frames_are_turned_and_mirrored_as_a_player_shows_them(format, turns, mirrors):
    stored = still(format, prepare=lambda it: it.set_display_rotation(90 * turns, hflip=mirrors))
    upright = np.rot90(films.clip(still(format), 2, None, 0)[0], turns, (1, 2))
    assert np.array_equal(films.clip(stored, 2, None, 0)[0], upright[:, :, :: -1 if mirrors else 1])
    assert_equals_images(stored)


def with_aperture(stored, width, height, right, down):
    """The MP4's `pasp` and `btrt` boxes make way for a `clap` box of their size."""
    at = stored.rindex(b"pasp") - 4
    assert stored[at + 20 : at + 24] == b"btrt"
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right, 1, down, 1)
    grown = bytearray(stored[:at] + box + stored[at + 36 :])
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        outer = grown.rindex(name) - 4
        struct.pack_into(">I", grown, outer, struct.unpack_from(">I", grown, outer)[0] + 4)
    return bytes(grown)


@pytest.mark.parametrize("turns", [0, 1])
def test_the_containers_crop_is_applied_before_the_turn(turns):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90 * turns)

    plain = still(prepare=prepare)
    stored = with_aperture(plain, 100, 60, 6, -3)
    whole = np.rot90(films.clip(plain, 2, None, 0)[0], -turns, (1, 2))
    assert whole.shape == (2, 100, 150, 3)
    expected = np.rot90(whole[:, 17:77, 31:131], turns, (1, 2))
    assert np.array_equal(films.clip(stored, 2, None, 0)[0], expected)
    assert_equals_images(stored)


@pytest.mark.parametrize("later", [{"size": (96, 64)}, {"pix_fmt": "yuv444p10le"}])
def test_frames_are_scaled_to_the_first_of_their_clip(later):
    stored = film("h264", count=4) + film("h264", count=4, **later)
    with av.open(io.BytesIO(stored)) as container:
        frames = [it.to_ndarray(format="rgb24", width=64, height=48) for it in container.decode()]
    pixels, _ = films.clip(stored, 8, None, 0, CROPS, 3)
    assert np.array_equal(pixels, [as_image(it, CROPS, 3) for it in frames])
    pixels, _ = films.clip(stored, 2, 30, 0.99)
    assert np.array_equal(pixels, films.Whole(stored).frames[-2:])
