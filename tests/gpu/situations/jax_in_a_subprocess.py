"""A pool of processes runs jitted JAX code on arrays from the GPU, and results stay on the CPU."""

import concurrent.futures

import jax
import jax.numpy as jnp
import numpy as np
from _scene import Watch, jax_device, options

import feedline

SIZE = 2**20


@jax.jit
def centre(values):
    return values - (values.min() + values.max()) / 2


def work(values):
    """multiprocessing cannot pickle a jitted function."""
    return centre(values)


if __name__ == "__main__":
    device = jax_device()
    signals = [scale * (jnp.arange(float(SIZE)) % 5) for scale in range(4)]
    assert centre(signals[0]).block_until_ready().devices() == {device}
    watch, results = Watch(), []
    Pool = concurrent.futures.ProcessPoolExecutor if options.without_feedline else feedline.CpuPool
    with Pool(2) as pool:
        for result in pool.map(work, signals):
            results.append(result)
            watch.look()

    assert len(results) == 4
    for scale, result in enumerate(results):
        assert result.devices() == {jax.devices("cpu")[0]}, result.devices()
        np.testing.assert_array_equal(result, scale * (np.arange(SIZE) % 5 - 2))
    watch.conclude()
