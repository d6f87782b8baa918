"""Runs seeded chains of Pillow calls before and after feedline's hooks, and compares what they see.

It is a program, since the hooks cannot be taken out again: pillow_chains.py FIRST COUNT [FILE ...]
"""

import collections
import copy
import hashlib
import io
import pickle
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps

from feedline import _pillow, _pixels
from pictures import picture

KERNELS = "render_jpeg", "render", "rgb_to_hsv", "hsv_to_rgb", "blend", "filter_3x3", "warp"


def new_file(rng):
    width, height = (rng.choice([1, 2, 7, 16, 33, 64, 75, 130]) for _ in range(2))
    image = picture(width, height, rng.randrange(99))
    if rng.random() < 0.1:
        kind, options, modes = "PNG", {}, ["RGB", "RGB", "RGBA", "P", "L"]
    else:
        kind, modes = "JPEG", ["RGB"] * 8 + ["L", "L", "CMYK"]
        options = {
            "quality": rng.choice([5, 75, 100]),
            "subsampling": rng.randrange(3),
            "progressive": rng.random() < 0.1,
            "restart_marker_blocks": rng.choice([0, 0, 3]),  # Pillow 10.0 ignores it.
            "dpi": (72, 72),
        }
        if rng.random() < 0.2:
            options["exif"] = exif = Image.Exif()
            exif[0x112] = rng.randint(1, 8)
    try:
        image.convert(rng.choice(modes)).save(file := io.BytesIO(), kind, **options)
    except OSError:  # The encoder's buffer is too small for some progressive files.
        return new_file(rng)
    return file.getvalue()


def damaged(content, rng):
    scan = max(content.rfind(b"\xff\xda"), 0)
    at = rng.randrange(rng.choice([0, scan, scan]), len(content))
    before, after = content[:at], content[at:]
    return rng.choice(
        [
            before,
            content[: -rng.randint(1, 3)],
            before + b"\xff\xd9",
            before + rng.randbytes(1) + after[1:],
            before + rng.randbytes(1) + after[1:],
            before + bytes(20) + after[20:],
            before + after[rng.randint(1, 40) :],
            before + bytes([0xFF, rng.choice([0, 0xFF, 0xC4, 0xD3, 0xD8, 0xDA, 0x02])]) + after,
            content + rng.randbytes(rng.choice([5, 70_000])),
        ]
    )


def some_size(image, rng):
    return tuple(rng.choice([side, rng.randint(1, 90), rng.randint(1, 90)]) for side in image.size)


def some_box(image, rng):
    slack = rng.choice([0, 0, 0, 0, 4])
    (left, right), (top, bottom) = (
        sorted(rng.randint(-slack, side + slack) for _ in range(2)) for side in image.size
    )
    return left + rng.choice([0, 0, 0, 0.4]), top, right, bottom


def some_place(image, rng):
    return tuple(rng.randint(0, side) for side in image.size)


def fourth_bytes(image, *_):
    return image.tobytes("raw", "RGBX")


def saved(image, rng, _):
    image.save(file := io.BytesIO(), rng.choice(["PNG", "JPEG", "BMP"]))
    return file.getvalue()


def through_access(image, rng, _):
    access, place = image.load(), some_place(image, rng)
    sibling = image.copy()  # It must not see the change.
    access[place] = access[0, 0]
    return access[place], sibling.tobytes()


def warped(image, rng, _):
    matrix = [rng.choice([it, it + rng.uniform(-0.5, 0.5)]) for it in (1, 0, 0, 0, 1, 0)]
    matrix[2] += rng.choice([0, 0.5, rng.uniform(-20, 20)])
    size, fill = some_size(image, rng), rng.choice([None, "teal"])
    return image.transform(size, rng.choice([0, 0, 0, 1]), matrix, rng.randrange(4), fillcolor=fill)


def enhanced(image, rng, _):
    kind = getattr(ImageEnhance, rng.choice(["Brightness", "Color", "Contrast", "Sharpness"]))
    return kind(image).enhance(rng.choice([0, 1, 900, rng.uniform(-1, 3), rng.random()]))


