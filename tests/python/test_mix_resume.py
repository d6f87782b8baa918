"""Mixtures, packed rows and buckets resume at every step, on any ranks and with other weights."""

import copy
import functools
import json
import random
import tracemalloc

import numpy as np
import pytest

import feedline
from feedline import Mix, Pack, decode, sources
from mixtures import APART, Numbered, assert_in_passes, flat, numbered, of_part, run
from shards import index_cache, write_lines, write_parquet, write_tar  # noqa: F401
from token_files import write_megatron, write_npy, write_raw, write_sparse

LENGTH = 4


def first_tokens(batch):
    return batch["input_ids"][:, 0].tolist()


def token_files(folder, *sizes):
    """Each window's tokens are its id."""
    parts = []
    for part, size in enumerate(sizes):
        tokens = np.repeat(np.arange(size + 1) + part * APART, LENGTH)[: size * LENGTH + 1]
        path = [
            lambda name, it: write_megatron(name, np.array_split(it, 5), "int32"),
            lambda name, it: write_npy(f"{name}.npy", it, "int32"),
            lambda name, it: write_raw(f"{name}.bin", it, "int32"),
        ][part % 3](folder / str(part), tokens)
        parts.append(sources.Tokens(path, LENGTH, dtype="int32"))
    return parts


def joined(steps):
    return [flat([step]) for step in steps]


def test_token_files_give_the_same_global_batches_on_four_ranks_and_then_three(tmp_path):
    mix = Mix(token_files(tmp_path, 40, 500, 90), [0.5, 0.3, 0.2], size=250)
    options = {"ids": first_tokens, "drop_last": True, "epochs": 3}
    whole, states = run(mix, 4, 3, **options)
    resumed, _ = run(mix, 3, 4, states[7], num_workers=1, **options)
    assert len(whole) == 60
    assert joined(resumed) == joined(whole[7:])
    alone, _ = run(mix, 1, 12, states[7], **options)
    assert list(map(sorted, joined(alone))) == list(map(sorted, joined(whole[7:])))
    assert len(json.dumps(states[7])) < 300


def test_with_other_weights_and_a_new_part_it_follows_them_and_repeats_nothing(tmp_path):
    parts = token_files(tmp_path, 400, 500, 30, 300)
    first = Mix([Mix(parts[:2], [1, 1]), parts[2]], [9, 1], size=200)
    before, states = run(first, 4, 3, steps=25, epochs=2, ids=first_tokens)
    second = Mix([Mix(parts[:2], [0, 1]), *parts[2:]], [2, 3, 5], size=500)
    after, _ = run(second, 3, 4, states[-1], steps=50, epochs=2, ids=first_tokens)
    counts = [len(of_part(flat(after), part)) for part in range(4)]
    assert np.abs(counts - np.array([0, 0.2, 0.3, 0.5]) * sum(counts)).max() <= 2
    for part, dataset in enumerate(parts):
        assert_in_passes(of_part(flat(before + after), part), len(dataset))


class Examples(Numbered):
    def __getitem__(self, index):
        return {"input_ids": [self.part * APART + index] * (1 + index % 5)}


def record_source(folder, kind, part, size):
    folder.mkdir()
    for number, own in enumerate(np.array_split(np.arange(size) + part * APART, 3)):
        rows = [{"id": it, "text": f"{it:0700}"} for it in own.tolist()]
        if kind == "parquet":
            write_parquet(folder / f"{number}.parquet", rows, 4)
        elif kind == "lines":
            write_lines(folder / f"{number}.jsonl", rows)
        else:
            rows = [{"id": it["id"], "jpg": random.Random(it["id"]).randbytes(700)} for it in rows]
            write_tar(folder / f"{number}.tar", rows, "gzip" if kind == "gzip" else None)
    source = {"parquet": sources.Parquet, "lines": sources.JsonLines}.get(kind, sources.Tar)
    return source(folder, {"id": decode.Int("id")}, shuffle_bytes=8000)


def ids_in(samples):
    """A packed row goes by its first example."""
    return [int(it["id"] if "id" in it else it["input_ids"][0]) for it in samples]


