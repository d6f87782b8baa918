"""feedline.Pack: which examples lie in which row, what a row holds, and how it is read."""

import itertools
import logging
import pickle
import random

import numpy as np
import pytest

import feedline
from feedline import decode, sources
from records import run_ranks, stored_bytes
from shards import index_cache, write_lines, write_parquet, write_tar  # noqa: F401
from store_web import open_web

pytestmark = pytest.mark.shares_libraries

FIELDS = {"input_ids": decode.Array("input_ids")}
LENGTH = 32
PAIR = [{"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, 8]}, {"input_ids": [3, 4]}]


def log_normal(count, median, sigma, length):
    drawn = np.random.default_rng(0).lognormal(np.log(median), sigma, count)
    return np.clip(drawn, 1, length).astype(np.int64)


def numbered(lengths):
    """An example's first token is its index plus 1, and the others do not compress."""
    draws = np.random.default_rng(1)
    return [
        {"input_ids": [index + 1, *draws.integers(1, 2**30, count).tolist()][:count]}
        for index, count in enumerate(lengths)
    ]


def documents_in(batches):
    """The padding is 0, which no example holds."""
    documents = []
    for batch in batches:
        tokens, positions = (np.asarray(batch[it]).ravel() for it in ("input_ids", "position_ids"))
        parts = np.split(tokens, np.flatnonzero(positions == 0)[1:])
        documents += [part.tolist() for part in parts if part[0]]
    return documents


def whole(examples):
    return [it["input_ids"] for it in examples if it["input_ids"]]


def planned(lengths, length):
    """Its examples are never read."""
    return feedline.Pack(range(len(lengths)), length, lengths=lengths)


def lists(row):
    return {name: it.tolist() for name, it in row.items() if name != "use_cache"}


def write_examples(folder, kind, examples, cuts):
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
        own, stem = examples[start:stop], folder / f"{number:03}"
        if kind == "parquet":
            write_parquet(f"{stem}.parquet", own, 1500, use_dictionary=False)
        else:
            write_lines(f"{stem}.jsonl", own, "gzip" if kind == "gzip" else None)
    return folder


def open_examples(place, kind, **options):
    return (sources.Parquet if kind == "parquet" else sources.JsonLines)(place, FIELDS, **options)


def test_a_transformers_row_has_unshifted_labels_and_padding_that_is_a_document():
    (row,) = feedline.Pack(PAIR, 8, pad_id=9)
    assert lists(row) == {
        "input_ids": [5, 6, 7, 8, 3, 4, 9, 9],
        "labels": [-100, -100, 7, 8, -100, 4, -100, -100],
        "position_ids": [0, 1, 2, 3, 0, 1, 0, 1],
    }
    assert not row["use_cache"]


def test_a_target_never_lies_in_a_prompt_the_next_example_or_padding():
    expected = {
        "input_ids": [5, 6, 7, 8, 3, 4, 0, 0],
        "targets": [-100, 7, 8, -100, 4, -100, -100, -100],
    }
    assert lists(feedline.Pack(PAIR, 8, style="plain")[0]) == expected
    assert lists(feedline.Pack(PAIR, 8, style="documents")[-1]) == expected | {
        "position_ids": [0, 1, 2, 3, 0, 1, 0, 1],
        "segment_ids": [1, 1, 1, 1, 2, 2, 0, 0],
    }
    assert feedline.Pack(PAIR, 6, style="plain")[0]["targets"].tolist() == expected["targets"][:6]


def test_tokens_may_be_lists_arrays_or_tensors_and_other_keys_are_ignored():
    import torch

    examples = [
        {"input_ids": np.array([1, 2, 3, 60000], np.uint16), "labels": None, "text": "a"},
        {"input_ids": torch.tensor([4, 5, 6], dtype=torch.int32), "labels": (4, -100, 6)},
        {"input_ids": [np.int64(7), 8]},
    ]
    (row,) = feedline.Pack(examples, 9)
    assert row["input_ids"].tolist() == [1, 2, 3, 60000, 4, 5, 6, 7, 8]
    assert row["labels"].tolist() == [-100, 2, 3, 60000, -100, -100, 6, -100, 8]
    assert row["input_ids"].dtype == row["labels"].dtype == np.int64


def test_an_examples_own_padding_is_taken_out():
    examples = [
        {"input_ids": [1, 2, 3, 9, 9, 9, 9], "attention_mask": [1, 1, 1, 0, 0, 0, 0]},
        {"input_ids": [9, 4, 5], "labels": [9, 4, 5], "attention_mask": np.array([0, 1, 1], bool)},
    ]
    (row,) = feedline.Pack(examples, 5)
    assert row["input_ids"].tolist() == [1, 2, 3, 4, 5]
    assert row["labels"].tolist() == [-100, 2, 3, -100, 5]
    with pytest.raises(feedline.SampleError, match="3 tokens besides 4 that its attention_mask"):
        feedline.Pack(examples, 10, lengths=[7, 3])[0]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_epoch_has_each_example_whole_and_once_and_no_empty_one(num_workers):
    examples = numbered([0, LENGTH, *log_normal(300, 6, 1, LENGTH), 0])
    pack = feedline.Pack(examples, LENGTH)
    with feedline.Loader(pack, 4, shuffle=True, num_workers=num_workers) as loader:
        assert sorted(documents_in(loader)) == whole(examples)


@pytest.mark.parametrize("count", [4000, 50_000])
@pytest.mark.parametrize(
    ("median", "sigma", "length"),
    [(100, 0.5, 512), (400, 0.25, 2048), (400, 1, 2048), (700, 1.5, 4096), (600, 0.8, 8192)],
)
def test_log_normal_lengths_fill_99_percent(count, median, sigma, length):
    lengths = log_normal(count, median, sigma, length)
    pack = planned(lengths, length)
    assert pack.fill == lengths.sum() / (len(pack) * length) >= 0.99


def test_many_examples_that_are_sorted_by_length_fill_99_percent():
    assert planned(np.sort(log_normal(600_000, 500, 0.8, 2048)), 2048).fill >= 0.99


def test_rows_come_in_no_order_of_length():
    pack = feedline.Pack(numbered(np.sort(log_normal(3000, 6, 1, LENGTH))), LENGTH)
    longest = [row["position_ids"].max() for row in pack]
    assert abs(np.corrcoef(longest, range(len(pack)))[0, 1]) < 0.15


@pytest.mark.parametrize(
    ("count", "least", "spread", "digest"),
    [
        (5000, 0, 1500, "bb9f56e5fb344940"),
        (5000, 250, 200, "d193b7190a3b274c"),
        (300_000, 1, 900, "47583d1988aafa80"),
    ],
)
def test_the_rows_that_saved_state_means_never_change(count, least, spread, digest):
    lengths = least + np.arange(count, dtype=np.int64) ** 2 % 1_000_003 % spread
    assert planned(lengths, 2048)._digest() == digest


@pytest.mark.parametrize("lengths", [None, [2, 9, 12]])
def test_an_example_that_is_longer_than_a_row_is_refused_at_once(lengths):
    with pytest.raises(ValueError, match=r"example 1 has 9 tokens.*row's 8.*truncate"):
        feedline.Pack(numbered([2, 9, 12]), 8, lengths=lengths)


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        ({"text": "a"}, r"""mapping with "input_ids", got \['text'\]"""),
        ([1, 2], 'mapping with "input_ids"'),
        ({"input_ids": [1.5]}, "type float64"),
        ({"input_ids": "ab"}, "one row of integers"),
        ({"input_ids": [[1, 2]]}, r"shape \(1, 2\)"),
        ({"input_ids": [[1], 2]}, "no list of integers"),
        ({"input_ids": [2**70]}, "type object"),
        ({"input_ids": [1, 2], "labels": [1]}, "2 'input_ids' and 1 'labels'"),
        ({"input_ids": [1, 2], "labels": 1}, r"'labels' of shape \(\)"),
    ],
)
def test_a_bad_example_is_named(example, complaint):
    with pytest.raises(ValueError, match=f"example 2 .*{complaint}"):
        feedline.Pack([*PAIR, example], 8)
    with pytest.raises(feedline.SampleError, match=f"example 2 .*{complaint}"):
        feedline.Pack([*PAIR, example], 8, lengths=[4, 2, 2])[0]


