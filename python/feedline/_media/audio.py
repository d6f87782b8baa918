"""A window of a file's sound, at the rate that is asked for."""

import numpy as np
import soxr
from av import AudioResampler
from numpy.typing import NDArray

from feedline._media.container import opened
from feedline._media.content import Content, Unreadable

Samples = NDArray[np.float32]


def read(
    content: Content, sample_rate: int, window: int | None, position: float, mono: bool
) -> Samples:
    with opened(content) as container:
        if not container.streams.audio:
            raise Unreadable("it has no audio stream")
        planar = AudioResampler("fltp")
        frames = [it for frame in container.decode(audio=0) for it in planar.resample(frame)]
    if not frames:
        raise Unreadable("it has no samples")
    samples = np.concatenate([it.to_ndarray() for it in frames], axis=1)
    return convert(samples, frames[0].sample_rate, sample_rate, window, position, mono)


def convert(
    samples: NDArray[np.floating],
    stored_rate: int,
    sample_rate: int,
    window: int | None,
    position: float,
    mono: bool,
) -> Samples:
    rows = np.atleast_2d(samples).astype(np.float32)
    rows = rows.mean(axis=0, keepdims=True) if mono else rows
    if stored_rate != sample_rate:
        rows = soxr.resample(rows.T, stored_rate, sample_rate).T
    if window is not None and window < rows.shape[1]:
        start = int(position * (rows.shape[1] - window + 1))
        rows = rows[:, start : start + window]
    return np.array(rows[0] if mono else rows, np.float32, order="C")
