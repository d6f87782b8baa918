"""One trial of stages, of taking a batch or of a pool of processes, for turns.py to time."""

import argparse
import concurrent.futures
import functools
import itertools
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import feedline
import turns
from loaders import LOADERS
from recipes import CORES, feedline_loader
from workloads import WORKLOADS

_WAIT_SECONDS, _BATCHES = 0.01, 300
_PASSES, _PAUSES, _PAUSE_SECONDS, _TAKES_IN_A_ROW = 5, 7, 0.3, 4
_ARRAY = np.ones(10**7, np.uint8)
_CALLS = 40


def wait(batch: Any) -> Any:
    time.sleep(_WAIT_SECONDS)
    return batch


def _rows(indices: list[int]) -> Any:
    return np.full((64, 4096), indices[0], np.float32)


def _slow_rows(indices: list[int]) -> Any:
    return wait(_rows(indices))


def _staged(collate: Callable[[Any], Any], *stages: Any) -> Callable[[], int]:
    loader = feedline.Loader(range(_BATCHES), collate_fn=collate, stages=stages, num_workers=1)
    return lambda: sum(1 for _ in loader)


def large_array(_: int) -> Any:
    return _ARRAY


def _mapped(pool: concurrent.futures.Executor) -> Callable[[], int]:
    return lambda: sum(int(array[-1]) for array in pool.map(large_array, range(_CALLS)))


_device, _workers = feedline.on_device(wait), feedline.on_workers(wait)
RATES: dict[str, Callable[[], Callable[[], int]]] = {
    "one stage": functools.partial(_staged, _rows, _device),
    "workers, device, workers": functools.partial(_staged, _rows, _workers, _device, _workers),
    "dataset, device, workers": functools.partial(_staged, _slow_rows, _device, _workers),
    "CpuPool": lambda: _mapped(feedline.CpuPool(CORES)),
    "ProcessPoolExecutor": lambda: _mapped(
        concurrent.futures.ProcessPoolExecutor(CORES, multiprocessing.get_context("fork"))
    ),
}


def _takes(loader: Iterable[Any]) -> dict[str, float]:
    """The median time in next() with every batch ready: after a pause, and straight after that."""
    spent: list[list[float]] = [[] for _ in range(_TAKES_IN_A_ROW)]
    for _ in range(_PASSES):
        batches = iter(loader)
        for _ in range(_PAUSES):
            time.sleep(_PAUSE_SECONDS)
            kept = []
            for times in spent:
                start = time.perf_counter()
                kept.append(next(batches))
                times.append(1e6 * (time.perf_counter() - start))
    later = itertools.chain(*spent[1:])
    return {
        "after a pause, µs": statistics.median(spent[0]),
        "in a row, µs": statistics.median(later),
    }


def _loader(name: str, folder: Path) -> Iterable[Any]:
    import torch

    if name == "native":
        loader: Iterable[Any] = feedline_loader(folder, True, framework="torch")
        return loader
    if name == "two tensors from NumPy":
        return ((torch.from_numpy(_ARRAY), torch.from_numpy(_ARRAY)) for _ in itertools.count())
    kind, _, workload = name.partition(" ")
    return LOADERS[kind](WORKLOADS[workload].make(1, folder), WORKLOADS[workload])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["rate", "take"])
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.trial == "rate":
        turns.play(RATES[arguments.name](), lambda: None)
    else:
        print(json.dumps(_takes(_loader(arguments.name, arguments.folder))))
