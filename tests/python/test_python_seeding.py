"""Seeding by batch keeps right what a dataset does with its generators."""

import functools
import os
import random
import re
import socket
import time

import numpy as np
import pytest

import feedline
from toys import Calls, lists, load, note, outcomes

pytestmark = pytest.mark.shares_libraries

MAKERS = np.random.default_rng, np.random.RandomState, random.Random


def epochs(dataset, count=2, **options):
    with feedline.Loader(dataset, 4, **{"num_workers": 2, **options}) as loader:
        return [np.concatenate(list(loader)) for _ in range(count)]


def are_distinct(draws):
    return len(np.unique(draws)) == np.size(draws)


def test_equal_generators_stay_equal_and_others_apart():
    images, masks, others = ([make(seed) for make in MAKERS] for seed in (7, 7, 8))
    dataset = Calls(
        lambda _: np.array([[it.random() for it in x] for x in (images, masks, others)])
    )
    draws = np.array(epochs(dataset))
    assert (draws[:, :, 0] == draws[:, :, 1]).all()
    assert are_distinct(draws[:, :, 1:])
    assert (draws == epochs(dataset, num_workers=0)).all()


def test_the_draws_of_held_generators_are_pinned_because_saved_state_depends_on_them():
    held = [make(1) for make in MAKERS]
    (batch,) = load(Calls(lambda _: np.array([it.random() for it in held]), 1), num_workers=0)
    assert batch.tolist() == [[0.8219227722217123, 0.292342215739691, 0.7385668358830092]]


def test_spawned_generators_do_not_repeat():
    parent = np.random.default_rng(0)
    dataset = Calls(lambda _: parent.spawn(1)[0].random())
    assert are_distinct(draws := epochs(dataset))
    assert np.array_equal(draws, epochs(dataset, num_workers=0))


class Noise:
    def __init__(self):
        self.legacy, self.python = np.random.RandomState(0), random.Random(0)
        self.replaced, self.untouched = np.random.default_rng(0), np.random.default_rng(1)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        time.sleep(0.002)  # So that all executors take part.
        sources = np.random, random, self.legacy, self.python, self.replaced, self.untouched
        return np.array([source.random() for source in sources])


def seed_all(worker, base=0):
    dataset = feedline.worker_info().dataset
    for number, source in enumerate((dataset.legacy, np.random, dataset.python, random)):
        source.seed(base + worker + 10 * number)
    dataset.replaced = np.random.default_rng(base + worker)


def test_seeds_that_worker_init_fn_fixes_hold_whichever_executor_makes_a_batch(tmp_path):
    def prepare(worker):
        note(tmp_path / "calls", worker)
        seed_all(worker)

    first, second = epochs(Noise(), worker_init_fn=prepare, num_workers=3)
    assert (first[:, :5] == second[:, :5]).all()
    assert are_distinct(np.append(first, second[:, 5]))
    assert sorted((tmp_path / "calls").read_text().split()) == list("001122")
    assert (first == epochs(Noise(), 1, worker_init_fn=seed_all, num_workers=1)).all()
    (other,) = epochs(Noise(), 1, worker_init_fn=functools.partial(seed_all, base=987654321))
    assert are_distinct([first[:, :5], other[:, :5]])


def test_a_seed_from_the_clock_gives_each_epoch_other_draws():
    draws = epochs(Noise(), worker_init_fn=lambda _: np.random.seed(time.time_ns() % 2**32))
    assert are_distinct(draws)


def test_passing_the_workers_seed_on_changes_nothing_but_a_fixed_seed_beside_it_holds():
    def prepare(_):
        info = feedline.worker_info()
        np.random.seed(info.seed % 2**32)
        info.dataset.python.seed(info.seed)
        random.seed(3)

    draws, plain = np.array(epochs(Noise(), worker_init_fn=prepare)), np.array(epochs(Noise()))
    assert (np.delete(draws, 1, axis=2) == np.delete(plain, 1, axis=2)).all()
    assert (draws[0, :, 1] == draws[1, :, 1]).all()


def test_torchs_seeds_hold_too_and_its_usual_recipe_changes_nothing():
    import torch

    from feedline.torch import DataLoader

    def run(prepare, num_workers=2):
        dataset = Calls(lambda _: np.array([torch.rand(()).item(), np.random.random()]), 8)
        options = {"num_workers": num_workers, "worker_init_fn": prepare, "seeding": "batch"}
        torch.manual_seed(0)
        return [torch.cat(list(DataLoader(dataset, 2, **options))) for _ in range(2)]

    first, second = run(lambda worker: torch.manual_seed(123456789 + worker))
    assert first[:, 0].equal(second[:, 0])
    assert are_distinct(np.append(first.numpy(), second[:, 1].numpy()))
    usual = run(lambda _: np.random.seed(torch.initial_seed() % 2**32))
    assert torch.cat(usual).equal(torch.cat(run(None, num_workers=0)))


