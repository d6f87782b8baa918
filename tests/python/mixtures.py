"""Datasets whose samples say where they are from, and ranks that run in turn."""

import collections
import itertools
import json

import feedline

APART = 10**6


class Numbered:
    """Its samples' ids begin at `part * APART`."""

    def __init__(self, part, size):
        self.part, self.size = part, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        assert 0 <= index < self.size
        return {"id": self.part * APART + index}


def numbered(*sizes):
    return [Numbered(part, size) for part, size in enumerate(sizes)]


def ids_of(batch):
    return batch["id"].tolist()


def run(dataset, ranks, batch_size=1, state=None, *, steps=None, epochs=1, ids=ids_of, **options):
    """For each step each rank's ids, and the state before each step and after the last.

    A state at an epoch's start runs `epochs` whole ones, and any other the rest of its own first.
    """
    options = {"shuffle": True, "seed": 3, "num_workers": 0, **options}
    by_rank, states = [], []
    for rank in range(ranks):
        with feedline.Loader(dataset, batch_size, shard=(rank, ranks), **options) as loader:
            if state is not None:
                loader.load_state_dict(state)
            own, own_states = [], [loader.state_dict()]
            batches = itertools.chain.from_iterable(itertools.repeat(loader, epochs))
            for batch in itertools.islice(batches, steps):
                own.append(ids(batch))
                own_states.append(loader.state_dict())
            by_rank.append(own)
            states.append(json.loads(json.dumps(own_states)))
    if options.get("uneven") != "exact":
        assert all(it == states[0] for it in states)
    return [list(step) for step in itertools.zip_longest(*by_rank, fillvalue=[])], states[0]


def flat(steps):
    return [number for step in steps for batch in step for number in batch]


def of_part(ids, part):
    return [number % APART for number in ids if number // APART == part]


def assert_in_passes(ids, size):
    """No sample has come twice more than another."""
    counts = collections.Counter(ids)
    assert set(counts) <= set(range(size))
    assert {counts[it] for it in range(size)} <= {len(ids) // size, -(-len(ids) // size)}