class Case:
    """A random mixture, whose weights and loader can be drawn again."""

    def __init__(self, seed, folder):
        self.draws = draws = random.Random(seed)
        kinds = [
            ["python", "tokens", "pack"],
            ["python", "parquet", "gzip"],
            ["tar", "lines", "pack"],
            ["parquet"],
            ["python"],
        ][seed % 5]
        self.has_buckets = seed % 5 > 2 or seed % 2 == 1
        self.parts = []
        for part, kind in enumerate(kinds):
            size = draws.choice([5, 11, 40] if len(kinds) > 1 else [33, 45])
            if kind == "tokens":
                self.parts.append(token_files(folder, 1, size)[part])
            elif kind == "pack":
                self.parts.append(Pack(Examples(part, size), 8))
            elif kind == "python":
                self.parts.append(Numbered(part, size))
            else:
                self.parts.append(record_source(folder / kind, kind, part, size))
        self.ids = [ids_in(it[n] for n in range(len(it))) for it in self.parts]
        self.lengths = [[draws.randint(3, 12) for _ in it] for it in self.ids]
        self.size = draws.randint(30, 50)

    def loader(self):
        """The arguments of run()."""
        draws, dataset, lengths = self.draws, self.parts[0], self.lengths[0]
        if len(self.parts) > 1:
            inner = Mix(self.parts[1:], [draws.uniform(0.2, 1), draws.choice([0, 1, 1, 3])])
            dataset = Mix([dataset, inner], [1, draws.uniform(0.5, 4)], size=self.size)
            lengths = [lengths, self.lengths[1:]]
        options = {"dataset": dataset, "ranks": draws.randint(1, 4), "collate_fn": ids_in}
        if self.has_buckets:
            options |= {"lengths": lengths, "max_padded": draws.randint(24, 40), "uneven": "exact"}
        else:
            options |= {"batch_size": draws.randint(2, 4), "drop_last": draws.random() < 0.5}
        return {**options, "ids": list}

    def assert_in_passes(self, steps):
        for part, ids in enumerate(self.ids):
            own = [ids.index(it) for it in flat(steps) if it // APART == part]
            assert_in_passes(own, len(ids))


@pytest.fixture
def small_groups(monkeypatch):
    """So that a short epoch has several."""
    for name in ("_BATCHES_PER_TRACK", "_BATCHES_PER_MIXED_GROUP", "_LEAST_STEPS"):
        monkeypatch.setattr(f"feedline._trainer.orders.buckets.{name}", 3)


@pytest.mark.usefixtures("small_groups")
@pytest.mark.parametrize("seed", range(10))
def test_it_resumes_at_every_step(tmp_path, seed):
    case = Case(seed, tmp_path)
    first = case.loader()
    steps, states = run(**first, epochs=2)
    assert len(states) == len(steps) + 1
    case.assert_in_passes(steps)
    for step, state in enumerate(states[:-1]):
        epochs = 2 - state["epoch"]
        again = run(**first, state=state, epochs=epochs, steps=4)
        assert again == (steps[step:][:4], states[step:][:5])
        # On other ranks with other weights and batches, and then once more.
        second, later = run(**case.loader(), state=state, steps=2)
        third, _ = run(**case.loader(), state=later[-1], epochs=1)
        case.assert_in_passes(steps[:step] + second + third)


def test_the_order_never_changes(tmp_path):
    """Saved states mean places in these."""

    def start_of(mix):
        return " ".join(f"{it // APART}:{it % APART}" for it in flat(run(mix, 2, 3, steps=2)[0]))

    mix = Mix([Numbered(0, 7), Mix(numbered(0, 9, 20), [0, 1, 2])], [0.3, 0.7])
    assert start_of(mix) == "0:4 1:5 2:3 2:12 0:2 2:9 0:0 1:7 2:16 0:1 2:15 1:3"
    blocks = Mix([Numbered(0, 7), record_source(tmp_path / "a", "lines", 1, 40)], [1, 3])
    assert start_of(blocks) == "1:30 1:0 0:4 1:10 1:14 0:2 1:17 1:26 1:38 1:13 1:21 1:12"
    lengths = [it * 37 % 101 for it in range(60)]
    steps, _ = run(Numbered(0, 60), 2, lengths=lengths, max_padded=300, steps=2)
    assert steps == [[[30, 19, 49], [45, 4, 34]], [[54, 13, 43], [33, 22, 52]]]


def test_a_stored_state_goes_on_from_its_place():
    state = {
        "version": 1,
        "order": "mix",
        "epoch": 2,
        "offset": 3,
        "shuffle": False,
        "seed": 3,
        "parts": [{"weight": 1, "size": 7, "samples": 12}, {"weight": 1, "size": 9, "samples": 4}],
        "another library's": object(),
    }
    steps, states = run(Mix(numbered(7, 9), [1, 1], size=9), 1, 6, state, shuffle=False)
    assert (of_part(flat(steps), 0), of_part(flat(steps), 1)) == ([5, 6, 0], [4, 5, 6])
    assert (states[-1]["epoch"], [it["samples"] for it in states[-1]["parts"]]) == (3, [15, 7])


@pytest.mark.usefixtures("small_groups")
@pytest.mark.parametrize("options", [{}, {"lengths": [[1] * 400] * 2, "max_padded": 4}])
@pytest.mark.parametrize("size", [20, 100])
def test_a_second_stage_that_counts_its_epochs_from_zero_repeats_nothing(options, size):
    parts = numbered(400, 400)
    before, states = run(Mix(parts, [1, 1], size=48), 1, 4, steps=31, epochs=3, **options)
    mix = Mix(parts, [1, 3], size=size)
    with feedline.Loader(mix, 4, shuffle=True, seed=3, num_workers=0, **options) as loader:
        loader.load_state_dict(states[-1])
        for epoch in range(3):
            loader.set_epoch(epoch)
            before += (own := [[it["id"].tolist()] for it in loader])
            assert own
        assert loader.state_dict()["epoch"] == 3
        taken = sum(it["samples"] for it in loader.state_dict()["parts"])
    assert len(set(flat(before))) == len(flat(before)) == taken


def test_a_loaded_state_outlasts_a_change_of_ranks_and_closing(monkeypatch):
    parts = numbered(300, 300)
    before, states = run(Mix(parts, [1, 0], size=40), 1, 4, steps=5)
    mix = Mix(parts, [1, 1], size=40)
    with feedline.Loader(mix, 4, shuffle=True, seed=3, shard="auto", num_workers=0) as loader:
        loader.load_state_dict(states[-1])
        after = [[it["id"].tolist()] for it in loader]
        monkeypatch.setenv("RANK", "0")
        monkeypatch.setenv("WORLD_SIZE", "2")
        after += [[it["id"].tolist()] for it in loader]
    assert len(set(flat(before + after))) == 60
    assert [it["samples"] for it in loader.state_dict()["parts"]] == [50, 30]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": Mix(numbered(7, 8), [1, 1])}, "part 1 had 9 samples, and now that has 8"),
        ({"dataset": Mix(numbered(7), [1])}, "give one that is done with a weight of 0"),
        ({"dataset": Mix([Numbered(0, 7), Mix(numbered(9), [1])], [1, 1])}, "part 1 was not a Mix"),
        ({"dataset": Numbered(0, 16)}, "saved with order 'mix'"),
        ({"seed": 4}, "saved with seed 3"),
        ({"shuffle": False}, "saved with shuffle True"),
    ],
)
def test_a_state_of_other_data_is_refused(change, message):
    options = {"dataset": Mix(numbered(7, 9), [1, 1]), "ranks": 1}
    _, states = run(**options, steps=3)
    with pytest.raises(ValueError, match=message):
        run(**options | change, state=states[-1])


