"""Plain Python datasets, which every loader runs unmodified."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from recipes import CORES, MEAN, SIDE, STD, torchvision_dataset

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
    "small": Workload(Small, 512),
    "big": Workload(Big, 64),
    "tiny": Workload(Tiny, 8),
    "tokens": Workload(Tokens, 32),
    "stragglers": Workload(Stragglers, 16, 8),
    "heavy": Workload(Heavy, 64, 8),
}
STRAGGLERS_IDEAL = WORKLOADS["stragglers"].workers / (
    USUAL_SECONDS + (SLOW_SECONDS - USUAL_SECONDS) / SLOW_EVERY
)