# Each is given an image, a generator and another image.
GEOMETRY = [
    lambda image, rng, _: image.convert("RGB"),
    lambda image, rng, _: image.crop(some_box(image, rng)),
    lambda image, rng, _: image.resize(some_size(image, rng), rng.choice([1, 2, 2, 3, 3, 4])),
    lambda image, rng, _: image.transpose(rng.choice([0, 0, 1, 3])),
]
OTHERS = [
    fourth_bytes,
    saved,
    through_access,
    warped,
    enhanced,
    lambda image, rng, _: image.convert(rng.choice(["L", "HSV", "HSV", "RGBA", "P", "?", None])),
    lambda image, rng, _: image.convert("HSV").convert("RGB"),
    lambda image, rng, _: image.crop(rng.choice([None, (3, 3, 1, 1), (1, 2), "wxyz"])),
    lambda image, rng, _: image.resize(rng.choice([(0, 4), (-1, 3), (2.0, 3), [5, 6], (1, 2, 3)])),
    lambda image, rng, _: image.resize(some_size(image, rng), rng.choice([0, 5, 9, 2.0])),
    lambda image, rng, _: image.resize(some_size(image, rng), box=some_box(image, rng)),
    lambda image, rng, _: image.resize(some_size(image, rng), reducing_gap=1.5),
    lambda image, rng, _: image.transpose(rng.choice([2, 4, 5, 6, 7, 1.0])),
    lambda image, rng, _: image.rotate(rng.uniform(-40, 40), rng.choice([0, 2, 3])),
    lambda image, rng, _: image.filter(rng.choice([ImageFilter.EMBOSS, ImageFilter.BLUR])),
    lambda image, rng, _: image.thumbnail(some_size(image, rng)),
    lambda image, rng, _: image.draft(rng.choice(["L", "RGB"]), some_size(image, rng)),
    lambda image, rng, _: image.putpixel(some_place(image, rng), 7),
    lambda image, rng, _: image.putalpha(99),
    lambda image, rng, _: image.getpixel(some_place(image, rng)),
    lambda image, rng, _: image.info.update(note=rng.random()),
    lambda image, rng, _: ImageDraw.Draw(image).line(some_box(image, rng), "white"),
    lambda image, rng, _: ImageOps.exif_transpose(image, in_place=rng.random() < 0.5),
    lambda image, rng, other: image.paste(other, some_place(image, rng)),
    lambda image, rng, other: Image.blend(image, other, rng.random()),
    lambda image, _, other: image == other,
    lambda image, *_: image.load() is None,
    lambda image, *_: image.copy(),
    lambda image, *_: copy.copy(image),
    lambda image, *_: copy.deepcopy(image),
    lambda image, *_: pickle.loads(pickle.dumps(image)),
    lambda image, *_: np.asarray(image).tobytes(),
    lambda image, *_: (type(image.im).__name__, bool(image.readonly)),
    lambda image, *_: image.split()[-1],
    lambda image, *_: image.getcolors(),
    lambda image, *_: image.verify(),
    lambda image, *_: image.close(),
    lambda image, *_: image.__exit__(None, None, None),
]


def outcome(call, *arguments):
    """What it gives, and a record of that which makes no image's pixels."""
    with warnings.catch_warnings(record=True, action="always") as told:
        try:
            seen = result = call(*arguments)
        except Exception as error:
            result, seen = None, (type(error), re.sub("0x[0-9a-f]+", "", str(error)))
    if isinstance(result, Image.Image):
        seen = type(result), result.mode, result.size, result.info.copy()
    elif isinstance(result, bytes):
        seen = hashlib.sha256(result).hexdigest()
    return result, (seen, [str(it.message) for it in told if it.category is not ResourceWarning])


def chain(seed, files, folder):
    rng = random.Random(seed)
    content = rng.choice(files).read_bytes() if files else new_file(rng)
    (path := folder / "image").write_bytes(damaged(content, rng) if seed % 3 == 0 else content)
    ImageFile.LOAD_TRUNCATED_IMAGES = rng.random() < 0.1
    with path.open("rb") as file:
        source = rng.choice([path, file, io.BytesIO(path.read_bytes())])
        first, seen = outcome(Image.open, source)
        story, images = [seen], [first] if first else []
        for _ in range(rng.randint(1, 9) if first else 0):
            step = rng.choice(rng.choice([GEOMETRY, GEOMETRY, OTHERS]))
            image = rng.choice([images[-1], images[-1], rng.choice(images)])
            result, seen = outcome(step, image, rng, rng.choice(images))
            story.append((step.__code__.co_firstlineno, seen, outcome(position, first, source)))
            if isinstance(result, Image.Image):
                images.append(result)
            if first.fp is None:
                path.write_bytes(b"")  # What has been loaded must not need its file again.
    for image in images:
        story += [outcome(read, image)[1] for read in (Image.Image.tobytes, fourth_bytes)]
    return story


def position(image, source):
    return image.fp is None, hasattr(source, "tell") and source.tell()


def count_native_calls(*names):
    def counted(name, function):
        return lambda *arguments: (counts.update([name]), function(*arguments))[1]

    counts = collections.Counter(dict.fromkeys(names, 0))
    for name in names:
        setattr(_pixels, name, counted(name, getattr(_pixels, name)))
    return counts


def main(first, count, *files):
    seeds, files = range(int(first), int(first) + int(count)), list(map(Path, files))
    with tempfile.TemporaryDirectory() as folder:
        expected = [chain(seed, files, Path(folder)) for seed in seeds]
        counts = count_native_calls(*KERNELS)
        _pillow.install()
        for seed, story in zip(seeds, expected, strict=True):
            for plain, hooked in zip(story, chain(seed, files, Path(folder)), strict=True):
                assert plain == hooked, f"seed {seed}:\n{plain}\n{hooked}"
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
