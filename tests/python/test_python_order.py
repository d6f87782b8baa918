"""The order of a map-style dataset's batches, their random draws, and resuming them."""

import itertools
import json
import random
import time

import numpy as np
import pytest

import feedline
from pictures import numbered
from processes import depth, wait_until_idle
from toys import Calls, lists, load, noisy, note

pytestmark = pytest.mark.shares_libraries


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True}, {"shard": (1, 3)}, {"shard": (2, 3), "uneven": "exact"}]
)
def test_the_order_is_that_of_a_native_source(photos, options):
    options = {"shuffle": True, "seed": 5, **options}
    native = feedline.Loader(numbered(photos, count=50), 7, **options)
    python = feedline.Loader(Calls(int, 50), 7, **options)
    for _ in range(2):
        assert lists(python) == [labels.tolist() for _, labels in native]
        assert (len(python), python.state_dict()) == (len(native), native.state_dict())


def test_the_bytes_depend_on_the_seed_and_not_on_the_executors():
    held = [np.random.default_rng(1), np.random.RandomState(1), random.Random(1)]
    dataset = Calls(lambda i: np.append(noisy(i), [each.random() for each in held]), 1200)
    runs = [lists(load(dataset, 2, shuffle=True, num_workers=count)) for count in (0, 1, 5)]
    assert runs[0] == runs[1] == runs[2]
    draws = np.array(runs[0])[..., 1:]
    assert len(np.unique(draws)) == draws.size
    assert not np.isin(np.array(load(dataset, 2, seed=1))[..., 1:], draws).any()


def test_torchs_generators_are_seeded_for_each_batch():
    import torch

    held = torch.Generator()
    dataset = Calls(lambda i: torch.cat([torch.rand(1), torch.rand(1, generator=held)]))
    runs = [torch.cat(load(dataset, num_workers=count)) for count in (0, 3)]
    assert runs[0].equal(runs[1])
    assert len(runs[0].unique()) == runs[0].numel()


def test_draws_are_pinned_because_saved_state_depends_on_them():
    (batch,) = load(Calls(noisy, 1), 1, seed=7, num_workers=0)
    assert batch.tolist() == [[0.0, 0.21942199229857795, 0.9073899015483241]]


def test_each_epoch_draws_anew_and_can_be_run_again():
    loader = feedline.Loader(Calls(noisy), 4)
    first, second = lists(loader), lists(loader)
    assert not np.isin(np.array(first)[..., 1:], second).any()
    loader.set_epoch(1)
    assert lists(loader) == second


def test_ranks_with_one_seed_draw_different_augmentations(monkeypatch):
    draws = [load(Calls(noisy, 8), shard=(rank, 2)) for rank in range(2)]
    monkeypatch.setenv("WORLD_SIZE", "4")
    for rank in ("2", "3"):
        monkeypatch.setenv("RANK", rank)
        draws.append(load(Calls(noisy), sampler=range(4)))
    assert len(np.unique(np.array(draws)[..., 1:])) == 4 * 4 * 2


def test_loading_on_the_training_thread_leaves_its_generators_alone():
    random.seed(3)
    np.random.seed(3)
    expected = noisy(0)
    random.seed(3)
    np.random.seed(3)
    load(Calls(noisy), num_workers=0)
    assert (noisy(0) == expected).all()
    assert feedline.worker_info() is None


def test_worker_info_and_worker_init_fn_describe_the_executor():
    def prepare(number):
        feedline.worker_info().dataset.prepared_as = number

    def sample(_):
        time.sleep(0.02)
        info = feedline.worker_info()
        fields = info.num_workers, info.epoch, info.rank, info.world_size
        return np.array([info.id, info.dataset.prepared_as, *fields])

    loader = feedline.Loader(Calls(sample, 60), num_workers=3, shard=(1, 2), worker_init_fn=prepare)
    loader.set_epoch(4)
    assert {tuple(row) for (row,) in lists(loader)} == {(n, n, 3, 4, 1, 2) for n in range(3)}


