"""One trial of one loader on clips of videos or on windows of a recording, in this process."""

import argparse
import functools
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import library_shares
import media_peers
import turns
from media_peers import FRAMES, WINDOW_RATE, WINDOW_SECONDS
from recipes import CORES, MEAN, SIDE, STD, geometry_steps

_SAMPLES = 100_000
# A turn has only dozens of clips. In larger batches, those under way at its end would be noise.
_BATCH_SIZE = {"video": 1, "audio": 16}
_TURN_SECONDS = {"video": 12.0, "audio": 2.0}
_SHAPE = {"video": (FRAMES, 3, SIDE, SIDE), "audio": (WINDOW_SECONDS * WINDOW_RATE,)}
_DRAIN_SECONDS = 1.0
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class EvenStarts(torch.utils.data.Dataset[Any]):
    """Any run of its samples covers the files and their lengths evenly.

    The workers also get equal work at the same time, as they would from large batches.
    """

    def __init__(self, paths: Sequence[str], read: Callable[[str, float], Any]) -> None:
        self._paths, self._read = paths, read

    def __len__(self) -> int:
        return _SAMPLES

    def __getitem__(self, index: int) -> Any:
        turn, worker = divmod(index, CORES)
        lap, file = divmod(turn, len(self._paths))
        position = lap * _GOLDEN_RATIO + (file + worker / CORES) / len(self._paths)
        return {"media": self._read(self._paths[file], position % 1)}


def _peer(name: str, kind: str, paths: Sequence[str], fps: float | None) -> Any:
    read: Callable[[str, float], Any]
    if kind == "video":
        read = functools.partial(media_peers.CLIPS[name], fps=fps)  # type: ignore[call-arg]
    else:
        read = media_peers.WINDOWS[name]
    return torch.utils.data.DataLoader(
        EvenStarts(paths, read),
        _BATCH_SIZE[kind],
        num_workers=CORES,
        prefetch_factor=4,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


def _feedline(kind: str, paths: Sequence[str], fps: float | None) -> Any:
    from feedline import Loader, decode, ops, sources

    field: Any
    if kind == "video":
        steps = [*geometry_steps(ops), ops.Normalize(MEAN, STD)]
        field = decode.Video("path", FRAMES, fps=fps, transform=steps, layout="CHW")
    else:
        field = decode.Audio("path", WINDOW_RATE, seconds=WINDOW_SECONDS)
    table = sources.Table({"path": list(paths) * (_SAMPLES // len(paths))}, {"media": field})
    return Loader(table, _BATCH_SIZE[kind], num_workers=CORES, framework="torch")


def _take(batches: Iterator[Any], kind: str) -> int:
    """One batch for each worker."""
    for batch in itertools.islice(batches, CORES):
        found = batch["media"].shape, batch["media"].dtype
        if found != ((_BATCH_SIZE[kind], *_SHAPE[kind]), torch.float32):
            raise ValueError(f"a batch of {kind} is {found}")
    return CORES * _BATCH_SIZE[kind]


def _take_for(seconds: float, take: Callable[[], int]) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        take()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["rate", "shares"])
    parser.add_argument("loader")
    parser.add_argument("kind", choices=_SHAPE)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--fps", type=float)
    arguments = parser.parse_args()

    make = (
        _feedline if arguments.loader == "feedline" else functools.partial(_peer, arguments.loader)
    )
    loader = make(arguments.kind, arguments.paths, arguments.fps)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    take = functools.partial(_take, batches, arguments.kind)
    seconds = _TURN_SECONDS[arguments.kind]
    if arguments.trial == "rate":
        turns.play(take, lambda: _take_for(_DRAIN_SECONDS, take), seconds=seconds)
    else:
        take()
        _take_for(_DRAIN_SECONDS, take)
        print(json.dumps(library_shares.during(lambda: _take_for(seconds, take))))


if __name__ == "__main__":
    main()
