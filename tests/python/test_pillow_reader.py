"""A source hands Pillow the files that its own decoders do not read."""

import io
import os
import random
import signal
import sys

import numpy as np
import psutil
import pytest
from PIL import Image, ImageFile

import feedline
from feedline import ops, sources
from pictures import AUGMENT, epoch, farthest, load, picture
from processes import eventually

PICTURE = picture(83, 61)
KINDS = [
    *(("TIFF", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK", "F")),
    *(("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "jpeg")),
    *(("PPM", mode, {}) for mode in ("1", "L", "RGB")),
    ("GIF", "P", {"transparency": 3}),
    ("GIF", "RGB", {"save_all": True, "append_images": [picture(83, 61, 1)]}),
    ("AVIF", "RGBA", {}),
]


def pillow(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def listed(paths, transform=(), **options):
    return sources.ImageList(paths, range(len(paths)), transform, **options)


def images_of(paths, **options):
    with feedline.Loader(listed(paths), None, **options) as loader:
        return [image for image, _ in loader]


def readers():
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] * ("FEEDLINE_PILLOW_READER" in child.environ())
        except psutil.Error:
            continue
    return found


@pytest.fixture
def odd_files(tmp_path):
    paths = [tmp_path / f"{number} été.jpg" for number in range(len(KINDS))]
    for path, (kind, mode, options) in zip(paths, KINDS, strict=True):
        PICTURE.convert(mode).save(path, kind, **options)
    return paths


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"collate_fn": tuple}])
def test_other_formats_load_as_in_pillow(odd_files, options):
    for image, path in zip(images_of(odd_files, **options), odd_files, strict=True):
        assert farthest(image, pillow(path)) == 0, path


def test_a_pools_worker_uses_its_own_pillow(odd_files, pool, monkeypatch):
    pool.add_worker()
    monkeypatch.setattr(sys, "executable", "/the/trainers/python")
    assert farthest(images_of(odd_files[:1], broker=pool.address)[0], pillow(odd_files[0])) == 0


def test_ops_and_the_cache_treat_them_like_any_file(tmp_path):
    for name in ("a.png", "a.tif"):
        PICTURE.save(tmp_path / name)
    expected = epoch(listed([tmp_path / "a.png"] * 8, AUGMENT))
    assert epoch(listed([tmp_path / "a.tif"] * 8, AUGMENT)) == expected
    assert epoch(listed([tmp_path / "a.tif"] * 8, AUGMENT, cache_bytes=2**20)) == expected


@pytest.mark.parametrize("name", ["deep.tif", "deep.pgm"])
def test_16_bit_grey_is_scaled_as_in_a_png(tmp_path, name):
    deep = Image.fromarray(np.arange(2**16, dtype=np.uint16).reshape(256, 256))
    deep.save(tmp_path / name)
    deep.save(tmp_path / "deep.png")
    assert farthest(load(tmp_path / name), load(tmp_path / "deep.png")) == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {}), ("BMP", {})],
)
def test_a_damaged_file_that_pillow_loads_has_its_pixels(
    tmp_path, monkeypatch, kind, options, is_lenient
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    PICTURE.save(whole := io.BytesIO(), kind, **options)
    rng, path, loaded = random.Random(0), tmp_path / "image", 0
    for _ in range(60):
        content = bytearray(whole.getvalue())
        at = rng.randrange(len(content) // 4, len(content))
        content[at : rng.choice([at + 4, at + 40, None])] = rng.randbytes(rng.choice([0, 4]))
        path.write_bytes(content)
        try:
            expected = pillow(path)
        except (OSError, SyntaxError, ValueError):
            continue
        loaded += 1
        # Where its last scan is lost, releases of libjpeg smooth a progressive file differently.
        assert farthest(load(path), expected) <= (2 if "progressive" in options else 0)
    assert loaded or kind == "PNG"


def test_leniency_reaches_executors_from_the_next_epoch(tmp_path, monkeypatch):
    picture(200, 200).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with feedline.Loader(listed([path]), None) as loader:
        with pytest.raises(feedline.SampleError, match=r"truncated, and Pillow says: .*truncated"):
            list(loader)
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert farthest(next(iter(loader))[0], pillow(path)) == 0


PLUGIN = """
import os, time
from PIL import Image

def accepts(start):
    return start.startswith(b"TOY")

def open_toy(file, name):
    content = file.read()
    if content == b"TOY crashes":
        os.abort()
    if content == b"TOY hangs":
        time.sleep(1000)
    return Image.new("L", (3, 2), content[-1])
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Writes files of a format that another package has given Pillow."""
    (tmp_path / "toy_format.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "toy_format", raising=False)
    import toy_format

    Image.init()
    monkeypatch.setattr(Image, "ID", list(Image.ID))
    monkeypatch.setattr(Image, "OPEN", dict(Image.OPEN))
    Image.register_open("TOY", toy_format.open_toy, toy_format.accepts)

    def write(text):
        (tmp_path / text).write_text(text)
        return tmp_path / text

    return write


def test_a_registered_format_is_read_and_its_crash_costs_one_sample(toy, caplog):
    paths = [toy("TOY A"), toy("TOY crashes"), toy("TOY B")]
    assert [it.max() for it in images_of(paths, num_workers=1, on_error="skip")] == [65, 66]
    assert "Pillow was killed by SIGABRT" in caplog.text


def test_a_file_on_which_pillow_hangs_times_out_and_leaves_no_process(toy):
    with feedline.Loader(listed([toy("TOY hangs")]), 1, sample_timeout=1) as loader:
        with pytest.raises(feedline.SampleError, match="sample_timeout"):
            list(loader)
        eventually(lambda: not readers())


def test_pillow_starts_only_when_it_is_needed_and_may_be_killed(photos, odd_files):
    with feedline.Loader(sources.ImageFolder(photos, AUGMENT), 8) as loader:
        list(loader)
        assert not readers()
    with feedline.Loader(listed(odd_files, AUGMENT), 2, num_workers=1) as loader:
        list(loader)
        (reader,) = readers()
        os.kill(reader.pid, signal.SIGKILL)
        assert [len(list(loader)) for _ in range(3)] == [len(loader)] * 3
    eventually(lambda: not readers())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not JPEG, PNG, WebP or BMP, and Pillow does not know its format"),
        (b"P6 20000 20000 255 ", "exceeds limit of 178956970"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "PostScript"),
    ],
)
def test_a_file_that_pillow_refuses_gets_both_causes(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(feedline.SampleError, match=f"bad.jpg.*{cause}"):
        epoch(listed([tmp_path / "bad.jpg"], [ops.CenterCrop(4)]))
