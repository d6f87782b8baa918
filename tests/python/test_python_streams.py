"""Iterable datasets: lanes, their saved state and their recovery."""

import itertools
import json
import os
import random
import signal
import time

import numpy as np
import pytest

import feedline
from feedline._trainer.delivery import stream_lane
from processes import eventually, helpers
from toys import Stream, is_first_time, lists, load, noisy, note, outcomes, own_share

pytestmark = pytest.mark.shares_libraries


class Resumable:
    """Knows its place, and gives what `function` makes of the lane's numbers."""

    def __init__(self, size, function=noisy):
        self.size, self.function, self.done = size, function, 0

    def __iter__(self):
        for number in own_share(self.size)[self.done :]:
            self.done += 1
            yield self.function(number)
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class Buffered(Resumable):
    """Its state leaves out the rows that wait in its shuffle buffer, as Hugging Face's does."""

    def __iter__(self):
        buffer = []
        for sample in super().__iter__():
            buffer.append(sample)
            if len(buffer) == 3:
                yield buffer.pop(random.randrange(3))
        yield from buffer


def replayable(size, function=noisy):
    return Stream(lambda: (function(number) for number in own_share(size)))


def test_lanes_take_turns_until_each_has_ended():
    def samples():
        lane = feedline.worker_info().id
        return range(10 * lane, 10 * lane + (5, 0, 2)[lane])

    assert lists(load(Stream(samples), 2, num_workers=3)) == [[0, 1], [20, 21], [2, 3], [4]]
    assert lists(load(Stream(samples), 2, num_workers=3, drop_last=True))[-1] == [2, 3]


def test_there_is_one_lane_by_default_and_it_equals_the_training_threads():
    batches = lists(feedline.Loader(replayable(10), 4))
    assert [row[0] for batch in batches for row in batch] == list(range(10))
    assert batches == lists(load(replayable(10), num_workers=0))


def test_shard_only_sets_worker_info():
    def samples():
        info = feedline.worker_info()
        return [(info.id, info.num_workers, info.rank, info.world_size)]

    assert load(Stream(samples), None, shard=(2, 5)) == [(0, 2, 2, 5), (1, 2, 2, 5)]


def test_lanes_draw_one_shuffle_from_a_stored_generator_and_their_own_from_global_ones():
    stored = random.Random(4)
    stream = Stream(lambda: map(noisy, np.take(stored.sample(range(99), 99), own_share(99))))
    loader = feedline.Loader(stream, 5, num_workers=4)
    first, second = np.concatenate(list(loader)), np.concatenate(list(loader))
    assert sorted(first[:, 0]) == list(range(99))
    assert len(np.unique([first[:, 1:], second[:, 1:]])) == 4 * 99


def test_a_stream_that_never_ends_is_read_lazily_and_a_break_ends_its_lanes(tmp_path):
    log = tmp_path / "log"
    loader = feedline.Loader(Stream(lambda: (note(log, n) or n for n in itertools.count())))
    for _ in range(3):
        assert lists(itertools.islice(loader, 5)) == [[n] for n in range(5)]
    eventually(lambda: not helpers("exec"))
    assert len(log.read_text().split()) <= 3 * (5 + 4)


def test_two_iterators_of_a_stream_are_independent():
    loader = feedline.Loader(replayable(40, int), 2, num_workers=2)
    paused = iter(loader)
    first = next(paused)
    assert lists(loader) == lists([first, *paused])


@pytest.mark.parametrize(
    ("kind", "size", "lanes"),
    [
        (Resumable, 7, 2),
        (Resumable, 4, 1),
        (replayable, 7, 2),
        (replayable, 4, 1),
        (Buffered, 9, 1),
    ],
)
def test_a_stream_resumes_from_every_step(kind, size, lanes):
    def run(state):
        loader.load_state_dict(json.loads(state))
        for _ in range(loader.state_dict()["epoch"], 2):
            yield from ((batch.tolist(), json.dumps(loader.state_dict())) for batch in loader)

    loader = feedline.Loader(kind(size), 2, num_workers=lanes)
    batches, states = zip(*run(json.dumps(loader.state_dict())), strict=True)
    assert [json.loads(state)["epoch"] for state in states].count(0) == len(batches) // 2 - 1
    for step, state in enumerate(states):
        assert tuple(batch for batch, _ in run(state)) == batches[step + 1 :]


