"""One trial of one loader on one Python dataset, in this process."""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch  # noqa: F401  A trainer has imported it before it makes a loader.

import turns
from footprint import footprint
from loaders import LOADERS
from workloads import WORKLOADS

_BATCHES_BEFORE_WEIGHING = 1000


def _epoch(loader: Iterable[Any]) -> int:
    return sum(len(batch["label" if isinstance(batch, dict) else 1]) for batch in loader)


def whole(loader: Iterable[Any], dataset: Any) -> dict[str, float]:
    """The second epoch's time, and the memory at its end."""
    _epoch(loader)
    start = time.perf_counter()
    _epoch(loader)
    return {"epoch, s": time.perf_counter() - start, "memory, MB": footprint()}


def starts(loader: Iterable[Any], dataset: Any) -> dict[str, float]:
    figures = {}
    for name in ("first batch, s", "next epoch's, s", "the same after a change, s"):
        start = time.perf_counter()
        batches = iter(loader)
        next(batches)
        figures[name] = time.perf_counter() - start
        if len(figures) == 1:
            _epoch(itertools.islice(batches, _BATCHES_BEFORE_WEIGHING))
            memory = footprint()
        else:
            dataset.samples[0] = "another.JPEG", 0
        del batches
    return {**figures, "memory, MB": memory}


_TRIALS: dict[str, Callable[[Iterable[Any], Any], dict[str, float]]] = {
    trial.__name__: trial for trial in (whole, starts)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["rate", *_TRIALS])
    parser.add_argument("loader", choices=LOADERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()

    workload = WORKLOADS[arguments.workload]
    dataset = workload.make(arguments.scale, arguments.folder)
    loader = LOADERS[arguments.loader](dataset, workload)
    if arguments.trial == "rate":
        turns.play(lambda: _epoch(loader), getattr(loader, "drain", lambda: None))
    else:
        print(json.dumps(_TRIALS[arguments.trial](loader, dataset)))


if __name__ == "__main__":
    main()
