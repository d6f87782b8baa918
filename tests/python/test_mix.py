"""feedline.Mix: its proportions, passes, errors and metrics."""

import collections
import itertools
import pickle
import random
import re
import urllib.request

import numpy as np
import pytest

import feedline
from feedline import Mix, decode, ops, sources
from mixtures import APART, Numbered, assert_in_passes, flat, ids_of, numbered, of_part, run
from pools import free_port
from records import jpeg


def stream_of(mix, epochs=1, **options):
    return flat(run(mix, 1, 50, epochs=epochs, **options)[0])


@pytest.mark.parametrize(
    "weights", [(1, 1), (0.7, 0.2, 0.1), (5, 3, 2, 1, 0.01), (1,) * 10, tuple(range(1, 11))]
)
def test_every_stretch_holds_the_proportions(weights):
    parts = np.array(stream_of(Mix(numbered(*[9] * len(weights)), weights, size=3000))) // APART
    for part, weight in enumerate(weights):
        errors = np.cumsum(np.append(0, (parts == part) - weight / sum(weights)))
        assert np.ptp(errors) <= 2


def test_each_part_is_gone_through_whole_and_in_a_new_order_across_epochs():
    mix = Mix(numbered(30, 1000), [1, 1], size=130)
    ids = stream_of(mix, epochs=16, drop_last=True)
    assert len(ids) == 1600
    small, large = of_part(ids, 0), of_part(ids, 1)
    passes = [tuple(small[start : start + 30]) for start in range(0, 780, 30)]
    assert all(sorted(it) == list(range(30)) for it in passes)
    assert len(set(passes)) == len(passes)
    assert len(set(large)) == 800


def test_parts_of_one_size_and_other_seeds_have_orders_of_their_own():
    mix = Mix(numbered(100, 100), [1, 1])
    ids = stream_of(mix)
    assert of_part(ids, 0) != of_part(ids, 1)
    assert ids == stream_of(mix) != stream_of(mix, seed=4)


def test_indexing_gives_what_a_loader_that_does_not_shuffle_gives():
    small, large, third = numbered(4, 50, 7)
    mix = Mix([Mix([small, large], [1, 2]), third], [3, 1], size=20)
    ids = stream_of(mix, epochs=3, shuffle=False)
    assert of_part(ids, 1) == list(range(30))
    for epoch in range(3):
        mix.set_epoch(epoch)
        assert [sample["id"] for sample in mix] == ids[20 * epoch :][:20]
    assert mix[-1] == mix[19] == pickle.loads(pickle.dumps(mix))[19]
    with pytest.raises(IndexError):
        mix[20]