@pytest.mark.parametrize(
    ("options", "named"),
    [({"num_workers": 3}, "lanes"), ({"shard": (1, 2)}, "rank"), ({"shard": (0, 4)}, "world_size")],
)
def test_a_streams_state_belongs_to_its_rank_and_lane_count(options, named):
    own = {"num_workers": 2, "shard": (0, 2)}
    state = feedline.Loader(replayable(4), **own).state_dict()
    with pytest.raises(ValueError, match=f"saved with {named} "):
        feedline.Loader(replayable(4), **{**own, **options}).load_state_dict(state)


@pytest.mark.parametrize(
    ("kind", "is_young", "reads_of_first"),
    [(Resumable, False, 1), (Resumable, True, 2), (replayable, False, 2), (Buffered, False, 2)],
)
def test_a_killed_lane_goes_on_where_it_was(
    tmp_path, caplog, monkeypatch, kind, is_young, reads_of_first
):
    monkeypatch.setattr(stream_lane, "_YOUNG_SECONDS", 1000 * is_young)

    def sample(number):
        note(tmp_path / "log", number)
        if number == 31 and is_first_time(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return noisy(number)

    assert lists(load(kind(60, sample))) == lists(load(kind(60)))
    assert (tmp_path / "log").read_text().split().count("1") == reads_of_first
    assert "lane 1 of the stream has lost its executor" in caplog.text


def test_a_killed_lane_that_cannot_be_replayed_is_an_error_and_the_others_go_on(tmp_path):
    def sample(number):
        if number == 11 and is_first_time(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([number, random.SystemRandom().random()])

    found = outcomes(feedline.Loader(replayable(20, sample), None, num_workers=2))
    error = found.pop(11)
    assert type(error) is feedline.Error
    assert "lane 1 of the stream cannot go on after its 5 batches" in str(error)
    assert [row[0] for row in found] == [*range(11), 12, 14, 16, 18]


@pytest.mark.parametrize("role", ["worker", "broker", "job"])
@pytest.mark.parametrize("kind", [Resumable, replayable])
def test_lanes_survive_the_pools_processes(kind, role):
    batches = iter(feedline.Loader(kind(200), 2, num_workers=2))
    kept = list(itertools.islice(batches, 9))
    eventually(lambda: helpers(role))[0].kill()
    assert lists([*kept, *batches]) == lists(load(kind(200), 2))


def test_a_sample_that_always_kills_its_lane_is_reported():
    def sample(number):
        return os.kill(os.getpid(), signal.SIGKILL) if number == 5 else number

    *batches, error = outcomes(feedline.Loader(replayable(9, sample), 2))
    assert batches == [[0, 1], [2, 3]]
    assert "sample 5 of lane 0: its executor was killed by SIGKILL" in str(error)


def test_a_generators_exception_ends_its_lane_alone():
    found = outcomes(feedline.Loader(replayable(6, lambda n: 6 // (n - 2)), num_workers=2))
    error = found.pop(2)
    assert type(error) is ZeroDivisionError
    assert "lane 0 has ended" in error.__notes__[1]
    assert found == [[-3], [-6], [6], [2]]


def test_an_iterator_that_survives_its_exception_can_skip_the_sample():
    stream = Stream(lambda: map(lambda n: 6 // (n - 2), range(5)))  # noqa: C417
    assert lists(feedline.Loader(stream, 2, on_error="skip")) == [[-3, -6], [6, 3]]


def test_a_generator_object_is_refused_with_the_remedy():
    with pytest.raises(feedline.SnapshotError, match=r"dataset \(generator\) cannot be sent"):
        load(n for n in range(3))


@pytest.mark.parametrize(
    "samples",
    [
        lambda: range(3),
        itertools.count,
        lambda: random.sample(range(50), 50),
        lambda: ({"row": n, "crop": random.random()} for n in random.sample(range(50), 50)),
        lambda: random.Random(feedline.worker_info().id).sample(range(50), 50),
    ],
    ids=["short", "endless", "shuffled", "augmented", "seeded by lane"],
)
def test_lanes_that_give_the_same_rows_are_refused(samples):
    with pytest.raises(feedline.Error, match="2 lanes gives the same rows"):
        load(Stream(samples))


def test_lanes_that_split_or_only_draw_at_random_are_not_refused(tmp_path, caplog):
    def take_part(lane):
        feedline.worker_info().dataset.function = lambda: [
            (n, n % 16 // 2) for n in range(lane, 32, 2)
        ]

    assert len(load(Stream(lambda: (0 for _ in own_share(16))))) == 4
    assert len(load(Stream(None), worker_init_fn=take_part)) == 8
    assert not caplog.text
    assert len(load(Stream(lambda: (random.randrange(2) for _ in range(16))), None)) == 32
    claimed = Stream(lambda: (n for n in range(16) if is_first_time(tmp_path / str(n))))
    assert sorted(load(claimed, None)) == list(range(16))
    assert caplog.text.count("never asks for its lane") == 2


def shuffled():
    rows = list(range(8))
    np.random.shuffle(rows)
    yield from rows


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("samples", [lambda: range(8), lambda: own_share(8), shuffled])
def test_a_stream_that_every_rank_would_read_whole_is_refused(samples, workers):
    with pytest.raises(feedline.Error, match=r"shard=\(1, 2\), but its stream never asks"):
        load(Stream(samples), None, shard=(1, 2), num_workers=workers)


class Part:
    def __init__(self, number, of):
        self.number, self.of = number, of

    def __iter__(self):
        return iter(range(self.number, 8, self.of))


def test_a_stream_that_takes_its_ranks_part_or_draws_at_random_is_not_refused(monkeypatch, caplog):
    monkeypatch.setenv("SLURM_PROCID", "1")
    for stream in (
        Part(1, 2),
        Stream(lambda: range(feedline.worker_info().rank, 8, 2)),
        Stream(lambda: range(int(os.getenv("SLURM_PROCID")), 8, 2)),
    ):
        assert load(stream, None, shard=(1, 2), num_workers=1) == [1, 3, 5, 7]
    assert not caplog.text
    held = np.random.default_rng()
    for samples in (
        lambda: (held.normal() for _ in range(4)),
        lambda: (random.random() for _ in range(4)),
        lambda: (np.random.permutation(5) for _ in range(4)),
        lambda: np.random.default_rng().random(4),
        lambda: np.random.default_rng(feedline.worker_info().seed).random(4),
    ):
        assert len(load(Stream(samples), None, shard=(1, 2), num_workers=1)) == 4
    assert caplog.text.count("never asks for its rank") == 5


def test_a_resumed_stream_is_not_read_again_if_its_own_state_serves(tmp_path):
    loader = feedline.Loader(Resumable(40, lambda n: note(tmp_path / "log", n) or n), 4)
    head = lists(itertools.islice(loader, 5))
    loader.load_state_dict(loader.state_dict())
    assert sum(head + lists(loader), []) == list(range(40))  # noqa: RUF017
    assert (tmp_path / "log").read_text().split().count("0") == 1


def test_an_unseeded_stream_goes_on_from_its_own_state_with_a_warning(caplog):
    loader = feedline.Loader(Resumable(9, lambda n: [n, random.SystemRandom().random()]), None)
    head = list(itertools.islice(loader, 5))
    loader.load_state_dict(loader.state_dict())
    assert [row[0] for row in [*head, *loader]] == list(range(9))
    assert "goes on from its own state, unchecked" in caplog.text


def test_with_no_workers_a_stream_that_keeps_its_place_goes_on_after_a_ctrl_c(tmp_path):
    def sample(number):
        if number == 2 and is_first_time(tmp_path / "met"):
            raise KeyboardInterrupt
        return number

    batches = iter(feedline.Loader(Resumable(5, sample), None, num_workers=0))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert list(batches) == [2, 3, 4]


def test_a_state_saved_before_a_slow_end_resumes_with_the_next_epoch(tmp_path):
    def samples():
        yield from [feedline.worker_info().epoch] * 2
        while not (tmp_path / "may end").exists():
            time.sleep(0.01)

    loader = feedline.Loader(Stream(samples), None)
    batches = iter(loader)
    assert [next(batches), next(batches)] == [0, 0]
    state = loader.state_dict()
    (tmp_path / "may end").touch()
    loader.load_state_dict(state)
    assert [list(loader), list(loader)] == [[1, 1], [2, 2]]
    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert [list(loader), list(loader)] == [[], [1, 1]]


def test_quick_batches_share_tasks_unless_the_stream_shows_how_far_it_is_read(tmp_path):
    def rows_read(samples):
        with feedline.Loader(Stream(samples), None) as loader:
            batches = iter(loader)
            assert [row for row, _ in itertools.islice(batches, 2000)] == list(range(2000))
            time.sleep(0.2)
            paused = time.monotonic()
            return sum(clock < paused for _, clock in itertools.islice(batches, 300))

    def logged():
        with (tmp_path / "log").open("w") as log:
            for n in itertools.count():
                log.write(".")
                yield n, time.monotonic()

    assert rows_read(logged) <= 4 < rows_read(lambda: enumerate(iter(time.monotonic, 0)))


def test_with_no_workers_the_state_after_a_full_last_batch_is_the_next_epochs():
    loader = feedline.Loader(Stream(lambda: range(4)), 2, num_workers=0)
    assert [loader.state_dict()["epoch"] for _ in loader] == [0, 1]
