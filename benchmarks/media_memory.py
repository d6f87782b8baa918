"""Weighs one executor as it decodes audio or video, in this process."""

import argparse
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from feedline import Loader, decode, ops, sources

_BATCH_SIZE = 10
_WEIGHED_AT = 0.01, 0.1, 0.25, 0.5, 0.75, 1
_SAMPLES_OF_PEAK = 50


def _batches(paths: list[Path], kind: str, seconds: float, frames: int) -> Iterator[Any]:
    field: Any = decode.Audio("media", 16_000, seconds=seconds)
    if kind == "video":
        field = decode.Video("media", frames, fps=7.5, transform=[ops.RandomResizedCrop(32)])
    source: Any
    if paths[0].suffix == ".tar":
        source = sources.Tar(paths, {"media": field})
    else:
        source = sources.Table({"media": paths}, {"media": field})
    loader = Loader(source, min(len(paths), _BATCH_SIZE), num_workers=1)
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _executor() -> psutil.Process:
    children = psutil.Process().children(recursive=True)
    (executor,) = (child for child in children if child.name() == "feedline-exec")
    return executor


def _megabytes(field: str) -> float:
    status = Path(f"/proc/{_executor().pid}/status").read_text()
    return 1024e-6 * int(re.findall(rf"^{field}:\s*(\d+)", status, re.M)[0])


def through(paths: list[Path], kind: str, samples: int) -> dict[str, float]:
    """Each figure is named for its row and its column."""
    batches = _batches(paths * 1000, kind, seconds=0.25, frames=4)
    figures, taken, first = {}, 0, None
    for share in _WEIGHED_AT:
        while taken < share * samples:
            taken += len(next(batches)["media"])
        first = first or _executor()
        if _executor() != first:
            raise RuntimeError("the executor was replaced, which would hide its growth")
        figures[f"{taken:,}: resident, MB"] = _megabytes("VmRSS")
        figures[f"{taken:,}: of that anonymous, MB"] = _megabytes("RssAnon")
        figures[f"{taken:,}: descriptors"] = first.num_fds()
    return figures


def peak(paths: list[Path], kind: str, samples: int) -> dict[str, float]:
    batches = _batches(paths, kind, seconds=5, frames=16)
    for _ in range(samples):
        next(batches)
    return {"peak resident, MB": _megabytes("VmHWM")}


def main() -> None:
    trials = {trial.__name__: trial for trial in (through, peak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("kind", choices=["audio", "video"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--samples", type=int, default=_SAMPLES_OF_PEAK)
    arguments = parser.parse_args()
    print(json.dumps(trials[arguments.trial](arguments.paths, arguments.kind, arguments.samples)))


if __name__ == "__main__":
    main()
