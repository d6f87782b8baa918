import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline
from pictures import farthest, load, picture

PICTURE = picture(83, 61)


def pillow(path):
    with Image.open(path) as image:
        return image.convert("RGB")


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("JPEG", "RGB", {"subsampling": n, "progressive": p}) for n in (0, 1, 2) for p in (0, 1)),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_blocks": 3, "quality": 100}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("PNG", "P", {"transparency": 3, "bits": 4}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [picture(83, 61, 1)]}),
        *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    ],
)
def test_a_file_decodes_as_in_pillow_whatever_its_name(tmp_path, kind, mode, options):
    image = PICTURE.quantize(16) if mode == "P" else PICTURE.convert(mode)
    if mode.endswith("A"):
        image.putalpha(picture(83, 61, 2).convert("L"))
    if mode == "CMYK":
        image = Image.merge(mode, [*image.split()[:3], picture(83, 61, 2).convert("L")])
    path = tmp_path / "image.jpg"
    image.save(path, kind, **options)
    assert farthest(load(path), pillow(path)) == 0


def test_exif_orientation_is_ignored_as_in_pillow(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "turned.jpg", exif=exif)
    assert load(tmp_path / "turned.jpg").shape == (61, 83, 3)


def test_16_bit_grey_is_scaled_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], dtype=np.uint16)).save(tmp_path / "deep.png")
    assert load(tmp_path / "deep.png").tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def bmp(width, height, depth, compression, extra, pixels):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, depth, compression)
    return b"BM" + struct.pack("<I4xI", 0, 54 + len(extra)) + header + extra + pixels


NOISE = np.random.default_rng(0).bytes(1024)
HAND_MADE_BMPS = {
    "top down": bmp(3, -2, 24, 0, b"", NOISE[:24]),
    "4 bits": bmp(5, 2, 4, 0, NOISE[:64], NOISE[:8]),
    "555": bmp(40, 8, 16, 0, b"", NOISE[:640]),
    "565": bmp(40, 8, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), NOISE[:640]),
    "masked 32": bmp(3, 2, 32, 3, struct.pack("<3I", 0xFF000000, 0xFF0000, 0xFF00), NOISE[:24]),
    "RLE8": bmp(5, 2, 8, 1, NOISE, bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 4, 9, 0, 0, 0, 1])),
    "RLE4": bmp(7, 2, 4, 2, NOISE[:64], bytes([3, 0x12, 0, 4, 0x34, 0x56, 0, 0, 7, 0x9A, 0, 1])),
    "OS/2": b"BM" + struct.pack("<I4xIIHHHH", 0, 32, 12, 9, 2, 1, 1) + NOISE[:14],
}


@pytest.mark.parametrize("name", HAND_MADE_BMPS)
def test_bmp_variants_decode_as_in_pillow(tmp_path, name):
    path = tmp_path / "image.bmp"
    path.write_bytes(HAND_MADE_BMPS[name])
    assert farthest(load(path), pillow(path)) == 0


def png_header(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    header = struct.pack(">I", 13) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return b"\x89PNG\r\n\x1a\n" + header + b"\0\0\0\1IDAT"


def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    path = tmp_path / "bomb.jpg"
    PICTURE.save(path)
    jpeg = path.read_bytes().replace(struct.pack(">HH", 61, 83), struct.pack(">HH", 14000, 14000))
    for content in (jpeg, png_header(14000), bmp(14000, 14000, 24, 0, b"", b"")):
        path.write_bytes(content)
        with pytest.raises(feedline.SampleError, match=r"bomb.jpg.*14000x14000.*178956970"):
            load(path)
