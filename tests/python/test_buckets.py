"""Batches of like length, by `lengths` and `max_padded`."""

import numpy as np
import pytest

import feedline
from mixtures import APART, Numbered, assert_in_passes, flat, ids_of, numbered, of_part, run


def log_normal(count, sigma=0.8, seed=0):
    values = np.random.default_rng(seed).lognormal(5.5, sigma, count)
    return np.clip(values, 1, 4000).astype(int)


def batches_of(steps):
    return [batch for step in steps for batch in step]


def waste(batches, lengths):
    padded = sum(len(it) * max(lengths[it]) for it in batches)
    return 1 - sum(sum(lengths[it]) for it in batches) / padded


@pytest.mark.parametrize(
    ("count", "sigma", "ranks"), [(6000, 0.8, 3), (300, 1.3, 4), (2000, 0.1, 1)]
)
def test_batches_keep_under_the_limit_with_little_padding(count, sigma, ranks):
    lengths = log_normal(count, sigma)
    steps, _ = run(Numbered(0, count), ranks, lengths=lengths, max_padded=8000)
    batches = batches_of(steps)
    assert sorted(flat(steps)) == list(range(count))
    assert all(0 < len(it) * max(lengths[it]) <= 8000 for it in batches)
    assert waste(batches, lengths) < 0.05
    assert count < 1000 or sum(lengths) > 0.85 * 8000 * len(batches)


def test_epochs_have_as_many_batches_as_len_says_but_other_ones():
    lengths = log_normal(3000)
    options = {"lengths": lengths.tolist(), "max_padded": 6000, "num_workers": 0}
    loader = feedline.Loader(Numbered(0, 3000), shuffle=True, shard=(1, 2), **options)
    first, second = ([frozenset(ids_of(it)) for it in loader] for _ in range(2))
    assert len(first) == len(second) == len(loader)
    assert len(set(first) & set(second)) < len(first) / 10
    longest = [max(lengths[list(it)]) for it in first]
    assert abs(np.corrcoef(longest, range(len(first)))[0, 1]) < 0.3
    assert loader.batch_size is None


def test_with_no_shuffle_the_longest_come_first():
    options = {"lengths": [2.5, 9.0, 2.5, 9.0, 2.5], "max_padded": 18.0, "shuffle": False}
    assert run(Numbered(0, 5), 1, None, **options)[0] == [[[1, 3]], [[0, 2, 4]]]
    assert run(Numbered(0, 3), 1, lengths=[0, 0, 0], max_padded=1, shuffle=False)[0] == [
        [[0, 1, 2]]
    ]


def test_batch_size_is_a_second_limit():
    steps, _ = run(Numbered(0, 100), 1, 8, lengths=[5] * 50 + [50] * 50, max_padded=200)
    assert {len(it) for it in batches_of(steps) if min(it) >= 50} == {4}
    assert max(map(len, batches_of(steps))) == 8


def test_with_no_max_padded_batches_have_batch_size():
    lengths = log_normal(2003)
    steps, _ = run(Numbered(0, 2003), 2, 10, lengths=lengths, drop_last=True, epochs=2)
    assert {len(it) for it in batches_of(steps)} == {10}
    assert len(steps) == 200
    assert len(set(flat(steps))) == 2003
    assert waste(batches_of(steps), lengths) < 0.05
    assert sorted(flat(run(Numbered(0, 2003), 2, 10, lengths=lengths)[0])) == list(range(2003))


@pytest.mark.parametrize(("uneven", "samples"), [("pad", 8), ("drop", 4), ("exact", 6)])
def test_uneven_decides_only_when_no_batch_can_be_split(uneven, samples):
    options = {"lengths": [7] * 6, "uneven": uneven}
    assert len(flat(run(Numbered(0, 6), 4, max_padded=7, **options)[0])) == samples
    (step,), _ = run(Numbered(0, 6), 4, max_padded=42, **options)
    assert all(step)
    assert sorted(flat([step])) == list(range(6))


