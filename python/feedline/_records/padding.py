"""Pads the audio of a batch's samples to one shape, and keeps their lengths true."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import decode
from feedline._errors import Error


def padded(samples: Sequence[Any], names: Iterable[str]) -> list[Any]:
    """Zeros follow each clip. A clip of one channel has it repeated for all the others' channels.

    What a transform has made into something else is left for the collation to judge.
    """
    samples = list(samples)
    for name in names:
        clips = [it.get(name) if isinstance(it, Mapping) else None for it in samples]
        shapes = {tuple(getattr(it, "shape", ())) for it in clips}
        if len(shapes) == 1 or {len(it) for it in shapes} not in ({1}, {2}):
            continue
        shape = tuple(map(max, zip(*shapes, strict=True)))
        if odd := [it for it in shapes if it[:-1] not in (shape[:-1], (1,))]:
            raise Error(
                f"the samples of a batch cannot be stacked: {name!r} has {shape[0]} channels in "
                f"one and {odd[0][0]} in another, and only the last axis is padded; pass "
                "mono=True, make them alike in a transform, or pass a collate_fn"
            )
        samples = [
            {**sample, name: _filled(clip, shape)}
            for sample, clip in zip(samples, clips, strict=True)
        ]
    return samples


def _filled(clip: Any, shape: tuple[int, ...]) -> Any:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(clip, torch.Tensor)
    filled = clip.new_zeros(shape) if is_tensor else np.zeros(shape, clip.dtype)
    filled[..., : clip.shape[-1]] = clip
    return filled


def keeping_lengths(
    transform: Callable[[Any], Any], sample: dict[str, Any], time_axes: Mapping[str, int]
) -> Any:
    """Where the transform changes only how long a clip is, and not NAME_length, that follows."""
    before = {name: (sample[name].shape, sample[decode._length_name(name)]) for name in time_axes}
    result = transform(sample)
    for name, (shape, length) in before.items() if isinstance(result, dict) else ():
        was, now = list(shape), list(getattr(result.get(name), "shape", ()))
        key = decode._length_name(name)
        if result.get(key) is length and len(now) == len(was):
            old, new = was.pop(time_axes[name]), now.pop(time_axes[name])
            if was == now:
                result[key] = np.int64(new if length == old else min(length, new))
    return result
