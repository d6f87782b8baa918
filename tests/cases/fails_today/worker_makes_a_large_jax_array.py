"""A worker makes a JAX array of 2**19 bytes, which takes JAX's threads, after the trainer has."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax.numpy as jnp
import numpy as np
from torch.utils.data import DataLoader


def collate(indices):
    return float(jnp.asarray(np.full(2**17, indices[0], np.float32)).max())


if __name__ == "__main__":
    assert collate([7]) == 7
    assert list(DataLoader(range(4), num_workers=2, collate_fn=collate)) == [0, 1, 2, 3]
    print("ok")
