"""Record sources keep their block reads and their decoding in a mixture and under buckets."""

import logging

import numpy as np
import pytest

import feedline
from feedline import Mix, decode, ops, sources
from mixtures import APART, assert_in_passes, flat, of_part, run
from records import IDS, stored_bytes, write_records
from shards import index_cache, write_lines  # noqa: F401
from store_web import open_web
from token_files import write_npy

COUNT, FILES = 1600, 8


def open_served(web, folder, kind, part):
    ending = {"parquet": "parquet", "lines": "jsonl"}.get(kind, "tar")
    source = {"parquet": sources.Parquet, "lines": sources.JsonLines}.get(kind, sources.Tar)
    return source(
        f"{web.endpoint}/{kind}/{{000..{FILES - 1:03}}}.{ending}",
        IDS if kind == "lines" else {**IDS, "jpg": decode.Bytes("jpg")},
        transform=lambda sample: {"id": sample["id"] + part * APART},
        shuffle_bytes=stored_bytes(folder / kind) // 16,
    )


def written(folder, *kinds):
    for kind in kinds:
        (folder / kind).mkdir()
        write_records(folder / kind, kind, [COUNT // FILES] * FILES)


@pytest.mark.parametrize("has_buckets", [False, True])
@pytest.mark.parametrize("kinds", [("parquet", "lines"), ("gzip", "tar")])
def test_four_ranks_fetch_each_part_about_once(tmp_path, caplog, kinds, has_buckets):
    written(tmp_path, *kinds)
    with open_web(tmp_path) as web, caplog.at_level(logging.WARNING, "feedline"):
        mix = Mix([open_served(web, tmp_path, it, n) for n, it in enumerate(kinds)], [1, 1])
        lengths = np.random.default_rng(0).integers(20, 40, (2, COUNT))
        options = {"lengths": lengths, "max_padded": 150} if has_buckets else {"batch_size": 8}
        web.requests.clear()
        steps, _ = run(mix, 4, num_workers=1, **options)
        fetched = web.body_bytes() / sum(stored_bytes(tmp_path / it) for it in kinds)
        assert len(web.requests) < len(mix) * 3 / 4
    for part in range(2):
        assert sorted(of_part(flat(steps), part)) == list(range(COUNT))
    assert 0.9 < fetched < 1.3  # Each rank also fetches a window of the next pass.
    assert not caplog.records


def test_buckets_of_one_source_keep_its_block_reads_after_a_change_of_ranks(tmp_path, caplog):
    written(tmp_path, "parquet")
    lengths = np.random.default_rng(0).lognormal(3, 0.6, COUNT)
    options = {"lengths": lengths, "max_padded": 200}
    with open_web(tmp_path) as web, caplog.at_level(logging.WARNING, "feedline"):
        source = open_served(web, tmp_path, "parquet", 0)
        before, states = run(source, 2, steps=20, **options)
        web.requests.clear()
        after, _ = run(source, 3, state=states[-1], **options)
        # Two of the new ranks share each old one's blocks, until the group ends.
        assert web.body_bytes() < 2 * stored_bytes(tmp_path / "parquet")
    assert sorted(flat(before + after)) == list(range(COUNT))
    batches = [batch for step in before + after for batch in step]
    assert sum(lengths) > 0.95 * sum(len(it) * max(lengths[it]) for it in batches)
    assert not caplog.records


def test_a_records_lists_stay_whole_beside_other_kinds_of_part(tmp_path):
    from torch.utils.data import Subset

    rows = [{"ids": [1, 2, 3]}, {"ids": [4, 5]}]
    write_lines(tmp_path / "a.jsonl", rows)
    lines = sources.JsonLines(tmp_path / "a.jsonl")
    for parts in ([rows, lines], [Subset(lines, [0, 1])] * 2):
        (batch,) = feedline.Loader(Mix(parts, [1, 1]), 4, num_workers=0)
        assert sorted(batch["ids"]) == [[1, 2, 3], [1, 2, 3], [4, 5], [4, 5]]


def test_a_rank_fetches_whole_blocks_of_a_part(tmp_path):
    written(tmp_path, "tar")
    with open_web(tmp_path) as web:
        mix = Mix([sources.Tar(f"{web.endpoint}/tar/{{000..007}}.tar", IDS)], [1])
        for options in ({"batch_size": 8}, {"lengths": [[1] * COUNT], "max_padded": 8}):
            web.requests.clear()
            assert len(flat(run(mix, 2, **options)[0])) == COUNT
            assert len(web.requests) < COUNT / 3


def stacked(samples):
    return {name: np.stack([it[name] for it in samples]) for name in samples[0]}


@pytest.mark.parametrize("other_mean", [0.5, 0.1])
def test_images_are_the_same_in_one_layout_on_a_pool_and_one_by_one(tmp_path, pool, other_mean):
    pool.add_worker()
    parts = []
    for kind, mean in (("tar", 0.5), ("parquet", other_mean)):
        (tmp_path / kind).mkdir()
        recipe = [ops.RandomResizedCrop(48), ops.Normalize(mean, 0.25)]
        source = sources.Tar if kind == "tar" else sources.Parquet
        fields = {"image": decode.Image("jpg", recipe), **IDS}
        parts.append(source(write_records(tmp_path / kind, kind, [20, 9]), fields))
    mix = Mix(parts, [2, 1])
    loaders = (
        feedline.Loader(mix, 8, shuffle=True, num_workers=0, collate_fn=stacked),
        feedline.Loader(mix, 8, shuffle=True, num_workers=2),
        pool.loader(mix, 8, shuffle=True),
    )
    alone, *others = ([(it["image"].tobytes(), it["id"].tolist()) for it in own] for own in loaders)
    assert others == [alone, alone]


def test_a_pool_serves_a_mixture_of_token_files_for_several_epochs(tmp_path, pool):
    pool.add_worker()
    paths = [write_npy(tmp_path / f"{n}.npy", np.arange(401) + n * APART, "int32") for n in (0, 1)]
    mix = Mix([sources.Tokens(it, 1) for it in paths], [3, 1])
    options = {"ids": lambda batch: batch["input_ids"][:, 0].tolist(), "epochs": 3}
    steps, _ = run(mix, 1, 4, num_workers=None, broker=pool.address, **options)
    assert steps == run(mix, 1, 4, **options)[0]
    assert_in_passes(of_part(flat(steps), 0), 400)
