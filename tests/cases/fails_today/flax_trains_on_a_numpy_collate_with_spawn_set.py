"""A Flax loop is fed by a torch loader with a NumPy collate_fn, the start method set at the top."""

import multiprocessing
import os

multiprocessing.set_start_method("spawn")
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from flax import linen
from torch.utils.data import DataLoader, TensorDataset, default_collate


def numpy_collate(samples):
    return jax.tree.map(np.asarray, default_collate(samples))


if __name__ == "__main__":
    import torch

    inputs = torch.linspace(-1, 1, 64)[:, None]
    dataset = TensorDataset(inputs, 3 * inputs)
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=2, collate_fn=numpy_collate)
    model = linen.Dense(1)
    weights = model.init(jax.random.key(0), np.zeros((1, 1)))
    slope = jax.jit(jax.grad(lambda weights, x, y: ((model.apply(weights, x) - y) ** 2).mean()))
    for _ in range(3):
        for x, y in loader:
            assert type(x) is np.ndarray
            weights = jax.tree.map(lambda w, g: w - 0.4 * g, weights, slope(weights, x, y))
    assert abs(weights["params"]["kernel"].item() - 3) < 0.1, weights
    print("ok")
