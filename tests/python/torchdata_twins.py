"""Draws a StatefulDataLoader and a story from a seed, and runs them forked and routed.

It is a program of its own, since torchdata forks, and the tests' process has JAX's threads.
"""

import collections
import contextlib
import copy
import itertools
import logging
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader, sampler

import feedline.torch
from feedline._trainer.delivery.keyed_lane import KeyedLane
from toys import is_first_time

ROUTED = {"multiprocessing_context": feedline.torch.DataLoader([]).multiprocessing_context}
# torchdata 0.8 has neither.
DISTRIBUTED = getattr(sampler, "StatefulDistributedSampler", data.DistributedSampler)
HAS_IN_ORDER = hasattr(StatefulDataLoader([]), "in_order")
MARKER = None  # The file that the executor which kills itself makes.


class Rows(data.Dataset):
    def __init__(self, size):
        self.size, self.own = size, torch.Generator().manual_seed(1)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if MARKER and index == 7 and is_first_time(MARKER):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([index, random.randrange(999), torch.randint(999, (), generator=self.own)])


class DrawingRows(Rows):
    """Its state is its generator."""

    def state_dict(self):
        return {"own": self.own.get_state()}

    def load_state_dict(self, state):
        self.own.set_state(state["own"])


class Lines(data.IterableDataset):
    def __init__(self, size):
        self.rows = Rows(size)

    def share(self):
        info = data.get_worker_info()
        return range(info.id, self.rows.size - 3 * info.id, info.num_workers)

    def __iter__(self):
        return (self.rows[index] for index in self.share())


class CountedLines(Lines):
    """It goes back to its start as it ends."""

    done = 0

    def __iter__(self):
        for index in self.share()[self.done :]:
            self.done += 1
            yield self.rows[index]
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class OwnIterator(CountedLines):
    def __iter__(self):
        self.done = 0
        return self

    def __next__(self):
        if self.done == len(self.share()):
            raise StopIteration
        self.done += 1
        return self.rows[self.share()[self.done - 1]]


class CountedIterators(Lines):
    def __iter__(self):
        return iter(OwnIterator(self.rows.size))


def pipe(size):
    return IterableWrapper(range(size)).shuffle(buffer_size=5).sharding_filter()


KINDS = Rows, DrawingRows, Lines, CountedLines, OwnIterator, CountedIterators, pipe


