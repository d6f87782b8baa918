"""How long a training step on a GPU waits for its batch. It needs no files."""

import time
from collections.abc import Iterable
from typing import Any

import torch

import feedline

BATCH_SIZE, STEPS, WORKERS = 64, 100, 8


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self) -> None:
        self.image = torch.rand(3, 224, 224)

    def __len__(self) -> int:
        return BATCH_SIZE * STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.image


def step_milliseconds(loader: Iterable[Any], weights: torch.Tensor) -> float:
    """Of the second epoch, after its first tenth."""
    for _ in range(2):
        for number, images in enumerate(loader):
            if number == STEPS // 10:
                torch.cuda.synchronize()
                start = time.perf_counter()
            values = weights + images.cuda(non_blocking=True).mean()
            for _ in range(4):
                values = values @ weights
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / (STEPS - STEPS // 10)


def unchanged(batch: Any) -> Any:
    return batch


def main() -> None:
    weights = torch.eye(4096, device="cuda")
    alone = step_milliseconds([torch.rand(BATCH_SIZE, 3, 224, 224).cuda()] * STEPS, weights)
    print(f"On {torch.cuda.get_device_name()}, a step alone takes {alone:.2f} ms. It waits:")
    options: dict[str, Any] = {"batch_size": BATCH_SIZE, "num_workers": WORKERS}
    there_and_back = [feedline.on_device(unchanged), feedline.on_workers(unchanged)]
    loaders: dict[str, Iterable[Any]] = {
        "feedline": feedline.Loader(Images(), device="cuda", **options),
        "feedline, to the workers and back": feedline.Loader(
            Images(), device="cuda", stages=there_and_back, **options
        ),
        "torch with pin_memory": torch.utils.data.DataLoader(
            Images(), pin_memory=True, persistent_workers=True, **options
        ),
    }
    for name, loader in loaders.items():
        print(f"{step_milliseconds(loader, weights) - alone:6.2f} ms for {name}", flush=True)


if __name__ == "__main__":
    main()