@pytest.mark.parametrize(
    ("dataset", "options", "kind", "complaint"),
    [
        (PAIR, {"length": 0}, ValueError, "length must be from 1"),
        (PAIR, {"pad_id": None}, TypeError, "pad_id must be an integer"),
        (PAIR, {"style": "flat"}, ValueError, "style must be"),
        (PAIR, {"lengths": [4]}, ValueError, "1 entries, but the dataset has 2"),
        (PAIR, {"lengths": [4, -2]}, ValueError, r"lengths\[1\] is -2"),
        (PAIR, {"lengths": [4, 2**32 + 2]}, ValueError, "example 1 has 4294967298 tokens"),
        (PAIR, {"lengths": [4.0, 2.0]}, TypeError, "sequence of integers"),
        (PAIR, {"lengths": len}, TypeError, "sequence of integers"),
        (iter(PAIR), {}, TypeError, "__getitem__ and __len__"),
        ({"train": PAIR}, {}, TypeError, "one of its splits"),
        ([], {}, ValueError, "no examples"),
        ([{"input_ids": []}], {}, ValueError, "all 1 examples are empty"),
    ],
)
def test_bad_arguments_are_refused(dataset, options, kind, complaint):
    with pytest.raises(kind, match=complaint):
        feedline.Pack(dataset, **{"length": 8, **options})


