"""Trains on timm's own loader, with its prefetcher and mixup, and prints each step's loss.

It knows nothing of feedline. The model is so small that the loader sets the pace.
"""

import argparse
import importlib
import random
from pathlib import Path

import numpy as np
import torch

import turns
from recipes import CORES, SIDE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of images for each class")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--timed", action="store_true", help="take turns, for main.py to time")
    options = parser.parse_args()

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    torch.set_num_threads(1)
    timm = importlib.import_module("timm.data")  # It has no types.
    dataset = timm.ImageDataset(str(options.folder))
    classes = len(dataset.reader.class_to_idx)
    loader = timm.create_loader(
        dataset,
        SIDE,
        options.batch_size,
        is_training=True,
        re_prob=0.25,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        num_workers=CORES,
        collate_fn=timm.FastCollateMixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=classes),
        use_prefetcher=True,
        device=options.device,
    )
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIDE * SIDE, classes))
    model.to(options.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)

    def epoch() -> list[float]:
        losses = []
        for images, targets in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images), targets)
            torch.autograd.backward(loss)
            optimizer.step()
            losses.append(loss.item())
        return losses

    def count() -> int:
        return len(epoch()) * int(options.batch_size)

    if options.timed:
        turns.play(count, count)
    else:
        print(epoch() + epoch())


if __name__ == "__main__":
    main()
