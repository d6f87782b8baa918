"""Runs awkward streams on torch's workers and on feedline's, with and without a killed executor.

It is a program of its own, since torch forks, and the tests' process has JAX's threads.
"""

import gc
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import feedline.torch
from torchdata_twins import plain
from toys import is_first_time

MARKER = None  # The file that the executor which kills itself makes.


def drawn(row):
    info = data.get_worker_info()
    info.dataset.calls = getattr(info.dataset, "calls", 0) + 1
    if MARKER and info.dataset.calls == 15 and is_first_time(MARKER):
        os.kill(os.getpid(), signal.SIGKILL)
    return torch.tensor([row, info.id, info.seed, info.dataset.calls, random.randrange(999)])


class Uneven(data.IterableDataset):
    """Its epochs differ by what the last one left behind."""

    passes = 0

    def __init__(self, size):
        self.size, self.own = size, random.Random(2)

    def share(self):
        self.passes += 1
        rows = [100 * self.passes + row for row in range(self.size)]
        return self.own.sample(rows, self.size - 2 * data.get_worker_info().id)

    def __iter__(self):
        try:
            yield from map(drawn, self.share())
        finally:
            self.own.random()


def fragile(row):
    if row % 5 == 3:
        raise KeyError(row)
    return drawn(row)


class Survives(Uneven):
    def __iter__(self):
        return map(fragile, self.share())


class Breaks(Uneven):
    def __iter__(self):
        return (fragile(row) for row in self.share())


class Endless(Uneven):
    def __iter__(self):
        return map(drawn, itertools.count(self.share()[0]))


def pipe(size):
    rows = IterableWrapper(range(3 * size)).shuffle(buffer_size=6).sharding_filter()
    return rows.map(lambda row: -row).map(drawn)


KINDS = Uneven, Survives, Breaks, Endless, pipe


def take(batches, most):
    for _ in range(most):
        try:
            yield plain(next(batches))
        except StopIteration:
            return
        except KeyError:
            yield "error"


def history(kind, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dataset = KINDS[seed % len(KINDS)](draw.choice([6, 12, 19]))
    size = draw.choice([None, 2, 3])
    loader = kind(
        dataset,
        size,
        drop_last=size is not None and draw.random() < 0.3,
        num_workers=draw.choice([1, 2, 3]),
        persistent_workers=draw.random() < 0.7,
        prefetch_factor=draw.choice([None, 1, 3]),
    )
    # Once one of torch's workers has ended, how far the others have read depends on timing.
    may_break = isinstance(dataset, Endless) or loader.num_workers == 1
    lengths = [draw.choice([0, 1, 9]) if may_break else 99 for _ in range(3)]
    return [list(take(iter(loader), most)) for most in lengths], plain(torch.rand(1))


class Asks(data.IterableDataset):
    def __iter__(self):
        own = multiprocessing.current_process()
        yield own.name == "MainProcess", own.daemon, multiprocessing.parent_process().is_alive()
        yield from range(4)


def stop_at_two(sample):
    return next(iter([] if sample == 2 else [sample]))


class Told(data.IterableDataset):
    """The trainer tells it the epoch, as Hugging Face's set_epoch() does."""

    def __init__(self, marker):
        self.epoch, self.marker = torch.zeros((), dtype=torch.int64).share_memory_(), marker

    def __iter__(self):
        for row in range(4):
            if self.marker and (self.epoch, row) == (2, 2) and is_first_time(self.marker):
                os.kill(os.getpid(), signal.SIGKILL)
            yield int(self.epoch), random.random()


def told(kind, marker):
    torch.manual_seed(0)
    loader = kind(Told(marker), None, num_workers=1, persistent_workers=True)
    return [list(loader) for epoch in range(4) if loader.dataset.epoch.fill_(epoch) is not None]


def oddities(kind):
    stopped = kind(Asks(), None, num_workers=1, collate_fn=stop_at_two)
    half_started = kind(Asks(), None, num_workers=2, worker_init_fn={0: None}.__getitem__)
    return list(take(iter(stopped), 9)), list(take(iter(half_started), 3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            MARKER = None
            expected = history(data.DataLoader, seed)
            gc.collect()  # Or torch's next workers would each try to end these ones.
            MARKER = Path(folder, str(seed)) if seed % 2 else None
            found = history(feedline.torch.DataLoader, seed)
            assert found == expected, (seed, expected, found)
        assert os.listdir(folder), "no executor was killed"
        assert told(feedline.torch.DataLoader, Path(folder, "told")) == told(data.DataLoader, None)
    assert oddities(feedline.torch.DataLoader) == oddities(data.DataLoader)
    print(count, "are equal")