def test_a_mixture_within_a_mixture_has_its_share_of_that_share():
    first, second, third = numbered(10, 20, 30)
    mix = Mix([first, Mix([second, third], [3, 1], size=5)], [1, 4], size=1000)
    ids = stream_of(mix)
    assert collections.Counter(it // APART for it in ids) == {0: 200, 1: 600, 2: 200}
    for part, size in enumerate((10, 20, 30)):
        assert_in_passes(of_part(ids, part), size)


@pytest.mark.parametrize("uneven", ["pad", "drop", "exact"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_uneven_epochs_neither_repeat_nor_lose_a_sample(uneven, drop_last):
    mix = Mix(numbered(500, 500), [2, 1], size=41)
    options = {"uneven": uneven, "drop_last": drop_last}
    steps, _ = run(mix, 3, 4, epochs=3, **options)
    each = 36 if drop_last else {"pad": 42, "drop": 39, "exact": 41}[uneven]
    assert sorted(flat(steps)) == sorted(stream_of(mix, epochs=4)[: 3 * each])
    for rank in range(3):
        loader = feedline.Loader(mix, 4, shard=(rank, 3), **options)
        assert 3 * len(loader) == sum(bool(step[rank]) for step in steps)


def test_no_rank_is_kept_to_one_part():
    steps, _ = run(Mix(numbered(50, 50), [1, 1], size=400), 2, 1)
    for rank in range(2):
        assert 70 < sum(step[rank][0] // APART for step in steps) < 130


def test_set_epoch_gives_the_epoch_that_running_on_would():
    mix = Mix(numbered(33, 70), [1, 2], size=25)
    ids = stream_of(mix, epochs=4)
    loader = feedline.Loader(mix, 5, shuffle=True, seed=3, num_workers=0)
    for epoch in (3, 1):
        loader.set_epoch(epoch)
        assert flat([map(ids_of, loader)]) == ids[25 * epoch :][:25]
    loader.set_epoch(2**63)
    with pytest.raises(ValueError, match="past the limit"):
        iter(loader)


class Noisy(Numbered):
    def __getitem__(self, index):
        return {"id": super().__getitem__(index)["id"] + random.random() / 2}


class InBulk(Numbered):
    def __getitems__(self, indices):
        return [{"id": self.part * APART + it + 0.75} for it in indices]


def test_executors_give_the_batches_of_the_training_thread():
    table = sources.Table({"id": np.arange(40) + 2 * APART}, {"id": decode.Int("id")})
    mix = Mix([Noisy(0, 30), InBulk(1, 30), table], [1, 1, 1])
    steps, _ = run(mix, 1, 6, epochs=2)
    assert {it % 1 for it in of_part(flat(steps), 1)} == {0.75}
    assert run(mix, 1, 6, epochs=2, num_workers=2)[0] == steps


def pictures(part, size, content=None):
    columns = {"jpg": content or [jpeg(1)] * size, "id": np.arange(size) + part * APART}
    fields = {"image": decode.Image("jpg", [ops.RandomResizedCrop(16)]), "id": decode.Int("id")}
    return sources.Table(columns, fields)


def test_a_sample_that_comes_again_in_one_epoch_has_new_draws():
    mix = Mix([pictures(0, 1), pictures(1, 1)], [1, 1], size=24)
    loaders = [feedline.Loader(mix, 8, shuffle=True, num_workers=it) for it in (0, 2)]
    here, there = ([row.tobytes() for it in own for row in it["image"]] for own in loaders)
    assert here == there
    assert len(set(here)) == 24


class Failing(Numbered):
    def __getitem__(self, index):
        if index == 3:
            raise KeyError("no such row")
        return super().__getitem__(index)


def failing_mixtures():
    damaged = pictures(1, 5, [jpeg(1)] * 3 + [b"\xff\xd8\0junk", jpeg(1)])
    yield Mix([pictures(0, 500), damaged], [1, 1], size=200), feedline.SampleError
    yield Mix([Numbered(0, 500), Failing(1, 5)], [1, 1], size=200), KeyError


@pytest.mark.parametrize("number", [0, 1])
def test_a_failed_sample_is_named_by_its_part_and_replaced_from_it(caplog, number):
    mix, error = list(failing_mixtures())[number]
    with pytest.raises(error) as caught:
        stream_of(mix)
    assert "While loading sample 3 of the mixture's part 1." in caught.value.__notes__
    replaced = of_part(stream_of(mix, on_error="replace"), 1)
    assert (len(replaced), set(replaced)) == (100, {0, 1, 2, 4})
    caplog.clear()
    assert len(of_part(stream_of(mix, on_error="skip"), 1)) == 80
    assert re.search(r"skipped (sample 3 of|in) the mixture's part 1", caplog.text)


def test_metrics_give_each_parts_samples_and_passes():
    first, second, third = numbered(10, 80, 5)
    mix = Mix([first, Mix([second, third], [1, 0])], [1, 1], size=40)

    def figures(loader, name):
        stats = loader.stats()
        return [stats[f'feedline_client_mix_{name}{{part="{it}"}}'] for it in ("0", "1.0", "1.1")]

    port = free_port()
    with feedline.Loader(
        mix, 4, shuffle=True, num_workers=1, metrics_port=f"127.0.0.1:{port}"
    ) as loader:
        list(loader)
        next(batches := iter(loader)), next(batches)
        assert figures(loader, "samples_total") == [24, 24, 0]
        assert figures(loader, "passes") == [2.4, 0.3, 0]
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            scraped = answer.read().decode()
        assert re.search(r'^feedline_client_mix_passes{.*part="1.0"} 0.3$', scraped, re.M)
        assert scraped.count("# TYPE feedline_client_mix_samples_total counter") == 1
        state = loader.state_dict()
    with feedline.Loader(mix, 4, shuffle=True, num_workers=0) as loader:
        loader.load_state_dict(state)
        next(iter(loader))
        assert figures(loader, "samples_total") == [2, 2, 0]
        assert figures(loader, "passes") == [2.6, 0.325, 0]


class Seasonal(Numbered):
    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch


def mark(worker):
    for dataset in feedline.worker_info().dataset.datasets:
        dataset.part += 10 * dataset.epoch


def test_parts_hear_of_the_epoch_and_workers_see_the_mixture():
    mix = Mix([Seasonal(0, 4), Seasonal(1, 4)], [1, 1])
    with feedline.Loader(mix, 8, num_workers=1, worker_init_fn=mark) as loader:
        loader.set_epoch(2)
        assert {it // APART for it in ids_of(next(iter(loader)))} == {20, 21}


def test_a_sampler_or_torch_indexes_it():
    from torch.utils.data import DataLoader

    mix = Mix(numbered(3, 9), [1, 1])
    expected = [mix[5]["id"], mix[0]["id"]]
    for loader in (feedline.Loader, DataLoader):
        assert ids_of(next(iter(loader(mix, 2, sampler=[5, 0], num_workers=0)))) == expected


@pytest.mark.parametrize(("weights", "is_told", "warns"), [(1, 0, 1), (1, 1, 0), (9, 0, 0)])
def test_indexing_that_never_reaches_some_samples_is_warned_of(
    caplog, monkeypatch, weights, is_told, warns
):
    monkeypatch.setattr("feedline._mix.mix._indexings", itertools.count())
    mix = Mix(numbered(30, 270), [1, weights])
    if is_told:
        mix.set_epoch(0)
    assert len(list(mix)) == 300
    assert caplog.text.count("only the first 150 of the 270 samples of datasets[1]") == warns
    assert len(caplog.records) == warns


def test_a_part_that_changes_its_length_is_an_error():
    loader = feedline.Loader(mix := Mix(numbered(3, 9), [1, 1]), num_workers=0)
    mix.datasets[1].size = 8
    with pytest.raises(feedline.Error, match="had 9 samples and now has 8"):
        iter(loader)


@pytest.mark.parametrize(
    ("datasets", "weights", "size", "message"),
    [
        (numbered(3, 3), [1], None, "2 datasets and 1 weights"),
        ([], [], None, "a weight above 0"),
        (numbered(3, 3), [0, 0], None, "a weight above 0"),
        (numbered(3, 3), [1, -1], None, r"weights\[1\] must be finite"),
        (numbered(3, 3), [float("nan"), 1], None, r"weights\[0\] must be finite"),
        (numbered(3, 3), [1, "2"], None, r"weights\[1\] must be a number"),
        (numbered(3, 3), {"a": 1, "b": 1}, None, "weights must be a list"),
        (Numbered(0, 2), [1, 1], None, "datasets must be a list"),
        (numbered(3, 0), [1, 1], None, r"datasets\[1\] is empty"),
        ([Numbered(0, 3), itertools.count()], [1, 1], None, r"datasets\[1\] must be"),
        (["a.bin"], [1], None, r"datasets\[0\] must be"),
        (numbered(3), [1], 0, "size must be from 1"),
    ],
)
def test_wrong_arguments_are_named(datasets, weights, size, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Mix(datasets, weights, size=size)


def test_weights_may_be_an_array_and_an_empty_part_may_have_none():
    assert stream_of(Mix(numbered(0, 2), np.array([0, 1e308])), shuffle=False) == [APART, APART + 1]