def test_other_lengths_or_files_are_refused_in_mid_epoch(tmp_path):
    source = record_source(tmp_path / "a", "lines", 0, 40)
    options = {"lengths": [5] * 40, "max_padded": 15}
    _, states = run(source, 1, steps=1, **options)
    with pytest.raises(ValueError, match="with other lengths"):
        run(source, 1, state=states[-1], lengths=[4] * 40, max_padded=15)
    _, states = run(Mix([source], [1]), 1, steps=1)
    with pytest.raises(ValueError, match="files of other counts or sizes"):
        run(Mix([record_source(tmp_path / "b", "parquet", 0, 40)], [1]), 1, state=states[-1])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_pack_of_as_many_other_rows_is_refused_in_mid_pass(is_mixed):
    examples = [{"input_ids": [7] * length} for length in (1, 2, 3, 4, 5, 6, 7)]
    packs = [Pack(it, 8) for it in (examples, examples[::-1])]
    first, second = (Mix([it], [1]) if is_mixed else it for it in packs)
    _, states = run(first, 1, ids=first_tokens)
    assert len(run(second, 1, state=states[-1], ids=first_tokens)[0]) == len(first)
    with pytest.raises(ValueError, match="packed into other rows"):
        run(second, 1, state=states[1], ids=first_tokens)


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


@pytest.mark.usefixtures("small_groups")
@pytest.mark.parametrize("seed", [1, 6])
def test_a_damaged_state_is_refused_or_runs(tmp_path, seed):
    options = {**Case(seed, tmp_path).loader(), "ranks": 1}
    state = run(**options, steps=5)[1][-1]
    junk = None, -1, 0, 3, 2**40, 2**64, 10**400, 1.5, float("nan"), "x", [], [[]], {}, [{}], True
    refused = 0
    for number in range(len(list(places_in(state)))):
        for value in junk:
            damaged = copy.deepcopy(state)
            holder, key = list(places_in(damaged))[number]
            holder[key] = value
            try:
                run(**options, state=damaged, steps=2)
            except ValueError as error:
                assert "loader state" in str(error) or "past the limit" in str(error)  # noqa: PT017
                refused += 1
    assert refused > 200


def test_memory_does_not_grow_with_the_tokens_on_any_rank_or_at_any_resume(tmp_path):
    @functools.cache
    def peak(tokens, done):
        paths = [write_sparse(tmp_path / f"{tokens}-{it}.bin", tokens // 10) for it in range(10)]
        tracemalloc.start()
        mix = Mix([sources.Tokens(it, 2048, dtype="uint16") for it in paths], range(1, 11))
        with feedline.Loader(mix, 8, shuffle=True, shard=(777, 1024), num_workers=0) as loader:
            state = loader.state_dict()
            for part in state["parts"]:
                part["samples"] = int(done * len(mix) * part["weight"] / 55)
            loader.load_state_dict({**state, "offset": int(done * len(mix))})
            assert next(iter(loader))["input_ids"].shape == (8, 2048)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10**9, 0)  # It imports.
    assert max(peak(10**12, 0), peak(10**12, 0.9)) < 1.2 * peak(10**10, 0)
