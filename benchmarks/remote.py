"""One trial of a loader on a pool of its own, over loopback."""

import argparse
import itertools
import json
import logging.handlers
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import turns
from feedline import Loader
from loopback_pool import Pool
from recipes import CORES, feedline_loader
from workloads import WORKLOADS, Dataset

WAIT_SECONDS = 0.005
_BATCH_SIZE = 8
_SAMPLES_A_WORKER = 800
_BARE_FRAME_BYTES = 512 << 10


class Waiting(Dataset):
    def __getitem__(self, index: int) -> Any:
        time.sleep(WAIT_SECONDS)
        return np.zeros(16, np.float32), index % 10


def _play(pool: Pool, loader: Loader, unit: Callable[[Any], float] = len) -> None:
    """Fails if a link broke meanwhile, as it would if its heartbeats were crowded out."""
    warnings = logging.handlers.BufferingHandler(1000)
    logging.getLogger("feedline").addHandler(warnings)

    def epoch() -> float:
        return sum(unit(values) for values, _ in loader)

    turns.play(epoch, epoch)
    if warnings.buffer or "has left" in pool.log() or "warning" in pool.log():
        sys.exit("\n".join([pool.log(), *(record.getMessage() for record in warnings.buffer)]))


def scaling(options: argparse.Namespace) -> None:
    """The rate is of one worker among them."""
    dataset = Waiting(_SAMPLES_A_WORKER * options.workers)
    with Pool(options.workers) as pool, Loader(dataset, _BATCH_SIZE, broker=pool.address) as loader:
        turns.play(lambda: sum(len(values) for values, _ in loader) / options.workers, lambda: None)


def photos(options: argparse.Namespace) -> None:
    with Pool(1, CORES) as pool:
        _play(pool, feedline_loader(options.folder, normalize=True, broker=pool.address))


def python_photos(options: argparse.Namespace) -> None:
    workload = WORKLOADS["photos"]
    with Pool(1, CORES) as pool:
        dataset = workload.make(1, options.folder)
        _play(pool, Loader(dataset, workload.batch_size, shuffle=True, broker=pool.address))


def delivery(options: argparse.Namespace) -> None:
    workload = WORKLOADS["big"]
    with Pool(1, CORES) as pool:
        loader = Loader(
            workload.make(0.3, options.folder), workload.batch_size, broker=pool.address
        )
        _play(pool, loader, lambda values: values.nbytes / 1e6)


def bare_curve(options: argparse.Namespace) -> None:
    """ZeroMQ alone, sending one buffer again and again to a reader that drops it."""
    import zmq

    sender, reader = zmq.Context().socket(zmq.PUSH), zmq.Context().socket(zmq.PULL)
    reader.curve_serverkey, sender.curve_secretkey = zmq.curve_keypair()
    reader.curve_publickey, reader.curve_secretkey = zmq.curve_keypair()
    sender.curve_server = True
    sender.sndhwm = 64
    reader.connect(f"tcp://127.0.0.1:{sender.bind_to_random_port('tcp://127.0.0.1')}")
    frame, count = bytes(_BARE_FRAME_BYTES), 4000

    def send() -> None:
        for _ in range(count):
            sender.send(frame, copy=False)

    def epoch() -> float:
        threading.Thread(target=send).start()
        return sum(len(reader.recv(copy=False)) for _ in range(count)) / 1e6

    turns.play(epoch, lambda: None)


def _longest_wait(batches: Iterator[Any], fault: Callable[[], object]) -> float:
    for _ in itertools.islice(batches, 100):
        pass
    threading.Thread(target=fault).start()
    times = [time.perf_counter()]
    times += [time.perf_counter() for _ in itertools.islice(batches, 400)]
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def recovery(options: argparse.Namespace) -> None:
    """The longest wait for a batch after each fault, for a trainer that has none in hand."""
    with Pool(4) as pool, Loader(Waiting(10**7), _BATCH_SIZE, broker=pool.address) as loader:

        def replace_worker() -> None:
            pool.workers.pop(0).kill()
            time.sleep(1.5)
            pool.add_worker()

        faults = {
            "no fault": lambda: None,
            "a killed worker": replace_worker,
            "a restarted broker": pool.restart_broker,
        }
        batches = iter(loader)
        figures: dict[str, float] = {}
        for name, fault in faults.items():
            waits = [_longest_wait(batches, fault) for _ in range(5)]
            figures |= {f"{name}, median": statistics.median(waits), f"{name}, worst": max(waits)}
        print(json.dumps(figures))


def main() -> None:
    trials = scaling, photos, python_photos, delivery, bare_curve, recovery
    named = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=named)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    named[options.trial](options)


if __name__ == "__main__":
    main()
