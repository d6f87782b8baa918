"""How long a training step on a GPU waits for its batch. It needs no files."""

import argparse
import time
from collections.abc import Iterable
from typing import Any

import torch

import feedline
import gpu_choice
from recipes import CORES

WORKERS = min(CORES, 8)


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, count: int) -> None:
        self.image, self.count = torch.rand(3, 224, 224), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.image


def step_milliseconds(loader: Any, weights: torch.Tensor, gpu: gpu_choice.Choice) -> float:
    """Of the second epoch, after its first tenth."""
    skipped = len(loader) // 10
    for _ in range(2):
        for number, images in enumerate(loader):
            if number == skipped:
                gpu.synchronize()
                start = time.perf_counter()
            values = weights + images.to(gpu.device, non_blocking=True).mean()
            for _ in range(4):
                values = values @ weights
    gpu.synchronize()
    return 1e3 * (time.perf_counter() - start) / (len(loader) - skipped)


def unchanged(batch: Any) -> Any:
    return batch


def main() -> None:
    gpu, _ = gpu_choice.parse(argparse.ArgumentParser(description=__doc__))
    batch_size, steps, side = (2, 10, 64) if gpu.is_rehearsal else (64, 100, 4096)
    weights = torch.eye(side, device=gpu.device)
    ready = torch.rand(batch_size, 3, 224, 224, device=gpu.device)
    alone = step_milliseconds([ready] * steps, weights, gpu)
    print(f"On {gpu.name}, a step alone takes {alone:.2f} ms. With {WORKERS} workers it waits:")

    def measure(name: str, loader: Iterable[Any]) -> None:
        print(f"{step_milliseconds(loader, weights, gpu) - alone:6.2f} ms for {name}", flush=True)

    images = Images(batch_size * steps)
    options: dict[str, Any] = {"batch_size": batch_size, "num_workers": WORKERS}
    there_and_back = [feedline.on_device(unchanged), feedline.on_workers(unchanged)]
    with feedline.Loader(images, device=gpu.device, **options) as loader:
        measure("feedline", loader)
    with feedline.Loader(images, device=gpu.device, stages=there_and_back, **options) as loader:
        measure("feedline, to the workers and back", loader)
    pinned = torch.utils.data.DataLoader(
        images, persistent_workers=True, **options, **gpu.torch_options
    )
    measure("torch with pin_memory", pinned)


if __name__ == "__main__":
    main()
