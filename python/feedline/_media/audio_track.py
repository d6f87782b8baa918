"""What each way of reading a file's sound gives: its stored samples, by their numbers."""

import contextlib
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from av import AudioFrame
from numpy.typing import NDArray

from feedline import _native
from feedline._media import limits
from feedline._media.content import Unreadable

Samples = NDArray[np.float32]
Blocks = Generator[tuple[int, NDArray[Any]], None, None]
MOST_CHANNELS = 64
CUT_SHORT = "it is cut short"


class Irregular(Exception):
    """A quick way of reading cannot vouch for its result, so a slower one must be taken."""


class Run(NamedTuple):
    """Samples at one rate. Nearly every file has one run."""

    rate: int
    length: int


class Track(Protocol):
    runs: Sequence[Run]
    channels: int

    def blocks(self, start: int, stop: int) -> Blocks:
        """Consecutive (C, T) arrays that cover the range, each with its first sample's number."""


def check(rate: int, channels: int) -> None:
    if rate not in limits.RATES:
        raise Unreadable(
            f"its sample rate is {rate:,}, and only rates from {limits.RATES[0]:,} to "
            f"{limits.RATES[-1]:,} are read"
        )
    if not 0 < channels <= MOST_CHANNELS:
        raise Unreadable(f"it has {channels:,} channels, and only 1 to {MOST_CHANNELS} are read")


def block_of(frames: Sequence[AudioFrame]) -> NDArray[Any]:
    """The frames must have one format and layout."""
    if frames[0].format.name.startswith("s64"):  # PyAV makes no array of them.
        raise Unreadable("its samples are 64-bit integers; save it as 32-bit floats")
    block = np.concatenate([it.to_ndarray() for it in frames], axis=1)
    if frames[0].format.is_planar:
        return block
    return block.reshape(-1, frames[0].layout.nb_channels).T


def numbered(first: int, blocks: Iterable[NDArray[Any]]) -> Blocks:
    for block in blocks:
        yield first, block
        first += block.shape[1]


def fill(out: Samples, block: NDArray[Any]) -> None:
    """Full scale becomes 1. If `out` has one row, that gets the mean of the channels."""
    is_mixed = len(out) < len(block)
    if is_mixed and len(block) == 2 and block.dtype == np.int16 and block.flags.f_contiguous:
        _native.mix_stereo(block.T.ravel(), out[0])  # NumPy is slow on interleaved samples.
        return
    if not is_mixed:
        out[:] = block
    else:
        floats = block.astype(np.float32, copy=False)
        np.add(floats[0], floats[1], out=out[0])
        for channel in floats[2:]:
            out[0] += channel
    count = len(block) if is_mixed else 1
    if block.dtype == np.uint8:
        out -= 128 * count
    scale = count if block.dtype.kind == "f" else count << 8 * block.itemsize - 1
    if scale & scale - 1:
        out /= np.float32(scale)
    elif scale > 1:
        out *= np.float32(1 / scale)


def gathered(track: Track, start: int, stop: int, mono: bool) -> Samples:
    out = np.empty((1 if mono else track.channels, stop - start), np.float32)
    done = start
    # Closing a file may raise what a read of it did, which must not be left to a finalizer.
    with contextlib.closing(track.blocks(start, stop)) as blocks:
        for first, block in blocks:
            if first > done:
                raise Irregular
            part = block[:, done - first : stop - first]
            fill(out[:, done - start : done - start + part.shape[1]], part)
            done += part.shape[1]
            if done == stop:
                return out
    raise Irregular
