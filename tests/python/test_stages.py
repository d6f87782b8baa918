"""Steps after collation, on the training thread and on the workers."""

import contextlib
import dataclasses
import itertools
import json
import os
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline
from feedline import on_device, on_workers
from feedline.torch import DataLoader
from pictures import AUGMENT, numbered
from processes import eventually, helpers
from toys import AMPLE_SECONDS, Calls, Stream, hold, is_first_time, lists, load, outcomes, own_share

pytestmark = [
    pytest.mark.shares_libraries,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital"),
]


def drawing():
    """Stages that show their draws. They are lambdas, so that executors need not import torch."""
    own = np.random.default_rng(0)
    return [
        on_device(lambda batch: batch[1] if isinstance(batch, tuple) else batch),
        on_workers(lambda batch: np.append(batch, [random.random(), own.random()])),
        on_device(lambda batch: np.append(batch, [np.random.rand(), torch.rand(()).item()])),
        on_workers(lambda batch: np.append(batch, np.random.rand())),
    ]


@pytest.fixture(params=["indices", "sampler", "stream", "native"])
def make(request, photos):
    source, options = {
        "indices": (range(24), {"shuffle": True}),
        "sampler": (range(24), {"sampler": range(23, -1, -1)}),
        "stream": (Stream(lambda: own_share(24)), {}),
        "native": (numbered(photos, AUGMENT), {"shuffle": True, "shard": (1, 4)}),
    }[request.param]
    return lambda **more: feedline.Loader(source, 3, **{"num_workers": 2, **options, **more})


@pytest.mark.parametrize("kinds", ["d", "w", "dw", "wd", "ddww", "wdw", "dwdwd"])
@pytest.mark.parametrize("workers", [0, 2])
def test_any_order_equals_the_steps_done_in_turn(kinds, workers):
    def step(number):
        return lambda clips: [np.append(3 * clip[clip[0] % 2 :], number) for clip in clips]

    clips = Calls(lambda index: np.arange(index, 2 * index + 1), 14)
    steps = [step(number) for number in range(len(kinds))]
    stages = [(on_device if k == "d" else on_workers)(s) for k, s in zip(kinds, steps, strict=True)]
    expected = load(clips, collate_fn=list)
    for each in steps:
        expected = list(map(each, expected))
    found = load(clips, collate_fn=list, stages=stages, num_workers=workers)
    assert list(map(lists, found)) == list(map(lists, expected))


def test_each_kind_runs_in_its_place_and_device_stages_record_no_gradients():
    weight = torch.ones((), requires_grad=True)
    stages = [
        on_workers(lambda batch: (batch, type(batch), os.environ["CUDA_VISIBLE_DEVICES"])),
        on_device(lambda batch: (batch[0] * weight, *batch[1:], threading.get_ident())),
    ]
    ((values, *seen),) = load(range(4), device="cpu", stages=stages)
    assert (values.tolist(), values.requires_grad) == ([0, 1, 2, 3], False)
    assert seen == [np.ndarray, "", threading.get_ident()]


def test_draws_follow_the_seed_and_leave_the_trainers_alone():
    def epochs(**options):
        loader = feedline.Loader(range(12), 2, stages=drawing(), **options)
        return np.array([lists(loader) for _ in range(2)])

    before = random.getstate(), torch.get_rng_state().tolist()
    found = epochs(num_workers=3)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert np.array_equal(found, epochs(num_workers=0))
    others = epochs(num_workers=1, seed=1), epochs(num_workers=0, shard=(1, 2))
    draws = np.concatenate([each[..., 2:].ravel() for each in (found, *others)])
    assert len(set(draws)) == len(draws)


def test_state_is_that_of_the_last_batch_delivered(make):
    loader, states, batches = make(stages=drawing()), [], []
    for batch in itertools.chain.from_iterable(itertools.repeat(loader, 2)):
        states.append(json.dumps(loader.state_dict()))
        batches.append(batch.tolist())
    resumed = make(stages=drawing())
    for taken in (1, 4, 7, 8, 9):
        resumed.load_state_dict(json.loads(states[taken - 1]))
        assert lists(resumed) == batches[taken : 8 if taken < 8 else 16]


