"""Draws a loader's arguments from a seed, and runs them on torch's workers and on feedline's.

It is a program of its own, since torch forks, and the tests' process has JAX's threads.
"""

import functools
import itertools
import random
import sys
import warnings

import numpy as np
import torch
from torch.utils import data

import feedline.torch


class Rows(data.Dataset):
    def __init__(self, size):
        self.size, self.calls, self.own = size, 0, np.random.default_rng(1)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        info = data.get_worker_info()
        self.calls += 1
        if index == 13:
            raise KeyError(index)
        draws = [random.random(), np.random.rand(), torch.rand(()).item(), self.own.random()]
        place = [info.id, info.num_workers, info.seed] if info else [0]
        return {"index": index, "draws": np.array(draws), "place": place, "calls": self.calls}


class Lines(data.IterableDataset):
    def __init__(self, size):
        self.rows = Rows(size)

    def share(self):
        info = data.get_worker_info()
        return range(info.id, self.rows.size - 3 * info.id, info.num_workers) if info else range(9)

    def __iter__(self):
        return (self.rows[index] for index in self.share())


class Restless:
    """A sampler that draws from the trainer's generator as it goes."""

    def __iter__(self):
        return (int(torch.randint(12, ())) for _ in range(50))


def reseed(worker):
    np.random.seed((torch.initial_seed() + worker) % 2**32)


def listed(samples):
    return [samples, random.random()]


def arguments(seed, datasets):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dataset = draw.choice(datasets)(draw.choice([1, 7, 12, 40, 150]))
    size, workers = len(getattr(dataset, "rows", dataset)), draw.choice([0, 1, 2, 2, 3])
    generator = draw.choice([None, torch.Generator().manual_seed(seed)])
    chosen = {
        "dataset": dataset,
        "num_workers": workers,
        "generator": generator,
        "collate_fn": draw.choice([None, None, listed]),
        "worker_init_fn": draw.choice([None, reseed]),
        "batch_size": draw.choice([None, 1, 3, 5]),
    }
    chosen["drop_last"] = chosen["batch_size"] is not None and draw.random() < 0.4
    if workers:
        chosen["persistent_workers"] = draw.random() < 0.5
        chosen["prefetch_factor"] = draw.choice([None, None, 1, 3])
        chosen["timeout"] = draw.choice([0, 60])
    if isinstance(dataset, Rows):
        sampler = draw.choice(
            [
                data.RandomSampler(dataset, True, 90, generator),
                data.RandomSampler(dataset, False, 2 * size + 1, generator),
                data.WeightedRandomSampler(range(1, size + 1), 20, generator=generator),
                data.DistributedSampler(dataset, 2, 1, seed=seed),
                Restless(),
            ]
        )
        batched = {"batch_sampler": data.BatchSampler(sampler, 4, False)}
        batched |= {"batch_size": 1, "drop_last": False}
        chosen |= draw.choice(
            [{}, {"shuffle": True}, {"shuffle": True}, {"sampler": sampler}, batched]
        )
    return chosen, [draw.choice([None, None, 0, 2, 5]) for _ in range(3)]


def plain(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return (
        (type(value), [plain(item) for item in value]) if isinstance(value, list | tuple) else value
    )


def only(value, *keys):
    if isinstance(value, dict):
        return {key: value[key] for key in keys if key in value}
    if isinstance(value, list | tuple):
        return [only(item, *keys) for item in value if not isinstance(item, float)]
    return value


def take(batches, most):
    """Each batch or error, and after it a draw of the trainer's own."""
    taken = []
    for _ in itertools.islice(range(1000), most):
        try:
            taken.append(next(batches))
        except StopIteration:
            break
        except KeyError:
            taken.append("error")
        taken.append(int(torch.randint(2**30, ())))
    return taken


def history(kind, seed):
    chosen, lengths = arguments(seed, [Rows, Rows, Rows, Lines])
    random.seed(seed)
    np.random.seed(seed)
    loader = kind(**chosen)
    # Once one of a stream's workers has ended, how far torch's others have read depends on timing.
    is_timed = isinstance(loader.dataset, Lines) and loader.persistent_workers
    return [take(iter(loader), None if is_timed else most) for most in lengths], chosen


def compare_loaders(seed):
    expected, chosen = history(data.DataLoader, seed)
    found, _ = history(feedline.torch.DataLoader, seed)
    assert plain(found) == plain(expected), (seed, chosen)
    if chosen["num_workers"]:
        found, _ = history(functools.partial(feedline.torch.DataLoader, seeding="batch"), seed)
        assert plain(only(found, "index")) == plain(only(expected, "index")), (seed, chosen)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count = sys.argv[1:]
    for seed in range(int(first), int(first) + int(count)):
        compare_loaders(seed)
    print(count, "are equal")
