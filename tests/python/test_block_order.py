"""The order of records that lie in large files, and its saved state."""

import json
import random

import numpy as np
import pytest

import feedline
from feedline import decode, sources
from records import (
    IDS,
    KINDS,
    all_samples,
    open_records,
    run_ranks,
    samples_of,
    write_counts,
    write_records,
)
from shards import index_cache, write_lines, write_tar  # noqa: F401


def lines(folder, counts, compression=None, **options):
    numbers = iter(range(sum(counts)))
    for file, count in enumerate(counts):
        rows = [{"id": next(numbers), "file": file} for _ in range(count)]
        write_lines(folder / f"{file:03}.jsonl", rows, compression)
    return sources.JsonLines(folder, {**IDS, "file": decode.Int("file")}, **options)


def ids(batches):
    return [number for number, _ in samples_of(batches)]


@pytest.mark.parametrize("kind", KINDS)
def test_executors_give_every_record_once_and_as_the_trainer_would(tmp_path, kind):
    source = open_records(
        write_records(tmp_path, kind, [40, 1, 33, 50]), kind, shuffle_bytes=90_000
    )
    with feedline.Loader(source, 8, shuffle=True, seed=5, num_workers=2) as loader:
        first, second = samples_of(loader), samples_of(loader)
    assert sorted(number for number, _ in first) == list(range(124))
    assert sorted(number for number, _ in second) == list(range(124))
    assert [number for number, _ in first] != [number for number, _ in second]
    (batches,), state = run_ranks(source, 1, 8)
    assert (first, second) == (samples_of(batches), all_samples(run_ranks(source, 1, 8, state)[0]))


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_shuffle_each_rank_has_a_stretch_of_the_stored_order(tmp_path, kind):
    source = open_records(write_records(tmp_path, kind, [20, 9]), kind, shuffle_bytes=50_000)
    batches, _ = run_ranks(source, 3, 4, shuffle=False)
    assert list(map(ids, batches)) == [[*range(10)], [*range(10, 20)], [*range(20, 29)]]


def test_a_records_pixels_do_not_depend_on_the_ranks_the_window_or_the_format(tmp_path):
    def run(kind, ranks, worker_init_fn=None, **options):
        source = open_records(write_records(tmp_path / kind, kind, [30, 25]), kind, **options)
        return sorted(all_samples(run_ranks(source, ranks, 4, worker_init_fn=worker_init_fn)[0]))

    expected = run("tar", 1)
    assert len({pixels for _, pixels in expected}) == 55
    assert run("tar", 3, shuffle_bytes=40_000) == expected
    assert run("parquet", 2, worker_init_fn=int) == expected
    assert run("gzip", 4, transform=dict) == expected


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("seed", range(12))
def test_an_epoch_stopped_and_resumed_on_any_ranks_gives_each_record_once(
    tmp_path, seed, compression
):
    draw = random.Random(seed)
    counts = [draw.choice([0, 1, 5, 60]) for _ in range(draw.randint(0, 6))] + [draw.randint(1, 90)]
    source = lines(tmp_path, counts, compression, shuffle_bytes=draw.choice([1, 300, 2000, 2**29]))
    seen, state, shuffle = [], None, draw.random() < 0.8
    while state is None or state["epoch"] == 0:
        ranks, size, steps = draw.randint(1, 5), draw.randint(1, 9), draw.randint(0, 5)
        batches, state = run_ranks(source, ranks, size, state, steps, shuffle=shuffle)
        seen += [number for number, _ in all_samples(batches)]
    assert sorted(seen) == list(range(sum(counts)))


@pytest.mark.parametrize("uneven", ["pad", "drop", "exact"])
def test_a_run_resumed_at_any_step_goes_on_with_the_same_batches(tmp_path, uneven):
    source = lines(tmp_path, [30, 17], shuffle_bytes=200)
    whole, _ = run_ranks(source, 3, 3, uneven=uneven)
    for step in range(len(whole[0])):
        _, state = run_ranks(source, 3, 3, steps=step, uneven=uneven)
        rest, end = run_ranks(source, 3, 3, state, uneven=uneven)
        assert list(map(ids, rest)) == [ids(batches[step:]) for batches in whole]
        assert (end["epoch"], end["taken"]) == (1, [])