def test_a_samplers_keys_may_be_any_object():
    class Key:
        def __init__(self, name):
            self.name = name

    keys = [Key("a"), Key("b"), Key("c")]
    loader = feedline.Loader(Calls(lambda key: (key.name, key)), 2, sampler=keys)
    batches = list(loader)
    assert (len(loader), loader.sampler) == (2, keys)
    assert [names for names, _ in batches] == [["a", "b"], ["c"]]
    assert type(batches[1][1][0]) is Key


def test_a_batch_samplers_keys_go_to_getitems_together():
    class Bulk:
        def __getitems__(self, keys):
            return [key * 10 + len(keys) for key in keys]

    loader = feedline.Loader(Bulk(), batch_sampler=[[1, 2, 3], [4]])
    assert (lists(loader), len(loader), loader.batch_size) == ([[13, 23, 33], [41]], 2, None)


def test_a_native_source_works_under_a_sampler(photos):
    ((images, labels),) = load(numbered(photos), sampler=[5, 3])
    assert (len(images), labels.tolist()) == (2, [5, 3])


def test_a_sampler_that_never_ends_is_read_at_most_16_batches_an_executor_ahead():
    keys = itertools.count()
    drawn = []
    sampler = (drawn.append(key) or key for key in keys)
    loader = feedline.Loader(Calls(int), sampler=sampler, num_workers=2)
    for step, batch in zip(range(1000), loader, strict=False):
        assert batch.tolist() == [step]
        assert len(drawn) <= step + 1 + 32


def test_a_samplers_error_comes_after_its_batches():
    def sampler():
        yield from range(5)
        raise LookupError("no more")

    batches = iter(feedline.Loader(Calls(int), 2, sampler=sampler()))
    assert lists(itertools.islice(batches, 2)) == [[0, 1], [2, 3]]
    with pytest.raises(LookupError, match="no more"):
        next(batches)


def test_only_set_epoch_reaches_the_sampler_and_the_dataset():
    class Told(Calls):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __getitem__(self, key):
            return 10 * key + self.epoch

        def __iter__(self):
            return iter([self.epoch])

    loader = feedline.Loader(Told(None, epoch=0), sampler=Told(None, epoch=0))
    assert lists(loader) == lists(loader) == [[0]]
    loader.set_epoch(3)
    assert lists(loader) == [[33]]


def test_one_iterator_may_pause_while_another_runs():
    dataset = Calls(lambda i: np.append(noisy(i), np.zeros(1000)), 200)
    options = {"shuffle": True, "num_workers": 2, "prefetch_bytes": 100_000}
    reference = feedline.Loader(dataset, 4, **{**options, "num_workers": 0})
    loader = feedline.Loader(dataset, 4, **options)
    paused = iter(loader)
    first = next(paused)
    wait_until_idle(loader)
    second_epoch = lists(loader)
    assert lists([first, *paused]) == lists(reference)
    assert second_epoch == lists(reference)


def test_a_pass_after_a_break_is_a_whole_new_epoch():
    loader, reference = (feedline.Loader(Calls(noisy), 2, shuffle=True) for _ in range(2))
    for _ in loader:
        break
    reference.set_epoch(1)
    assert lists(loader) == lists(reference)
    assert depth(loader, "ready") == 0


def test_no_sample_is_loaded_twice_or_for_an_epoch_that_was_not_asked_for(tmp_path):
    loader = feedline.Loader(Calls(lambda i: note(tmp_path / "log", i), 500), 2, num_workers=3)
    list(loader)
    wait_until_idle(loader)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(500))


class Shuffler:
    """Seeded by the epoch, as torch's DistributedSampler is."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(10), 10))


class Counter:
    """Goes on from pass to pass, and knows its place."""

    def __init__(self):
        self.next, self.left = 0, 10

    def __iter__(self):
        self.left = self.left or 10
        while self.left:
            self.next, self.left = self.next + 1, self.left - 1
            yield self.next

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class Drawer:
    """Its state is its generator's, which says nothing of its place."""

    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __iter__(self):
        yield from self.generator.permutation(10).tolist()

    def state_dict(self):
        return self.generator.bit_generator.state

    def load_state_dict(self, state):
        self.generator.bit_generator.state = state


