"""Small Python datasets. This imports no framework, so their executors start quickly."""

import os
import random
import time

import numpy as np

import feedline

# A timeout that no healthy sample reaches, however busy the machine.
AMPLE_SECONDS = 10


class Calls:
    """A map-style dataset whose samples are what a function gives for their keys."""

    def __init__(self, function, size=24, **attributes):
        self.function, self.size = function, size
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, key):
        return self.function(key)


class Stream:
    """An iterable dataset whose samples are what a function's iterator gives."""

    def __init__(self, function):
        self.function = function

    def __iter__(self):
        return iter(self.function())


class OnArrival:
    """Calls a function as the job that holds it is loaded."""

    def __init__(self, function, *arguments):
        self.call = function, arguments
        self.rows = (row for row in ())  # What can travel as it is does so without its hook.

    def __reduce__(self):
        return self.call


class MadeUpClock:
    """Takes the place of the one by which samples are timed, and moves only when it is told to."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def install(self, worker):
        time.perf_counter = self


def noisy(index):
    """A sample that shows its index and its random draws."""
    return np.array([index, random.random(), np.random.random()])


def own_share(size):
    """The calling lane's part of range(size)."""
    info = feedline.worker_info()
    return range(info.id, size, info.num_workers)


def is_first_time(marker):
    """True for one call, among all processes."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def hold(marker):
    """Writes the process id to `marker`, and waits for its deletion, or at most 100 s."""
    draft = marker.with_suffix(f".{os.getpid()}")
    draft.write_text(str(os.getpid()))
    draft.rename(marker)
    for _ in range(20_000):
        if not marker.exists():
            return
        time.sleep(0.005)


def note(log, value):
    with log.open("a") as file:
        print(value, file=file)


def lists(batches):
    return [batch.tolist() for batch in batches]


def load(dataset, batch_size=4, **options):
    """One epoch's batches."""
    with feedline.Loader(dataset, batch_size, **{"num_workers": 2, **options}) as loader:
        return list(loader)


def outcomes(batches):
    """Each batch as a list, or the exception that took its place."""
    found, batches = [], iter(batches)
    for _ in range(10_000):
        try:
            found.append(next(batches).tolist())
        except StopIteration:
            return found
        except Exception as error:
            found.append(error)
    raise AssertionError("the epoch does not end")
