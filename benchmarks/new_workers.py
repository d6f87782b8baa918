"""What new workers cost each epoch, in one script with and without `feedline run`."""

import argparse
import itertools
import json
import statistics
import threading
import time
from typing import Any

from torch.utils.data import DataLoader

from footprint import footprint
from recipes import CORES

_EPOCHS, _BATCHES = 7, 100


class Paths:
    def __init__(self, size: int) -> None:
        self.paths = [f"/data/train/n{n % 1000:08}/n{n % 1000:08}_{n}.JPEG" for n in range(size)]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> int:
        return len(self.paths[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=int)
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--weigh", action="store_true", help="which slows the rest")
    arguments = parser.parse_args()
    peak, is_over = [0.0], threading.Event()

    def weigh() -> None:
        while not is_over.wait(0.05):
            peak[0] = max(peak[0], footprint())

    if arguments.weigh:
        threading.Thread(target=weigh).start()
    dataset: Any = Paths(arguments.paths)
    loader = DataLoader(dataset, 64, shuffle=arguments.shuffle, num_workers=CORES)
    waits = []
    for _ in range(2 if arguments.weigh else 1 + _EPOCHS):
        start = time.perf_counter()
        batches = iter(loader)
        next(batches)
        waits.append(1e3 * (time.perf_counter() - start))
        sum(1 for _ in itertools.islice(batches, _BATCHES))
        del batches
    is_over.set()
    times = {
        "second epoch's first batch, ms": waits[1],
        "later ones', ms": statistics.median(waits[1:]),
    }
    print(json.dumps({"peak, MB": peak[0]} if arguments.weigh else times))


if __name__ == "__main__":
    main()
