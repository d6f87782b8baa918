"""A window of a file's sound, at the rate that is asked for."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline import _native
from feedline._media import audio_containers, audio_flac, audio_mp3, audio_wav, limits
from feedline._media.audio_headers import after_id3
from feedline._media.audio_in_order import InOrder
from feedline._media.audio_stream import audio_stream
from feedline._media.audio_track import Blocks, Irregular, Run, Samples, Track, check, gathered
from feedline._media.content import Content, Unreadable

_resampler = functools.lru_cache(maxsize=16)(_native.Resampler)


def read(
    content: Content, sample_rate: int, window: int | None, position: float, mono: bool
) -> Samples:
    """(T,) if mono, or else (C, T). A file that is shorter than the window comes whole."""
    wanted = sample_rate, window, position, mono
    start = after_id3(content)
    head = content.read_at(start, start + 12)
    with contextlib.suppress(Irregular):
        if not start and head[:4] + head[8:] == b"RIFFWAVE":
            return _window(audio_wav.Wav(content), *wanted)
        if head.startswith(b"fLaC"):
            return _window(audio_flac.Flac(content, start), *wanted)
        if audio_mp3.is_frame(head):
            with contextlib.suppress(Irregular):
                return _window(audio_mp3.Constant(content, start), *wanted)
            return _window(audio_mp3.Scanned(content, start), *wanted)
    seconds = (window or 0) / sample_rate
    with audio_stream(content) as stream:
        ways = audio_containers.ways_for(stream, seconds)
        if not ways:
            return _window(InOrder(content, stream, window is None, mono), *wanted)
        with contextlib.suppress(Irregular):
            return _window(ways[0](content, stream), *wanted)
    for way in ways[1:]:
        with audio_stream(content) as stream, contextlib.suppress(Irregular):
            return _window(way(content, stream), *wanted)
    with audio_stream(content) as stream:
        return _window(InOrder(content, stream, window is None, mono), *wanted)


def convert(
    samples: NDArray[Any],
    stored_rate: int,
    sample_rate: int,
    window: int | None,
    position: float,
    mono: bool,
) -> Samples:
    """The same, for samples that are stored decoded, as (T,) or (C, T)."""
    if samples.ndim not in (1, 2) or samples.dtype.kind != "f":
        raise Unreadable(
            "its samples must be floats of shape (T,) or (C, T), "
            f"got {samples.dtype} of shape {samples.shape}"
        )
    return _window(_Decoded(samples, stored_rate), sample_rate, window, position, mono)


class _Decoded:
    def __init__(self, samples: NDArray[Any], rate: int) -> None:
        self._block = np.atleast_2d(samples)
        self.channels, length = self._block.shape
        self.runs: Sequence[Run] = [Run(rate, length)]

    def blocks(self, start: int, stop: int) -> Blocks:
        yield 0, self._block


def _window(track: Track, rate: int, window: int | None, position: float, mono: bool) -> Samples:
    if not any(run.length > 0 for run in track.runs):
        raise Unreadable("it has no samples")
    for run in track.runs:
        check(run.rate, track.channels)
    lengths = [-(-run.length * rate // run.rate) for run in track.runs]
    count = sum(lengths) if window is None else min(window, sum(lengths))
    room = sum(lengths) - count
    start = min(int(position * (room + 1)), room)

    # For each run that the window meets: its rate, and the ranges of its outputs and inputs.
    parts = []
    before = 0
    for run, length in zip(track.runs, lengths, strict=True):
        if outputs := range(max(start, 0), min(start + count, length)):
            low, high = outputs.start, outputs.stop
            if run.rate != rate:
                low, high = _resampler(run.rate, rate).inputs_for(low, high)
            parts.append((run.rate, outputs, range(max(low, 0), min(high, run.length)), before))
        start -= length
        before += run.length
    first, last = parts[0][3] + parts[0][2].start, parts[-1][3] + parts[-1][2].stop
    rows = 1 if mono else track.channels
    if (needed := rows * max(count, last - first)) > limits.MOST_SAMPLES:
        raise Unreadable(
            f"it would take {needed:,} samples at once, and the limit is "
            f"{limits.MOST_SAMPLES:,}; ask for a shorter window with seconds="
        )

    with np.errstate(all="ignore"):
        out = stored = gathered(track, first, last, mono)
    if any(part[0] != rate for part in parts):
        out, done = np.empty((rows, count), np.float32), 0
        for own_rate, outputs, inputs, before in parts:
            source = stored[:, before + inputs.start - first : before + inputs.stop - first]
            target = out[:, done : done + len(outputs)]
            done += len(outputs)
            if own_rate == rate:
                target[:] = source
                continue
            for row in range(rows):
                _resampler(own_rate, rate).run(
                    source[row], inputs.start, target[row], outputs.start
                )
    if not np.isfinite(out).all():
        raise Unreadable("it has samples that are NaN or infinite")
    return out[0] if mono else out
