import json

import pytest

import feedline
from pictures import as_bytes, indices, numbered
from processes import run_trainer


def make(photos, batch_size=8, count=50, **options):
    options = {"shuffle": True, "seed": 5, "num_workers": 1, **options}
    return feedline.Loader(numbered(photos, count=count), batch_size, **options)


def samples(batches):
    return [(n, hash(i.tobytes())) for batch in batches for i, n in zip(*batch, strict=True)]


@pytest.mark.parametrize(
    ("uneven", "counts"), [("pad", [17, 17, 17]), ("drop", [16, 16, 16]), ("exact", [17, 17, 16])]
)
def test_ranks_take_the_epochs_positions_in_turn(photos, uneven, counts):
    alone = indices(make(photos))
    for rank, count in enumerate(counts):
        loader = make(photos, shard=(rank, 3), uneven=uneven)
        batches = list(loader)
        assert len(loader) == len(batches)
        assert indices(batches) == (alone * 2)[rank::3][:count]


def test_a_run_resumes_after_every_batch(photos):
    loader = make(photos)
    states, batches = [], []
    for _ in range(2):
        for batch in loader:
            batches += as_bytes([batch])
            states.append(json.dumps(loader.state_dict()))
    batches += as_bytes(loader)

    for done, state in enumerate(states, 1):
        resumed = make(photos)
        resumed.load_state_dict(json.loads(state))
        rest = as_bytes(resumed)
        assert len(rest) == 7 - done % 7
        assert rest == batches[done : done + len(rest)]


def test_a_run_resumes_on_another_world_and_batch_size_with_the_same_pixels(photos):
    before = [make(photos, 4, shard=(rank, 2), uneven="exact") for rank in range(2)]
    seen = []
    for loader in before:
        batches = iter(loader)
        seen += samples([next(batches), next(batches)])
    assert before[0].state_dict() == before[1].state_dict()

    for rank in range(3):
        after = make(photos, 5, shard=(rank, 3), uneven="exact")
        after.load_state_dict(before[0].state_dict())
        seen += samples(after)
    assert sorted(seen) == sorted(samples(make(photos)))


def test_version_1_state_means_the_same_place_for_good(photos):
    state = {"version": 1, "epoch": 3, "offset": 44, "size": 50, "shuffle": True, "seed": 5}
    loader = make(photos)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert indices(loader) == [21, 49, 36, 2, 28, 43]


def test_set_epoch_keeps_a_loaded_place_only_in_its_own_epoch(photos):
    loader = make(photos)
    state = {**loader.state_dict(), "epoch": 2, "offset": 40, "added_by_a_library": object()}
    for epoch, left in ((2, 10), (3, 50)):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert len(indices(loader)) == left


def test_a_remainder_too_small_for_this_rank_is_an_empty_pass(photos):
    loader = make(photos, shard=(0, 4), uneven="drop")
    loader.load_state_dict({**loader.state_dict(), "offset": 48})
    assert list(loader) == []
    assert loader.state_dict()["epoch"] == 1
    assert len(indices(loader)) == 12


def test_state_follows_the_newest_iterator(photos):
    loader = make(photos)
    older, newer = iter(loader), iter(loader)
    next(newer)
    list(older)
    assert (loader.state_dict()["epoch"], loader.state_dict()["offset"]) == (1, 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2 .* upgrade"),
        ({"size": 51}, "size 51, and this loader has 50"),
        ({"seed": 6}, "seed 6, and this loader has 5"),
        ({"shuffle": False}, "shuffle false"),
        ({"offset": 51}, "offset 51 is past"),
        ({"offset": -1}, '"offset" is missing or is not a whole number'),
        ({"epoch": "1"}, '"epoch"'),
    ],
)
def test_state_that_does_not_fit_is_refused_and_changes_nothing(photos, change, message):
    loader = make(photos)
    state = loader.state_dict()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**state, **change})
    assert loader.state_dict() == state


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ({}, (0, 1)),
        ({"RANK": "1", "WORLD_SIZE": "3"}, (1, 3)),
        (
            {
                "SLURM_PROCID": "2",
                "SLURM_STEP_NUM_TASKS": "4",
                "SLURM_STEP_TASKS_PER_NODE": "2(x2)",
            },
            (2, 4),
        ),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),  # A batch script, with no srun.
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        (
            {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "RANK": "3", "WORLD_SIZE": "4"},
            (3, 4),
        ),
    ],
)
def test_auto_shard_reads_the_launchers_variables(photos, monkeypatch, variables, shard):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert indices(make(photos, shard="auto")) == indices(make(photos, shard=shard))


def test_auto_shard_asks_torch_distributed_first(photos, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    script = """
    import torch.distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore
    torch.distributed.init_process_group("fake", rank=2, world_size=3, store=FakeStore())
    print(epoch(numbered(photos), 2, shard="auto")[0][1])
    """
    assert run_trainer(script, photos) == "[2, 5]"


def test_auto_shard_asks_jax_once_it_is_distributed(photos, monkeypatch):
    import jax

    assert len(make(photos, 1, shard="auto")) == 50
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(jax, "process_count", lambda: 5)
    assert indices(make(photos, shard="auto")) == indices(make(photos, shard=(1, 5)))