class Split:
    """Its rows are drawn on first use, and its noise for each sample."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        time.sleep(0.002)
        return np.array([self.row(index), self.rng.random()])


class Property(Split):
    @functools.cached_property
    def rows(self):
        return self.rng.permutation(200)

    def row(self, index):
        return self.rows[index]


class InPlace(Split):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.rows, self.is_shuffled = np.arange(200), False

    def row(self, index):
        if not self.is_shuffled:
            self.rng.shuffle(self.rows)
            self.is_shuffled = True
        return self.rows[index]


class BehindACache(Split):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.parts, self.cache = {}, {}

    def row(self, index):
        if "train" not in self.parts:
            self.parts["train"] = self.rng.permutation(200).tolist()
        return self.cache.setdefault(index, self.parts["train"][index])


class Memoised(Split):
    @functools.cache  # noqa: B019
    def rows(self):
        return self.rng.permutation(200)

    def row(self, index):
        return self.rows()[index]


class Table:
    """It has a destructor, as a Hugging Face dataset has."""

    def __init__(self, rows):
        self.rows = rows

    def __del__(self):
        """It has nothing to free."""


class Replaced(Split):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.table, self.file, self.is_ready = Table(np.arange(200)), None, False

    def row(self, index):
        if not self.is_ready:
            self.file = socket.socket(socket.AF_UNIX)  # Like LMDB's files, it opens only once.
            self.file.bind(f"\0feedline-test-{os.getpid()}-{id(self)}")
            self.table, self.is_ready = Table(self.rng.permutation(self.table.rows)), True
        return self.table.rows[index]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*socket")
@pytest.mark.parametrize("kind", [Replaced, Property, InPlace, BehindACache, Memoised])
def test_state_that_is_drawn_once_is_what_the_trainer_would_draw(kind):
    def joined():
        Memoised.rows.cache_clear()
        parts = kind(0), kind(1)  # The second is first used late in the epoch.
        return Calls(lambda index: parts[index // 24][index % 24], 48)

    rows = np.concatenate([np.random.default_rng(seed).permutation(200)[:24] for seed in (0, 1)])
    draws = np.array(epochs(joined()))
    assert (draws[..., 0] == rows).all()
    assert are_distinct(draws[..., 1])
    assert (draws == epochs(joined(), num_workers=0)).all()


def test_state_that_cannot_be_drawn_again_is_refused():
    dataset = InPlace()
    dataset.rows = np.arange(300_000.0)
    errors = outcomes(feedline.Loader(dataset, 4, num_workers=1))
    assert len(errors) == 6
    assert all(re.search(r"from dataset\.rng .*draw it in __init__", str(it)) for it in errors)


@pytest.mark.parametrize("rows", [1, 10])
def test_state_that_several_samples_draw_is_refused_but_not_shards_that_they_load(rows):
    class Groups:
        def __init__(self, make):
            self.rng, self.kept, self.make = random.Random(0), {}, make

        def __len__(self):
            return 24

        def __getitem__(self, index):
            if (group := index // rows % 3) not in self.kept:
                self.kept[group] = self.make(self.rng)
            return self.kept[group] + self.rng.random()

    with pytest.raises(feedline.Error, match=r"dataset\.rng .* depends on their order"):
        load(Groups(random.Random.random), 4, num_workers=0)
    assert are_distinct(np.concatenate(load(Groups(lambda _: 1.5), 4, num_workers=0)))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_dataset_that_only_keeps_notes_loads_no_sample_twice(tmp_path, num_workers):
    class Keeper:
        def __init__(self):
            self.rng, self.file, self.angle = random.Random(0), None, None
            self.calls, self.seen, self.cache, self.buffer = 0, [], {}, np.zeros(300_000)

        def __len__(self):
            return 24

        def __getitem__(self, index):
            self.file = self.file or open(tmp_path / "log", "a", buffering=1)  # noqa: SIM115
            print(index, file=self.file)
            self.calls, self.angle, self.cache[index] = self.calls + 1, self.rng.random(), index
            self.seen.append(index)
            self.buffer[:] = index + 1
            return self.angle

    load(dataset := Keeper(), num_workers=num_workers)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(24))
    if dataset.file:
        dataset.file.close()


def test_what_the_trainer_changes_between_batches_is_never_put_back():
    dataset = Property()
    dataset.weights, dataset.stage = np.zeros(1000), "early"
    late = Property(1)
    both = Calls(lambda index: (dataset if index < 12 else late)[index])
    for step, _ in enumerate(feedline.Loader(both, 4, num_workers=0)):
        dataset.weights[step], dataset.stage = 1, "late"
    assert (dataset.weights.sum(), dataset.stage) == (6, "late")


def test_a_generator_that_the_dataset_seeds_for_each_sample_holds():
    held = random.Random()
    dataset = Calls(lambda index: held.seed(index) or held.random(), 8)
    assert lists(load(dataset, 8)) == [[random.Random(index).random() for index in range(8)]]
