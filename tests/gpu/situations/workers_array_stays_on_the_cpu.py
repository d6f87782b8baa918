"""A worker's JAX array of 2**19 bytes, which takes JAX's threads, arrives on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from _scene import Watch, jax_device
from torch.utils.data import DataLoader

SIZE = 2**17


def collate(indices):
    with jax.default_device(jax.devices("cpu")[0]):
        return jnp.asarray(np.full(SIZE, indices[0], np.float32)) + 1


if __name__ == "__main__":
    device = jax_device()
    assert jnp.ones(SIZE).devices() == {device}
    assert float(collate([7]).max()) == 8
    watch, batches = Watch(), []
    for batch in DataLoader(range(8), num_workers=2, collate_fn=collate):
        batches.append(batch)
        watch.look()

    assert len(batches) == 8
    for index, batch in enumerate(batches):
        assert batch.devices() == {jax.devices("cpu")[0]}, batch.devices()
        doubled = 2 * jax.device_put(batch, device)
        assert doubled.devices() == {device}
        np.testing.assert_array_equal(doubled, np.full(SIZE, 2 * index + 2))
    watch.conclude()