@pytest.mark.parametrize("records", [1, 3, 29, 32])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("uneven", ["pad", "drop"])
def test_every_rank_takes_as_many_steps_from_one_file(tmp_path, records, drop_last, uneven):
    source = lines(tmp_path, [records], "gzip", shuffle_bytes=100)
    batches, _ = run_ranks(source, 4, 3, uneven=uneven, drop_last=drop_last)
    each = -(-records // 4) if uneven == "pad" else records // 4
    each -= each % 3 * drop_last
    assert [len(ids(own)) for own in batches] == [each] * 4
    assert len(set(all_samples(batches))) >= min(4 * each, records) - 3 * drop_last
    with feedline.Loader(source, 3, shard=(3, 4), uneven=uneven, drop_last=drop_last) as loader:
        assert len(loader) == len(batches[3])


@pytest.mark.parametrize(("compression", "blocks"), [(None, 64), ("gzip", 32)])
def test_data_stored_class_by_class_mixes_as_well_as_its_blocks_allow(
    tmp_path, compression, blocks
):
    source = lines(tmp_path, [128] * 100, compression, shuffle_bytes=32_000)
    (batches,), _ = run_ranks(source, 1, 64, drop_last=True)
    classes = [len(set(batch["file"].tolist())) for batch in batches]
    draw = np.random.default_rng(0)
    windows = (draw.permutation(600 if blocks == 64 else 100)[:blocks] % 100 for _ in range(500))
    ideal = np.mean([len(set(draw.choice(window, 64))) for window in windows])
    assert np.mean(classes) > 0.95 * ideal
    assert min(classes) > 0.6 * ideal


def test_the_order_and_the_state_of_version_1_never_change(tmp_path):
    saved = {}
    for compression in (None, "gzip"):
        source = lines(tmp_path / str(compression), [300, 40, 160], compression, shuffle_bytes=4000)
        _, state = run_ranks(source, 4, 5, steps=3)
        _, state = run_ranks(source, 3, 2, state, steps=20)
        saved[compression] = state, list(map(ids, run_ranks(source, 2, 4, state, steps=1)[0]))
    common = {"version": 1, "order": "blocks", "epoch": 0, "size": 500, "shuffle": True, "seed": 5}
    common |= {"shuffle_bytes": 4000, "counted": False, "taken": [[4, 15], [3, 40]]}
    assert saved == {
        None: (
            {**common, "files": "c17280c3b5cb9a06"},
            [[190, 381, 339, 361], [265, 170, 413, 126]],
        ),
        "gzip": (
            {**common, "files": "4cfc476583b9c4bc"},
            [[43, 70, 81, 102], [266, 359, 355, 363]],
        ),
    }


def test_a_state_of_other_files_or_settings_is_refused_with_the_reason(tmp_path):
    source = lines(tmp_path / "a", [30, 30], shuffle_bytes=500)
    _, state = run_ranks(source, 2, 4, steps=2)
    others = {
        "shuffle_bytes 500": lines(tmp_path / "a", [30, 30]),
        "size 60": lines(tmp_path / "b", [30, 31], shuffle_bytes=500),
        "files of other counts": lines(tmp_path / "c", [20, 40], shuffle_bytes=500),
    }
    for reason, other in others.items():
        with pytest.raises(ValueError, match=reason):
            run_ranks(other, 2, 4, state)
    for taken in ([[0, 1]], [[2, 31]], [[2, -1]], [[2**40, 1]], [[1, 60], [1, 1]], [3], None):
        with pytest.raises(ValueError, match='"taken" is'):
            run_ranks(source, 2, 4, {**state, "taken": taken})
    with pytest.raises(ValueError, match="order 'indices'"):
        run_ranks(source, 1, 4, feedline.Loader(range(60), shuffle=True, seed=5).state_dict())
    with pytest.raises(ValueError, match="order 'blocks'"):
        feedline.Loader(range(60), shuffle=True, seed=5).load_state_dict(state)


def test_between_epochs_the_window_may_change(tmp_path):
    _, state = run_ranks(lines(tmp_path, [30], shuffle_bytes=100), 1, 8)
    batches, state = run_ranks(lines(tmp_path, [30]), 1, 8, state)
    assert (sorted(ids(batches[0])), state["epoch"]) == (list(range(30)), 2)


@pytest.mark.parametrize("has_counts_first", [False, True])
def test_a_state_outlasts_the_coming_or_going_of_counts(tmp_path, monkeypatch, has_counts_first):
    folder = write_records(tmp_path / "data", "gzip", [30, 30, 30])
    seen, state = [], None
    for has_counts, steps in ((has_counts_first, 3), (not has_counts_first, None)):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache-{has_counts}"))
        (folder / "_info.json").unlink(missing_ok=True)
        if has_counts:
            write_counts(folder, [30, 30, 30])
        source = sources.Tar(folder, IDS, shuffle_bytes=60_000)
        batches, state = run_ranks(source, 2, 4, state, steps)
        seen += all_samples(batches)
        assert state["counted"] == has_counts_first or steps is None
    assert sorted(number for number, _ in seen) == list(range(90))


def test_hosts_agree_on_the_order_though_only_one_has_cached_an_index(tmp_path, monkeypatch):
    folder = write_records(tmp_path / "data", "gzip", [30, 30, 30])
    sources.Tar(folder)
    write_counts(folder, [30, 30, 30])
    indexed = run_ranks(sources.Tar(folder, IDS, shuffle_bytes=60_000), 2, 4)[0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    counted = run_ranks(sources.Tar(folder, IDS, shuffle_bytes=60_000), 2, 4)[0]
    assert all_samples(indexed) == all_samples(counted)


def test_a_state_stays_small_on_a_thousand_ranks(tmp_path):
    write_tar(tmp_path / "a.tar", [{"id": it} for it in range(5000)])
    source, state = sources.Tar(tmp_path, IDS), None
    for ranks in (1024, 1000, 1000):
        with feedline.Loader(source, 1, shuffle=True, shard=(999, ranks), num_workers=0) as loader:
            if state:
                loader.load_state_dict(state)
            next(iter(loader))
            state = loader.state_dict()
    assert state["taken"] == [[1024, 1], [1000, 2]]
    assert len(json.dumps(state)) < 250
