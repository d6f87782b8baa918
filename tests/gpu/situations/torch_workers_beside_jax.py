"""torch's workers run jitted JAX code on large arrays, after the trainer has run it on the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
from _scene import Watch, jax_device
from torch.utils.data import DataLoader, Dataset

SIDE = 512


@jax.jit
def brighten(image, amount):
    return jnp.clip(image + amount, 0, 255)


class Images(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return np.array(brighten(jnp.ones((SIDE, SIDE)), index))


if __name__ == "__main__":
    device = jax_device()
    assert float(brighten(jnp.zeros((SIDE, SIDE)), 2).mean()) == 2
    watch, images = Watch(), []
    for image in DataLoader(Images(), batch_size=None, num_workers=2):
        images.append(brighten(jnp.asarray(image.numpy()), 10))
        watch.look()

    assert len(images) == 8
    for index, image in enumerate(images):
        assert image.devices() == {device}
        np.testing.assert_array_equal(image, np.full((SIDE, SIDE), index + 11))
    watch.conclude()
