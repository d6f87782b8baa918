"""Draws from random, NumPy and torch never repeat across workers or epochs, yet follow the seed."""

import random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Draws(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return [random.random(), np.random.rand(), torch.rand((), dtype=torch.float64).item()]


def two_epochs(seed):
    torch.manual_seed(seed)
    loader = DataLoader(Draws(), batch_size=None, num_workers=2)
    return list(loader) + list(loader)


if __name__ == "__main__":
    draws = two_epochs(seed=1)
    assert two_epochs(seed=1) == draws
    for stream in zip(*draws, *two_epochs(seed=2), strict=True):
        assert len(set(stream)) == 48, stream
    print("ok")