@pytest.mark.parametrize("is_source", [False, True])
@pytest.mark.parametrize("change", [-1, 1])
def test_an_example_of_another_length_than_was_given_fails_its_row_alone(is_source, change):
    examples, lengths = numbered([4] * 40), [4] * 40
    lengths[7] += change
    if is_source:
        examples = sources.Table({"input_ids": whole(examples)}, FIELDS)
    pack = feedline.Pack(examples, 9, lengths=lengths)
    with pytest.raises(feedline.SampleError, match=r"example 7 has 4 tokens, but .* for [35]"):
        list(feedline.Loader(pack, 4, num_workers=0))
    kept = [it[0] for it in documents_in(feedline.Loader(pack, 4, num_workers=0, on_error="skip"))]
    assert len(set(kept)) == len(kept) == 38
    assert 8 not in kept
    replaced = documents_in(feedline.Loader(pack, 4, num_workers=0, on_error="replace"))
    assert len(replaced) == 40
    assert {it[0] for it in replaced} == set(kept)


class Bulk:
    def __init__(self, examples, bad=None):
        self.examples, self.bad, self.calls = examples, bad, 0

    def __len__(self):
        return len(self.examples)

    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):
        self.calls += 1
        if self.bad in indices:
            raise OSError("unreadable")
        return [self.examples[index] for index in indices]


def test_lengths_are_found_in_bulk_with_a_progress_bar(capsys):
    lengths = log_normal(1000, 6, 1, LENGTH)
    dataset = Bulk(numbered(lengths))
    pack = feedline.Pack(dataset, LENGTH)
    assert pack.lengths.tolist() == lengths.tolist()
    assert dataset.calls < 10
    assert "1000/1000" in capsys.readouterr().err
    dataset.calls = 0
    assert feedline.Pack(dataset, LENGTH, lengths=pack.lengths)._digest() == pack._digest()
    assert (dataset.calls, capsys.readouterr().err) == (0, "")


