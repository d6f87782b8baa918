"""The tests' own images, and ways to read a loader."""

import numpy as np
from PIL import Image

import feedline
from feedline import ops, sources

AUGMENT = (ops.RandomResizedCrop(96), ops.RandomHorizontalFlip())


def picture(width, height, seed=0):
    """Smooth colour, noise and hard black-and-white edges, which make resampling overshoot."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 216, (4, 5, 3), dtype=np.uint8))
    pixels = np.asarray(patches.resize((width, height)))
    pixels = pixels + random.integers(0, 2, pixels.shape, dtype=np.uint8) * (
        pixels < 216
    ) * np.uint8(39)
    pixels[height // 3 : height // 2, ::7] = 255
    pixels[height // 3 : height // 2, 1::7] = 0
    return Image.fromarray(pixels)


def write_folder(root, count):
    for number in range(count):
        extension = ("jpg", "jpg", "jpg", "png", "webp", "bmp")[number % 6]
        path = root / f"class_{number % 4}" / f"{number:04}.{extension}"
        path.parent.mkdir(exist_ok=True)
        picture(60 + number * 37 % 100, 60 + number * 53 % 80, number).save(path)
    return root


def numbered(root, transform=AUGMENT, count=None, **options):
    """The folder's images, repeated up to `count`, each labelled with its index."""
    paths = sorted(root.glob("*/*"))
    paths = [paths[i % len(paths)] for i in range(count or len(paths))]
    return sources.ImageList(paths, range(len(paths)), transform, **options)


def load(path, transform=(), **options):
    return sources.ImageList([path], [0], transform, **options)[0][0]


def as_bytes(batches):
    return [(hash(images.tobytes()), labels.tolist()) for images, labels in batches]


def epoch(source, batch_size=8, **options):
    with feedline.Loader(source, batch_size, **options) as loader:
        return as_bytes(loader)


def indices(batches):
    return [index for _, labels in batches for index in list(labels)]


def farthest(ours, theirs):
    """The greatest difference in levels between two images of one shape."""
    ours, theirs = np.asarray(ours, dtype=int), np.asarray(theirs, dtype=int)
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max()