def arguments(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dataset = KINDS[seed % len(KINDS)](draw.choice([9, 24, 41]))
    chosen = {
        "dataset": dataset,
        "batch_size": draw.choice([None, 2, 3]),
        "num_workers": draw.choice([1, 2, 2, 3]),
        "persistent_workers": draw.random() < 0.5,
        "prefetch_factor": draw.choice([None, 1, 3]),
        "snapshot_every_n_steps": draw.choice([1, 1, 2, 7, None]),
        "generator": draw.choice([None, torch.Generator().manual_seed(seed)]),
    }
    chosen["drop_last"] = chosen["batch_size"] is not None and draw.random() < 0.3
    if isinstance(dataset, Rows):
        samplers = (
            sampler.RandomSampler(dataset, replacement=True, num_samples=70),
            DISTRIBUTED(dataset, 2, 1),
            data.SubsetRandomSampler(range(9)),
        )
        chosen |= draw.choice([{}, {"shuffle": True}, *({"sampler": it} for it in samplers)])
    return chosen, draw.choice([None, None, 0, 1, 3, 8])


def plain(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def comparable(state, is_stream):
    state = plain(state)
    if is_stream:  # torchdata counts the tasks that it sent to ended workers, which timing decides.
        for key in ("_sampler_iter_state", "_sampler_iter_yielded"):
            del state["_snapshot"]["_main_snapshot"][key]
    return state


def first_run(seed, options):
    chosen, most = arguments(seed)
    loader = StatefulDataLoader(**chosen, **options)
    is_stream = not isinstance(chosen["dataset"], Rows)
    steps = [
        (plain(batch), comparable(loader.state_dict(), is_stream))
        for batch in itertools.islice(loader, most)
    ]
    state = copy.deepcopy(loader.state_dict())
    return [*steps, comparable(state, is_stream)], state


def second_run(seed, options, state):
    loader = StatefulDataLoader(**arguments(seed)[0], **options)
    loader.load_state_dict(copy.deepcopy(state))
    return plain([list(loader), list(loader), torch.rand(1)])


@contextlib.contextmanager
def killing(options, seed):
    global MARKER
    with tempfile.TemporaryDirectory() as folder:
        MARKER = Path(folder, "killed") if options and seed % 2 else None
        yield
    MARKER = None


def compare(seed):
    """The batches and the states are equal, and each goes on from the other's state."""
    expected, theirs = first_run(seed, {})
    with killing(ROUTED, seed):
        found, ours = first_run(seed, ROUTED)
    assert found == expected, (seed, arguments(seed), expected, found)
    expected = second_run(seed, {}, theirs)
    for options, state in ((ROUTED, theirs), ({}, ours)):
        with killing(options, seed):
            found = second_run(seed, options, state)
        assert found == expected, (seed, arguments(seed), options, expected, found)


def fail(worker):
    raise KeyError("no such shard")


def hold_up(rows):
    time.sleep(0.2 * (rows[0][0] == 0))
    return [row[0] for row in rows]


def arriving_between_polls():
    """Every other poll of a lane comes just too early for its batch."""
    peek, polls = KeyedLane.peek, collections.Counter()

    def late_peek(lane, wait):
        polls[lane] += not wait
        return None if not wait and polls[lane] % 2 else peek(lane, wait)

    return mock.patch.object(KeyedLane, "peek", late_peek)


def check_resuming_out_of_order():
    options = {"num_workers": 2, "in_order": False, "collate_fn": hold_up, **ROUTED}
    for kind, shuffle in ((Rows, False), (DrawingRows, True), (Lines, None), (OwnIterator, None)):
        whole, seen, state = [*StatefulDataLoader(kind(30), 2, shuffle, **options)], [], {}
        for most in (3, 2, None):
            loader = StatefulDataLoader(kind(30), 2, shuffle, **options)
            loader.load_state_dict(state)
            seen += itertools.islice(loader, most)
            state = loader.state_dict()
        assert sorted(itertools.chain(*seen)) == sorted(itertools.chain(*whole)), kind


def check_promises():
    for kind in (Rows, CountedLines):
        with pytest.raises(KeyError, match="no such shard"):
            iter(StatefulDataLoader(kind(9), num_workers=2, worker_init_fn=fail, **ROUTED))
    for workers in (0, 1, 3):
        loader = StatefulDataLoader(Rows(9), num_workers=2, **ROUTED)
        loader.load_state_dict(StatefulDataLoader(Rows(9), num_workers=workers).state_dict())
        with pytest.raises(AssertionError, match=f"saved with num_workers={workers}"):
            iter(loader)

    if HAS_IN_ORDER:
        check_resuming_out_of_order()
        with arriving_between_polls():
            check_resuming_out_of_order()

    def rewinding(options):
        first, second = (
            StatefulDataLoader(
                CountedLines(21), 4, num_workers=2, persistent_workers=True, **options
            )
            for _ in range(2)
        )
        list(first)
        second.load_state_dict(first.state_dict())
        return [row[0] for batch in second for row in batch.tolist()]

    with mock.patch("feedline._trainer.log.warn") as warn:
        assert rewinding(ROUTED) == rewinding({})
    assert "more rows from it, which torchdata drops" in warn.call_args.args[0]

    heavy = DrawingRows(4)
    heavy.state_dict = lambda: {"own": heavy.own.get_state(), "buffer": bytes(5 << 20)}
    loader = StatefulDataLoader(heavy, num_workers=1, **ROUTED)
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 4


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        compare(seed)
    check_promises()
    print(count, "are equal")
