"""Trains a small JAX network on a Python dataset that uses JAX itself. It needs no data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import feedline

CLASSES, LENGTH = 4, 256


@jax.jit
def spectrum(wave: Any) -> jax.Array:
    return jnp.log1p(jnp.abs(jnp.fft.rfft(wave)))


class Tones:
    """Noisy tones of four pitches. The loader seeds np.random for each batch."""

    def __len__(self) -> int:
        return 1024

    def __getitem__(self, index: int) -> dict[str, Any]:
        pitch = index % CLASSES
        wave = np.sin(0.3 * (pitch + 1) * np.arange(LENGTH) + np.random.uniform(0, 2 * np.pi))
        return {"features": spectrum(wave + np.random.normal(0, 2, LENGTH)), "pitch": pitch}


def loss_of(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
    scores = jax.nn.log_softmax((batch["features"] - batch["features"].mean()) @ weights)
    return -jnp.take_along_axis(scores, batch["pitch"][:, None], axis=1).mean()


@jax.jit
def step(weights: jax.Array, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 0.2 * gradient, loss


weights = jnp.zeros((LENGTH // 2 + 1, CLASSES))
loader = feedline.Loader(Tones(), batch_size=64, shuffle=True, device=jax.devices()[0])
for epoch in range(5):
    losses = []
    for batch in loader:
        weights, loss = step(weights, batch)
        losses.append(loss)
    print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
print(loader.report())
