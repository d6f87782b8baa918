"""Plain Python datasets, which every loader runs unmodified."""

import importlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from recipes import CORES, MEAN, SIDE, STD, geometry_steps, torchvision_dataset, view_steps

TOKENS_PER_WINDOW = 2048
USUAL_SECONDS, SLOW_SECONDS, SLOW_EVERY = 0.001, 0.2, 100


class Dataset:
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size


def photos(scale: float, folder: Path) -> Any:
    dataset = torchvision_dataset(folder, normalize=True)
    dataset.samples = dataset.samples * round(scale)
    return dataset


def _recipe(steps: Callable[[Any], list[Any]] = geometry_steps) -> Any:
    from torchvision import transforms

    values = transforms.ToTensor(), transforms.Normalize(MEAN, STD)
    return transforms.Compose([*steps(transforms), *values])


def _paths(scale: float, folder: Path) -> list[str]:
    paths = [str(path) for path in sorted(folder.glob("*/*"))]
    return (paths * math.ceil(scale))[: round(len(paths) * scale)]


class ByHand(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        self.paths = _paths(scale, folder)
        super().__init__(len(self.paths))
        self.transform = _recipe()

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 10


class TwoViews(ByHand):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(scale, folder)
        self.transform = _recipe(view_steps)

    def __getitem__(self, index: int) -> Any:
        image = Image.open(self.paths[index]).convert("RGB")
        return (self.transform(image), self.transform(image)), index % 10


def hugging_face(scale: float, folder: Path) -> Any:
    datasets = importlib.import_module("datasets")  # It has no types.

    def augment(rows: dict[str, Any]) -> dict[str, Any]:
        pixels = [recipe(image.convert("RGB")) for image in rows["image"]]
        return {"pixel_values": pixels, "label": rows["label"]}

    recipe, paths = _recipe(), _paths(scale, folder)
    table = datasets.Dataset.from_dict(
        {"image": paths, "label": [number % 10 for number in range(len(paths))]}
    )
    return table.cast_column("image", datasets.Image()).with_transform(augment)


def timm(scale: float, folder: Path) -> Any:
    data = importlib.import_module("timm.data")
    policy = "rand-m9-mstd0.5-inc1"
    transform = data.create_transform(
        SIDE, True, auto_augment=policy, interpolation="bicubic", re_prob=0.25
    )
    dataset = data.ImageDataset(str(folder), transform=transform)
    dataset.reader.samples *= round(scale)
    return dataset


class Small(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        from torchvision import transforms

        super().__init__(round(20_000 * scale))
        self.images = np.random.default_rng(0).integers(0, 256, (self.size, 32, 32, 3), np.uint8)
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        )

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.fromarray(self.images[index])), index % 10


class Big(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(6400 * scale))
        self.image = np.random.default_rng(0).random((3, SIDE, SIDE), np.float32)

    def __getitem__(self, index: int) -> Any:
        return self.image, index % 10


class Tiny(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(20_000 * scale))
        self.rows = np.random.default_rng(0).random((self.size, 16), np.float32)

    def __getitem__(self, index: int) -> Any:
        return self.rows[index], index % 10


class Tokens(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(32_000 * scale))
        path = folder / f"tokens-{self.size}.bin"
        if not path.exists():
            count = self.size * TOKENS_PER_WINDOW
            np.random.default_rng(0).integers(0, 50_000, count, np.uint16).tofile(path)
        self.tokens = np.memmap(path, np.uint16, "r")

    def __getitem__(self, index: int) -> Any:
        start = index * TOKENS_PER_WINDOW
        return np.array(self.tokens[start : start + TOKENS_PER_WINDOW], np.int64), index % 10


class Stragglers(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(12_800 * scale))

    def __getitem__(self, index: int) -> Any:
        time.sleep(USUAL_SECONDS if index % SLOW_EVERY else SLOW_SECONDS)
        return np.zeros(16, np.float32), index % 10


class Compute(Dataset):
    """Plain Python, which no loader can speed up."""

    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(4_000 * scale))

    def __getitem__(self, index: int) -> Any:
        return sum(number % 7 for number in range(index, index + 15_000)), index % 10


class Heavy(Dataset):
    def __init__(self, scale: float, folder: Path) -> None:
        super().__init__(round(1_280_000 * scale))
        self.samples = [
            (f"/data/imagenet/train/n{n % 1000:08}/n{n % 1000:08}_{n}.JPEG", n % 1000)
            for n in range(self.size)
        ]
        self.table = np.full((self.size, 2**30 // 1_280_000 + 1), 1, np.uint8)

    def __getitem__(self, index: int) -> Any:
        path, label = self.samples[index]
        return self.table[index], label + len(path)


class Workload(NamedTuple):
    make: Callable[[float, Path], Any]  # From a multiple of its usual size, and the photos' folder.
    batch_size: int
    workers: int = CORES


WORKLOADS = {
    "photos": Workload(photos, 64),
    "by-hand": Workload(ByHand, 32),
    "hugging-face": Workload(hugging_face, 32),
    "timm": Workload(timm, 32),
    "two-views": Workload(TwoViews, 32),
    "small": Workload(Small, 512),
    "big": Workload(Big, 64),
    "tiny": Workload(Tiny, 8),
    "tokens": Workload(Tokens, 32),
    "stragglers": Workload(Stragglers, 16, 8),
    "compute": Workload(Compute, 32),
    "heavy": Workload(Heavy, 64, 8),
}
PHOTO_WORKLOADS = "photos", "by-hand", "hugging-face", "timm", "two-views"
STRAGGLERS_IDEAL = WORKLOADS["stragglers"].workers / (
    USUAL_SECONDS + (SLOW_SECONDS - USUAL_SECONDS) / SLOW_EVERY
)
