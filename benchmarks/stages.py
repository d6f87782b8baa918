"""One trial of stages, of taking a batch or of a pool of processes, for turns.py to time."""

import argparse
import concurrent.futures
import functools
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

_WAIT_SECONDS, _BATCHES = 0.01, 150
_STEP_SECONDS, _STEPS = {"native": 0.05, "big": 0.02, "tokens": 0.005}, 200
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


def take_microseconds(loader: Iterable[Any], step_seconds: float) -> float:
    """The median time in next(), for a trainer so slow that its batch is always ready."""
    spent: list[float] = []
    while len(spent) < _STEPS:
        batches = iter(loader)
        next(batches)
        time.sleep(0.3)
        for _ in range(_STEPS):
            time.sleep(step_seconds)
            start = time.perf_counter()
            batch = next(batches, None)
            spent.append(time.perf_counter() - start)
            if batch is None:
                break
            del batch
    return 1e6 * statistics.median(spent)


def _take(name: str, folder: Path) -> float:
    if name == "native":
        return take_microseconds(feedline_loader(folder, True), _STEP_SECONDS[name])
    kind, _, workload = name.partition(" ")
    loader = LOADERS[kind](WORKLOADS[workload].make(1, folder), WORKLOADS[workload])
    return take_microseconds(loader, _STEP_SECONDS[workload])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["rate", "take"])
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.trial == "rate":
        turns.play(RATES[arguments.name](), lambda: None)
    else:
        print(json.dumps({"take, µs": _take(arguments.name, arguments.folder)}))