def test_what_the_dataset_raises_names_the_example():
    with pytest.raises(OSError, match=r"unreadable\n.*example 5 of"):
        feedline.Pack(Bulk(numbered([2] * 9), bad=5), 8)


def test_a_hugging_face_dataset_gives_the_rows_that_its_examples_do():
    import datasets

    examples = [
        {**it, "labels": None if at % 3 else [-100] * len(it["input_ids"]), "text": "a"}
        for at, it in enumerate(numbered([0, *log_normal(60, 6, 1, LENGTH)]))
    ]
    stored = datasets.Dataset.from_list(examples).shuffle(seed=0)
    counted = stored.add_column("count", [len(it) for it in stored["input_ids"]])
    for dataset, lengths in [
        (stored, None),
        (counted, counted["count"]),
        (stored.with_format("torch", columns=["input_ids"]), None),
        (
            stored.with_transform(lambda it: {"input_ids": [ids[:3] for ids in it["input_ids"]]}),
            None,
        ),
    ]:
        pack = feedline.Pack(dataset, LENGTH, lengths=lengths)
        assert list(map(lists, pack)) == list(map(lists, feedline.Pack(list(dataset), LENGTH)))


class Noisy:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"input_ids": [random.randrange(1, 2**30), np.random.randint(1, 2**30)]}


def test_a_datasets_own_draws_follow_the_loaders_seed():
    def epochs(num_workers):
        with feedline.Loader(feedline.Pack(Noisy(), 4), 2, num_workers=num_workers) as loader:
            return documents_in(loader), documents_in(loader)

    first, second = epochs(2)
    assert len({*map(tuple, first + second)}) == 80
    assert epochs(0) == (first, second)


def test_a_subclass_that_changes_rows_is_not_passed_by(tmp_path):
    class Weighted(feedline.Pack):
        def __getitem__(self, index):
            row = super().__getitem__(index)
            row["weight"] = 0.5
            return row

    source = open_examples(write_examples(tmp_path, "parquet", numbered([4] * 4), []), "parquet")
    (batch,) = feedline.Loader(Weighted(source, 8), 2, num_workers=0)
    assert batch["weight"].tolist() == [0.5, 0.5]
    assert batch["cu_seq_lens_q"].tolist() == [0, 4, 8, 12, 16]


def test_tar_records_are_packed_and_the_pack_pickles(tmp_path):
    examples = numbered(log_normal(50, 6, 1, LENGTH))
    write_tar(tmp_path / "0.tar", [{"json": it["input_ids"]} for it in examples])
    pack = feedline.Pack(sources.Tar(tmp_path, {"input_ids": decode.Json("json")}), LENGTH)
    assert sorted(documents_in(pickle.loads(pickle.dumps(pack)))) == whole(examples)


@pytest.mark.parametrize(("kind", "count", "batch_size"), [("list", 60, 2), ("gzip", 2500, 70)])
def test_it_resumes_at_every_step_on_any_number_of_ranks(tmp_path, kind, count, batch_size):
    dataset = examples = numbered(log_normal(count, 8, 0.8, LENGTH))
    if kind != "list":
        folder = write_examples(tmp_path, kind, examples, [900, 1700])
        dataset = open_examples(folder, kind, shuffle_bytes=100_000)
    pack = feedline.Pack(dataset, LENGTH)
    unbroken, _ = run_ranks(pack, 2, batch_size)
    for steps in range(1, len(unbroken[1])):
        before, state = run_ranks(pack, 2, batch_size, steps=steps)
        again = feedline.Pack(dataset, LENGTH, lengths=pack.lengths)
        after, _ = run_ranks(again, 2, batch_size, state)
        assert list(map(documents_in, after)) == [documents_in(it[steps:]) for it in unbroken]
        after, _ = run_ranks(again, 1 + 2 * (steps % 2), batch_size, state)
        assert sorted(documents_in(itertools.chain(*before, *after))) == whole(examples)


