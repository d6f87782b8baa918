"""A multiprocessing PyDataset builds its batches with keras.ops, while JAX trains on the GPU."""

import os

os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

from _scene import Watch, jax_device

device = jax_device()

import keras  # noqa: E402  It starts JAX, whose devices must be chosen first.
import numpy as np  # noqa: E402

RATE, EPOCHS = 0.02, 2


class Frames(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        frames = keras.ops.ones((2, 256, 256, 2)) * (index + 1)
        return frames, keras.ops.mean(frames, axis=(1, 2))


if __name__ == "__main__":
    layer = keras.layers.Dense(2, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential(
        [keras.Input((256, 256, 2)), keras.layers.GlobalAveragePooling2D(), layer]
    )
    model.compile(keras.optimizers.SGD(RATE), "mse")
    watch = Watch()
    looking = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: watch.look())
    dataset = Frames(workers=2, use_multiprocessing=True)
    model.fit(dataset, epochs=EPOCHS, verbose=0, callbacks=[looking])

    assert int(model.optimizer.iterations.numpy()) == 4 * EPOCHS
    assert layer.kernel.value.devices() == {device}
    # In any order, each step scales the weights' distance from 1/2 by a factor of its batch's own.
    left = np.prod([1 - 2 * RATE * level**2 for level in (1, 2, 3, 4)]) ** EPOCHS
    np.testing.assert_allclose(layer.kernel.numpy(), (1 - left) / 2, atol=5e-5)
    watch.conclude()
