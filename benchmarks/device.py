"""The rate at which photos reach a GPU, with the ImageNet training recipe."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import gpu_choice
from feedline import Loader
from recipes import BATCH_SIZE, CORES, feedline_loader, torchvision_dataset


def write_photos(root: Path, count: int, copies: int) -> None:
    """JPEGs of ImageNet's usual shape, with enough grain to be near its usual size."""
    (root / "class").mkdir()
    draws = np.random.default_rng(0)
    for number in range(count):
        patches = Image.fromarray(draws.integers(0, 256, (12, 16, 3), dtype=np.uint8))
        grain = draws.integers(0, 56, (375, 500, 1), dtype=np.uint8)
        path = root / f"class/{number}.jpg"
        Image.fromarray(np.asarray(patches.resize((500, 375))) // 4 * 3 + grain).save(
            path, quality=90
        )
        for copy in range(1, copies):
            path.with_stem(f"{number}_{copy}").symlink_to(path)


def rate(loader: Iterable[Any], gpu: gpu_choice.Choice, seconds: float) -> float:
    """Of whole epochs."""
    samples, start = 0, time.perf_counter()
    while samples == 0 or time.perf_counter() - start < seconds:
        samples += sum(len(images.to(gpu.device, non_blocking=True)) for images, _ in loader)
        gpu.synchronize()
    return samples / (time.perf_counter() - start)


def compare(root: Path, gpu: gpu_choice.Choice) -> None:
    rounds, seconds = (1, 0) if gpu.is_rehearsal else (3, 1)

    def measure(name: str, loader: Iterable[Any]) -> None:
        rate(loader, gpu, 0)
        rates = [rate(loader, gpu, seconds) for _ in range(rounds)]
        spread = f"({min(rates):,.0f} to {max(rates):,.0f})"
        print(f"{statistics.median(rates):8,.0f} {spread} for {name}", flush=True)

    with feedline_loader(root, normalize=True, device=gpu.device) as loader:
        measure("feedline with its own ops", loader)
    dataset = torchvision_dataset(root, normalize=True)
    with Loader(dataset, BATCH_SIZE, shuffle=True, device=gpu.device) as loader:
        measure("feedline with torchvision's", loader)
    options = {"num_workers": CORES, "persistent_workers": True, **gpu.torch_options}
    pinned = torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, **options)
    measure("torch with pin_memory", pinned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="by default, images are generated")
    gpu, arguments = gpu_choice.parse(parser)
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as scratch:
        root = arguments.folder or Path(scratch)
        if arguments.folder is None:
            count, copies = (8, 2) if gpu.is_rehearsal else (BATCH_SIZE, 6 * CORES)
            write_photos(root, count, copies)
        sizes = [path.stat().st_size for path in root.glob("*/*")]
        print(
            f"On {gpu.name} and {CORES} cores: {len(sizes):,} "
            f"{'files' if arguments.folder else 'generated JPEGs'} of "
            f"{statistics.mean(sizes) / 1e3:.0f} kB. Images a second:",
            flush=True,
        )
        compare(root, gpu)


if __name__ == "__main__":
    main()