def test_a_mixture_takes_the_lengths_of_each_dataset():
    first, second, third = numbered(700, 3000, 50)
    own = [log_normal(700, seed=1) // 4, log_normal(3000, seed=2), log_normal(50, seed=3)]
    mix = feedline.Mix([first, feedline.Mix([second, third], [9, 1])], [1, 1], size=5000)
    options = {"lengths": [own[0], own[1:]], "max_padded": 4000}
    steps, _ = run(mix, 2, **options)
    lengths = np.zeros(3 * APART)
    for part, (values, count) in enumerate(zip(own, (2500, 2250, 250), strict=True)):
        lengths[part * APART :][: len(values)] = values
        assert len(of_part(flat(steps), part)) == count
        assert_in_passes(of_part(flat(steps), part), len(values))
    assert all(0 < len(it) * max(lengths[it]) <= 4000 for it in batches_of(steps))
    assert waste(batches_of(steps), lengths) < 0.05
    assert len(feedline.Loader(mix, shuffle=True, seed=3, shard=(0, 2), **options)) == len(steps)
    with pytest.raises(ValueError, match="the lengths of each of its 2 datasets"):
        feedline.Loader(mix, lengths=[1] * 5000, max_padded=10)


def test_len_is_the_running_passs_and_otherwise_the_next_ones():
    mix = feedline.Mix(numbered(900, 900), [1, 1], size=300)
    lengths = [log_normal(900, seed=1), log_normal(900, seed=2)]
    loader = feedline.Loader(mix, shuffle=True, lengths=lengths, max_padded=4000, num_workers=0)
    counts = set()
    for _ in range(6):
        expected = len(loader)
        assert [len(loader) for _ in loader] == [expected] * expected
        counts.add(expected)
    assert len(counts) > 1


def test_an_endless_mixture_starts_at_once_and_has_no_len():
    mix = feedline.Mix(numbered(5, 5), [1, 1], size=10**15)
    loader = feedline.Loader(mix, lengths=[[1] * 5, [2] * 5], max_padded=8, num_workers=0)
    assert len(ids_of(next(iter(loader)))) == 4
    with pytest.raises(TypeError, match="has no len"):
        len(loader)


class Sentences:
    def __init__(self, lengths, bad=()):
        self.lengths, self.bad = lengths, bad

    def __len__(self):
        return len(self.lengths)

    def __getitem__(self, index):
        if index in self.bad:
            raise ValueError("it is damaged")
        return np.full(self.lengths[index], index + 1)


def padded(samples):
    longest = max(map(len, samples))
    return np.stack([np.pad(it, (0, longest - len(it))) for it in samples])


def test_a_replacement_fits_its_batch_on_any_executors():
    lengths = [4] * 60 + [100] * 60
    dataset = Sentences(lengths, bad=range(0, 60, 7))
    options = {"lengths": lengths, "max_padded": 200, "collate_fn": padded, "on_error": "replace"}
    here, there = (
        [it.tolist() for it in feedline.Loader(dataset, shuffle=True, num_workers=n, **options)]
        for n in (0, 2)
    )
    assert here == there
    assert sum(map(len, here)) == 120
    assert max(np.size(it) for it in here) == 200


def test_a_source_that_needs_no_interpreter_has_buckets_too():
    table = feedline.sources.Table({"id": range(300)}, {"id": feedline.decode.Int("id")})
    options = {"lengths": log_normal(300), "max_padded": 9000, "epochs": 2}
    assert run(table, 1, num_workers=2, **options) == run(Numbered(0, 300), 1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_padded": 5}, "max_padded needs lengths"),
        ({"lengths": [1, 2, 3]}, "lengths needs max_padded"),
        ({"lengths": [1, 2], "max_padded": 5}, "has 2 numbers, and its dataset 3"),
        ({"lengths": [1, 9, 7], "max_padded": 5}, r"lengths\[1\] is 9, .* the 2 that are too long"),
        ({"lengths": [1, -2, 3], "max_padded": 5}, r"lengths\[1\] is -2"),
        ({"lengths": [1, 2, np.nan], "max_padded": 5}, r"lengths\[2\] is nan"),
        ({"lengths": "length", "max_padded": 5}, "a number for each sample"),
        ({"lengths": [[1], [1, 2], 3], "max_padded": 5}, "a number for each sample"),
        ({"lengths": [1, 2, 3], "max_padded": 0}, "max_padded must be above 0"),
        ({"lengths": [1, 2, 3], "max_padded": "5"}, "max_padded must be a number"),
        ({"lengths": [1, 2, 3], "max_padded": 5, "sampler": [0]}, "lengths cannot be given"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        feedline.Loader(Numbered(0, 3), **options)