def test_a_state_of_other_rows_of_the_same_files_is_refused(tmp_path):
    source = open_examples(write_examples(tmp_path, "lines", numbered([3, 5] * 9), []), "lines")
    _, state = run_ranks(feedline.Pack(source, 8), 1, 2, steps=1)
    with pytest.raises(ValueError, match="state"):
        run_ranks(feedline.Pack(source, 8, lengths=[5, 3] * 9), 1, 2, state)


def test_the_rows_of_record_files_never_change(tmp_path):
    examples = [{"input_ids": [1] * (1 + it * it % 1009 % 20)} for it in range(5000)]
    source = open_examples(write_examples(tmp_path, "lines", examples, [30, 2500, 4990]), "lines")
    assert feedline.Pack(source, LENGTH)._digest() == "6d862173140e0bce"


@pytest.mark.parametrize(("kind", "num_workers"), [("parquet", 0), ("gzip", 2)])
def test_finding_lengths_and_a_shuffled_epoch_each_fetch_the_files_once(
    tmp_path, caplog, kind, num_workers
):
    examples = numbered(log_normal(18_000, 8, 0.8, LENGTH))
    folder = write_examples(tmp_path / "data", kind, examples, [40, 6000, 12_000, 17_960])
    ending, size = (".parquet" if kind == "parquet" else ".jsonl"), stored_bytes(folder)
    with open_web(folder) as web, caplog.at_level(logging.WARNING, "feedline"):
        urls = f"{web.endpoint}/{{000..004}}{ending}"
        source = open_examples(urls, kind, shuffle_bytes=size // 5)
        web.requests.clear()
        pack = feedline.Pack(source, LENGTH)
        assert 0.9 * size < web.body_bytes(ending) < 1.1 * size
        web.requests.clear()
        (batches,), _ = run_ranks(pack, 1, 16, num_workers=num_workers)
        assert 0.9 * size < web.body_bytes(ending) < 1.1 * size
    assert sorted(documents_in(batches)) == whole(examples)
    assert pack.fill >= 0.99
    assert not caplog.records


@pytest.mark.parametrize("kind", ["parquet", "gzip"])
def test_files_that_are_sorted_by_length_are_packed_across_or_warned_of(tmp_path, caplog, kind):
    examples = numbered(np.sort(log_normal(9000, 8, 0.8, LENGTH)))
    folder = write_examples(tmp_path, kind, examples, [4000])
    pack = feedline.Pack(open_examples(folder, kind), LENGTH)
    assert pack.fill >= 0.99
    assert sorted(documents_in(itertools.chain(*run_ranks(pack, 2, 64)[0]))) == whole(examples)
    assert not caplog.records
    feedline.Pack(open_examples(folder, kind, shuffle_bytes=100_000), LENGTH, lengths=pack.lengths)
    assert "write the files in a random order" in caplog.text


def test_a_damaged_record_is_named_and_its_row_is_replaced_from_the_blocks_at_hand(tmp_path):
    lengths = log_normal(18_000, 8, 0.8, LENGTH)
    examples = numbered(lengths)
    for index in range(700, len(examples), 500):
        examples[index] = {"input_ids": None}
    folder = write_examples(tmp_path / "data", "parquet", examples, [])
    with open_web(folder) as web:
        source = open_examples(f"{web.endpoint}/000.parquet", "parquet", shuffle_bytes=100_000)
        with pytest.raises(feedline.SampleError, match="row 700 of"):
            feedline.Pack(source, LENGTH)
        pack = feedline.Pack(source, LENGTH, lengths=lengths)
        web.requests.clear()
        (batches,), _ = run_ranks(pack, 1, 16, on_error="replace")
        assert sum(len(it["input_ids"]) for it in batches) == len(pack)
        assert web.body_bytes(".parquet") < 1.1 * stored_bytes(folder)