def test_state_outlives_a_break_and_yields_to_set_epoch(make):
    with make(stages=drawing()) as staged, make() as plain:
        for loader in (staged, plain):
            list(itertools.islice(loader, 2))
        assert staged.state_dict() == plain.state_dict()
        for loader in (staged, plain):
            loader.set_epoch(5)
        assert staged.state_dict() == plain.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_takes_its_batchs_place(workers):
    def failing(at, kind):
        def step(batch):
            if batch[0] == at:
                raise kind(at)
            return batch

        return step

    stages = [on_device(failing(2, KeyError)), on_workers(failing(3, OSError))]
    stages += [
        on_device(failing(4, StopIteration)),
        on_device(lambda b: (n for n in b) if b[0] == 5 else b),
    ]
    stages += [on_workers(failing(6, SystemExit))]
    dataset = Calls(lambda index: index // (index != 1), 8)
    found = outcomes(feedline.Loader(dataset, stages=stages, num_workers=workers))
    kinds = ZeroDivisionError, KeyError, OSError, feedline.Error, feedline.SnapshotError
    assert list(map(type, found)) == [list, *kinds, feedline.Error, list]
    assert found[2].__notes__[-1] == "In the stage on_device(step)."
    assert found[3].__notes__[-1] == "In the stage on_workers(step)."
    assert str(found[4]) == "on_device(step) raised StopIteration(4)"


def test_a_batch_whose_device_stage_was_interrupted_is_not_lost_in_silence():
    def step(batch):
        if batch[0] == 1:
            raise KeyboardInterrupt
        return batch

    batches = iter(feedline.Loader(range(3), stages=[on_device(step), on_workers(np.negative)]))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    first, error, last = outcomes(batches)
    assert (first, str(error), last) == ([0], "it was interrupted", [-2])


def test_a_stage_that_always_crashes_or_hangs_costs_only_its_batch(tmp_path):
    def step(batch):
        if batch[0] == 1 or (batch[0] == 2 and is_first_time(tmp_path / "crashed")):
            signal.raise_signal(signal.SIGKILL)
        time.sleep(60 * (batch[0] == 3))
        return batch

    found = outcomes(
        feedline.Loader(range(5), stages=[on_workers(step)], sample_timeout=AMPLE_SECONDS)
    )
    assert found[::2] == [[0], [2], [4]]
    assert "SIGKILL" in str(found[1])
    assert "sample_timeout" in str(found[3])


@pytest.mark.parametrize("role", ["exec", "worker", "broker"])
def test_a_killed_helper_changes_nothing(role):
    dataset = Calls(lambda index: np.full(20_000, index), 40)
    found = []
    for batch in feedline.Loader(dataset, 2, num_workers=2, stages=drawing()):
        found.append(batch)
        if len(found) in (3, 11):
            for helper in eventually(lambda: helpers(role)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    helper.kill()
    assert np.array_equal(found, load(dataset, 2, stages=drawing()))


def test_a_pool_gives_the_same_through_a_workers_death(pool):
    doomed, _ = pool.add_worker(), pool.add_worker()
    dataset = Calls(lambda index: np.full(400_000, index), 24)
    found = []
    for batch in pool.loader(dataset, 2, stages=drawing()):
        found.append(batch)
        if len(found) == 3:
            doomed.end()
    assert np.array_equal(found, load(dataset, 2, stages=drawing()))


@pytest.mark.parametrize(("options", "lead"), [({}, 5), ({"prefetch_bytes": 20_000}, 2)])
def test_device_stages_run_a_fixed_number_of_batches_ahead(options, lead):
    early, late = [], []
    stages = [
        on_device(lambda batch: early.append(0) or batch),
        on_workers(lambda batch: time.sleep(random.random() / 50) or batch),
        on_device(lambda batch: late.append(0) or batch),
    ]
    rows = np.zeros((10, 1000))
    loader = feedline.Loader(rows, stages=stages, num_workers=2, **options)
    counts = [(len(early), len(late)) for _ in loader]
    assert counts == [(min(taken + lead, 10), taken + 1) for taken in range(10)]


def test_stages_of_different_batches_overlap(tmp_path):
    marker = tmp_path / "held"

    def release(batch):
        if batch[0] == 1:
            eventually(marker.exists)
            marker.unlink()
        return batch

    stages = [on_device(release), on_workers(lambda b: b if b[0] else hold(marker) or b)]
    assert lists(load(range(3), 1, stages=stages, num_workers=1)) == [[0], [1], [2]]


def test_a_worker_stage_may_keep_and_change_its_input_and_classes_come_back():
    @dataclasses.dataclass
    class Rows:
        values: object

    kept = []

    def step(rows):
        rows.values += 1
        kept.append(rows.values)
        return dataclasses.replace(rows, values=[int(each[0, -1]) for each in kept])

    dataset = Calls(lambda index: np.full(10**6, index), 6)
    stages = [on_device(lambda batch: Rows(batch)), on_workers(step)]
    assert load(dataset, 1, stages=stages, num_workers=1)[-1] == Rows([1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_step_may_change_the_host_arrays_that_a_device_stage_returned(workers):
    weights, arrived = [np.zeros(50_000), torch.zeros(50_000), np.zeros(1, object)], []
    stages = [on_device(lambda _: weights), on_workers(lambda seen: [int(w[-1]) for w in seen])]
    for batch in feedline.Loader(range(6), stages=stages, num_workers=workers):
        arrived.append(batch)
        for each in weights:
            each += 1
    assert arrived == [[max(step - 2 * workers, 0)] * 3 for step in range(6)]


def test_the_report_names_a_slow_stage():
    stages = [on_device(np.negative), on_workers(lambda batch: time.sleep(0.3) or batch)]
    with feedline.Loader(range(12), stages=stages, num_workers=1) as loader:
        list(loader)
        assert loader.stats()["feedline_client_samples_total"] == 12
        assert "The limit is on_workers(<lambda>)" in loader.report()
        assert "on_device(negative) has taken" in loader.report()


def test_a_wrong_stage_is_named():
    for stages in ([abs], on_device(abs), None):
        with pytest.raises(TypeError, match=r"stages must be a list of feedline.on_device\(fn\)"):
            feedline.Loader(range(1), stages=stages)
    with pytest.raises(TypeError, match="a stage needs a function of a batch, got 3"):
        on_workers(3)


def test_the_drop_in_has_them_and_a_stateful_rebuild_resumes_across_them():
    def rebuilt():
        torch.manual_seed(0)
        context = DataLoader([], stages=drawing()).multiprocessing_context
        return StatefulDataLoader(range(20), 2, num_workers=2, multiprocessing_context=context)

    torch.manual_seed(0)
    loader = DataLoader(range(20), 2, num_workers=2, stages=drawing(), persistent_workers=True)
    first, second = np.array(lists(loader)), np.array(lists(loader))
    assert first[:, :2].ravel().tolist() == second[:, :2].ravel().tolist() == list(range(20))
    assert not set(first[:, 2:].ravel()) & set(second[:, 2:].ravel())

    batches = iter(saver := rebuilt())
    assert [next(batches)[0] for _ in range(3)] == [0, 2, 4]
    state, resumed = saver.state_dict(), rebuilt()
    resumed.load_state_dict(state)
    assert lists(resumed) == lists(batches)