@pytest.mark.parametrize("sampler", [lambda: None, Shuffler, Counter, Drawer])
@pytest.mark.parametrize("batch_size", [3, 5])
def test_a_run_resumes_from_every_step(sampler, batch_size):
    def run(state, num_workers):
        order = sampler()
        options = {"sampler": order, "shuffle": order is None, "num_workers": num_workers}
        loader = feedline.Loader(Calls(noisy, 10), batch_size, **options)
        if state:
            loader.load_state_dict(json.loads(state))
        for epoch in range(loader.state_dict()["epoch"], 2):
            loader.set_epoch(epoch)
            yield from ((batch.tolist(), json.dumps(loader.state_dict())) for batch in loader)

    batches, states = zip(*run(None, 2), strict=True)
    assert len(batches) == 2 * -(-10 // batch_size)
    for step, state in enumerate(states):
        assert tuple(batch for batch, _ in run(state, 0)) == batches[step + 1 :]


def test_a_sampler_that_draws_other_keys_on_resuming_is_a_warning(caplog):
    loader = feedline.Loader(Calls(int), 2, sampler=range(8), num_workers=0)
    next(iter(loader))
    resumed = feedline.Loader(Calls(int), 2, sampler=range(1, 9), num_workers=0)
    resumed.load_state_dict(loader.state_dict())
    assert len(list(resumed)) == 3
    assert "the sampler draws other keys" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2.*upgrade"),
        ({"batch_size": 3}, "saved with batch_size 3, and this loader has 2"),
        ({"order": "stream"}, "saved with order 'stream'"),
        ({"batches": -1}, '"batches" is missing or damaged'),
        ({"state": {"sampler": {}}}, "this sampler has no load_state_dict"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message):
    loader = feedline.Loader(Calls(int), 2, sampler=range(8))
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**loader.state_dict(), **change})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [], "shuffle": True}, "shuffle cannot be given with a sampler"),
        ({"sampler": [], "shard": (0, 2)}, "shard cannot be given with a sampler"),
        ({"batch_sampler": [], "batch_size": 2}, "batch_size cannot be given with a batch_sampler"),
        ({"dataset": iter([]), "shuffle": True}, "shuffle cannot be given with an iterable"),
        ({"dataset": "a/path"}, "dataset must be one of.*got builtins.str"),
        ({"sampler": 5}, "sampler must be iterable, got 5"),
        ({"collate_fn": 5}, "collate_fn must be .*got 5"),
        ({"sample_timeout": 0}, "sample_timeout must be above 0"),
        ({"sample_timeout": 1, "num_workers": 0}, "sample_timeout needs an executor"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_by_name(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feedline.Loader(**{"dataset": [1, 2], **options})


def test_an_empty_dataset_has_no_batches():
    assert load([]) == load(Calls(int), sampler=[]) == []


def test_with_no_workers_the_trainers_own_generators_are_left_as_they_were():
    import torch

    def generators():
        return (
            random.Random(1),
            np.random.RandomState(1),
            np.random.default_rng(1),
            torch.Generator(),
        )

    def draw(python, legacy, numpy, tensor):
        return (
            python.random(),
            legacy.rand(),
            numpy.random(),
            torch.rand(1, generator=tensor).item(),
        )

    shared = generators()
    load(Calls(lambda i: draw(*shared)), num_workers=0)
    assert draw(*shared) == draw(*generators())


def test_state_belongs_to_the_size_that_its_epoch_began_with():
    loader = feedline.Loader(dataset := Calls(int, 8), 2, shuffle=True, num_workers=0)
    next(iter(loader))
    dataset.size = 10
    with pytest.raises(ValueError, match="size"):
        loader.load_state_dict(loader.state_dict())
