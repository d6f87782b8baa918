"""How long an epoch takes to start on a GPU. It needs no files.

A drop-in whose workers are not persistent has new slots each epoch, and registers them with CUDA
anew. Beside it are one that keeps its slots, one that registers none, and torch's loader.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

import gpu_choice
from feedline.torch import DataLoader
from step_wait import WORKERS, Images

BATCHES = 4 * WORKERS  # Enough to use every slot.


def epoch_milliseconds(
    loader: Iterable[torch.Tensor], synchronize: Callable[[], None], device: torch.device
) -> tuple[float, float]:
    """Until the first batch is on the device, and until the epoch is over."""
    start = time.perf_counter()
    for number, images in enumerate(loader):
        images.to(device, non_blocking=True)
        if number == 0:
            synchronize()
            first = time.perf_counter()
    synchronize()
    return 1e3 * (first - start), 1e3 * (time.perf_counter() - start)


def main() -> None:
    gpu, _ = gpu_choice.parse(argparse.ArgumentParser(description=__doc__))
    batch_size, epochs = (2, 1) if gpu.is_rehearsal else (64, 3)
    images = Images(batch_size * BATCHES)
    print(
        f"On {gpu.name}: {BATCHES} batches of {batch_size * images.image.nbytes / 1e6:.0f} MB "
        f"from {WORKERS} workers. Medians of {epochs} after the first epoch, in ms:"
    )
    print("first batch  whole epoch", flush=True)

    def measure(name: str, kind: Any, device: torch.device, /, **options: Any) -> None:
        loader = kind(images, batch_size, num_workers=WORKERS, **options)
        times = [epoch_milliseconds(loader, gpu.synchronize, device) for _ in range(1 + epochs)]
        first, whole = map(statistics.median, zip(*times[1:], strict=True))
        print(f"{first:11.1f}  {whole:11.1f}  {name}", flush=True)

    device, torchs = gpu.device, torch.utils.data.DataLoader
    measure("the drop-in, new workers", DataLoader, device, device=device)
    measure("the drop-in, persistent", DataLoader, device, device=device, persistent_workers=True)
    measure("the drop-in, new workers, left on the host", DataLoader, torch.device("cpu"))
    measure("torch with pin_memory, new workers", torchs, device, **gpu.torch_options)


if __name__ == "__main__":
    main()
