"""`feedline demo`: the usual ImageNet training recipe, with nothing consuming the batches."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from feedline import Loader, ops, sources

_SAMPLES = 6400


def run(folder: Path | None) -> None:
    if folder is not None:
        _load(folder)
        return
    with tempfile.TemporaryDirectory(prefix="feedline-demo-") as generated:
        print("No folder was given, so these are generated JPEGs.")
        _generate(Path(generated))
        _load(Path(generated))


def _generate(folder: Path) -> None:
    """Smooth colour with grain, about as costly to decode as a photograph."""
    random = np.random.default_rng(0)
    for number in range(128):
        patches = Image.fromarray(random.integers(0, 232, (6, 8, 3), dtype=np.uint8))
        grain = random.integers(0, 24, (375, 500, 1), dtype=np.uint8)
        path = folder / f"class_{number % 4}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(np.asarray(patches.resize((500, 375))) + grain).save(path, quality=92)


def _load(folder: Path) -> None:
    recipe = [
        ops.RandomResizedCrop(224),
        ops.RandomHorizontalFlip(),
        ops.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    photos = sources.ImageFolder(folder, recipe)
    print(f"{len(photos)} images in {len(photos.classes)} classes.")
    print("Each is cropped at random to 224x224, flipped and normalised, in batches of 64.")
    with (
        Loader(photos, batch_size=64, shuffle=True) as loader,
        tqdm(total=_SAMPLES, unit=" images") as bar,
    ):
        for _, labels in itertools.chain.from_iterable(itertools.repeat(loader)):
            bar.update(min(len(labels), _SAMPLES - bar.n))
            if bar.n == _SAMPLES:
                break
        bar.close()
        print(loader.report())
