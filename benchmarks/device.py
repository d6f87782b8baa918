"""Runs one loader that puts the photos on a GPU, in this process, for turns.py to time."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

import turns
from recipes import BATCH_SIZE, CORES, feedline_loader, torchvision_dataset


def feedline(root: Path) -> Iterable[Any]:
    loader: Iterable[Any] = feedline_loader(root, normalize=True, device="cuda")
    return loader


def feedline_python(root: Path) -> Iterable[Any]:
    from feedline import Loader

    return Loader(torchvision_dataset(root, True), BATCH_SIZE, shuffle=True, device="cuda")


def torch_pinned(root: Path) -> Iterable[Any]:
    return torch.utils.data.DataLoader(
        torchvision_dataset(root, True),
        BATCH_SIZE,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
        pin_memory=True,
    )


LOADERS: dict[str, Callable[[Path], Iterable[Any]]] = {
    loader.__name__: loader for loader in (feedline, feedline_python, torch_pinned)
}


def epoch(loader: Iterable[Any]) -> int:
    samples = sum(len(images.cuda(non_blocking=True)) for images, _ in loader)
    torch.cuda.synchronize()
    return samples


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loader", choices=LOADERS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    chosen = LOADERS[arguments.loader](arguments.folder)
    turns.play(lambda: epoch(chosen), lambda: None)
