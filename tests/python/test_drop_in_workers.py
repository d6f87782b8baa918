"""By default the drop-in's workers are torch's in all that a script can see, even after a kill."""

import contextlib
import datetime
import itertools
import logging
import multiprocessing
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import dataloader

from feedline._batch import call_watch, keyed_lane, worker_draws
from feedline._trainer.delivery import lane_history
from feedline._trainer.drop_in import repeats
from feedline.torch import DataLoader
from pictures import picture
from processes import eventually
from scripts import PLAIN, ROUTED, output_of, run, write
from toys import Calls, lists, note, outcomes

pytestmark = [
    pytest.mark.shares_libraries,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital"),
]


def own_generator(_):
    info = data.get_worker_info()
    info.dataset.rng = np.random.default_rng(info.seed)


def history(dataset, kills=(), **options):
    """Three epochs of persistent workers, one of which is killed after each step of `kills`."""
    torch.manual_seed(5)
    loader = DataLoader(dataset, 2, True, num_workers=2, persistent_workers=True, **options)
    found = []
    for _ in range(3):
        for batch in (batches := iter(loader)):
            found.append(batch.tolist())
            if len(found) in kills:
                os.kill(batches._workers[1].pid, signal.SIGKILL)
    return found


def test_two_epochs_of_real_recipes_are_plain_pythons_bit_for_bit(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks/same_batches.py"
    (tmp_path / "one").mkdir()
    for number in range(10):
        picture(60 + number, 50, number).save(tmp_path / f"one/{number}.jpg")
    ran = run(*PLAIN, script, tmp_path, "--batch-size=2")
    assert (ran.status, ran.output.count("10 batches equal")) == (0, 20), ran.output + ran.errors
    assert "repeat" not in ran.errors


@pytest.mark.parametrize("keeps", ["generators", "more"])
@pytest.mark.parametrize("run_is", ["short", "long"])
def test_a_killed_worker_changes_nothing(tmp_path, monkeypatch, caplog, keeps, run_is):
    def sample(index):
        from feedline._batch import keyed_lane

        keyed_lane._DIGEST_SECONDS = keyed_lane._WORK_PER_SAVE = 0
        note(log, index)
        dataset = data.get_worker_info().dataset
        dataset.calls += keeps == "more"
        return np.array([dataset.calls, dataset.rng.random(), random.random(), torch.rand(())])

    monkeypatch.setattr(lane_history, "_QUICK_SECONDS", 0 if run_is == "long" else 100)
    log, dataset = tmp_path / "log", Calls(sample, 40, calls=0)
    expected = history(dataset, worker_init_fn=own_generator)
    log.unlink()
    assert history(dataset, (30, 45), worker_init_fn=own_generator) == expected
    made_again = len(log.read_text().split()) - 120
    assert (made_again <= 8) == (keeps == "generators" and run_is == "long")
    assert not caplog.text


def test_a_killed_worker_does_not_empty_a_queue_that_it_reads(caplog):
    def take(_):
        with tickets.get_lock():
            tickets.value += 1
            return tickets.value

    tickets = multiprocessing.get_context("spawn").Value("i")
    batches = iter(DataLoader(Calls(take, 40), None, num_workers=1, prefetch_factor=1))
    assert [next(batches) for _ in range(30)] == list(range(1, 31))
    batches._next_data(), batches._lane_batches.peek()  # It is now idle, and holds no lock.
    os.kill(batches._workers[0].pid, signal.SIGKILL)
    assert list(batches) == [32, *range(34, 42)]
    assert "its earlier batches cannot be made again" in caplog.text


def test_workers_that_repeat_each_others_draws_are_named_once(caplog, monkeypatch):
    def uneven(index):
        return data.get_worker_info().dataset.rng.random(index + 1)[0]

    def by_index(index):
        (rng := data.get_worker_info().dataset.rng).seed(index)
        return rng.rand()

    def split(index):
        dataset = data.get_worker_info().dataset
        dataset.rows = vars(dataset).get("rows") or dataset.rng.permutation(12).tolist()
        return dataset.rows[index]

    def told(sample, rng=None, **options):
        monkeypatch.setattr(repeats, "_told", set())
        caplog.clear()
        dataset = Calls(sample, 12, rng=rng or np.random.default_rng(0), unused=random.Random(0))
        loader = DataLoader(dataset, num_workers=2, **options)
        assert len([*loader, *loader]) == 24
        return caplog.messages

    (warning,) = told(uneven)
    assert "has dataset.rng in the same state" in warning
    assert 'seeding="batch"' in warning
    (warning,) = told(lambda _: torch.rand(()), worker_init_fn=lambda _: torch.manual_seed(0))
    assert "has torch's default generator in" in warning
    assert not told(uneven, worker_init_fn=own_generator)
    assert not told(by_index, np.random.RandomState(0))
    assert not told(split)


def test_the_sampler_is_read_and_raises_at_torchs_moments():
    class Keys:
        taken = 0

        def __iter__(self):
            dataset.starts += 1
            return self

        def __next__(self):
            self.taken += 1
            return 1 // (self.taken != 7) * self.taken

    dataset, keys = Calls(lambda key: [key, dataset.starts], starts=0), Keys()
    batches = iter(DataLoader(dataset, None, sampler=keys, num_workers=2))
    assert keys.taken == 4
    assert [next(batches), next(batches), keys.taken] == [[1, 1], [2, 1], 6]
    assert (batches._rcvd_idx, batches._send_idx) == (2, 6)
    eventually(lambda: batches._data_queue.qsize() == 4)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [next(batches)[0] for _ in range(4)] == [4, 5, 6, 8]


@pytest.mark.parametrize(
    "surprise", ["a break", "another batch size", "that with drop_last", "a file", "a long run"]
)
def test_lanes_pass_slow_batches_only_as_far_as_no_script_can_tell(tmp_path, surprise):
    def sample(index):
        keyed_lane._DIGEST_SECONDS = 0 if surprise == "a long run" else 100
        time.sleep(0.05 * (index % 20 == 0))
        dataset = data.get_worker_info().dataset
        dataset.calls += 1
        level = len(file.read_text()) if surprise == "a file" else 0
        return np.array([index, dataset.calls, random.random(), level])

    def three_epochs(**options):
        file.write_text("")
        torch.manual_seed(0)
        dataset = Calls(sample, 200, calls=0)
        options["drop_last"] = surprise == "that with drop_last"
        loader = DataLoader(dataset, 2, num_workers=2, persistent_workers=True, **options)
        found = lists(loader)
        for step, batch in enumerate(batches := iter(loader)):
            found.append(batch.tolist())
            if step == 50:
                ahead = len(batches._lane_batches)
                if surprise not in ("another batch size", "that with drop_last"):
                    break
                loader.batch_sampler.batch_size = 3
        return found + lists(loader), ahead

    file = tmp_path / "level"
    found, ahead = three_epochs()
    assert (ahead > 4) == (surprise not in ("a file", "a long run"))
    assert (found, 4) == three_epochs(sampler=range(200))


def test_a_progress_bar_in_the_trainer_does_not_keep_lanes_from_going_ahead(tmp_path):
    source = """
        from torch.utils.data import DataLoader
        from tqdm import tqdm

        class Bar(tqdm): ...  # As in Hugging Face's libraries and Lightning.

        def count(batch):
            return len(list(Bar(batch)))

        count([])
        batches = iter(DataLoader(range(3), 2, num_workers=1, collate_fn=count))
        print(batches._lanes[0]._sees_trainer(), list(batches))
    """
    assert output_of(*ROUTED, write(tmp_path, source)) == "False [2, 1]"


def test_only_code_that_is_seen_to_do_nothing_but_compute_may_go_ahead(tmp_path):
    def rarely_writes(index):
        if index == 1000:
            note(tmp_path / "log", index)

    def counts():
        try:
            yield from itertools.count()
        finally:
            note(tmp_path / "log", "closed")

    def in_a_block():
        with contextlib.nullcontext():
            yield from itertools.count()

    class Reports:
        def __call__(self, _): ...
        def __del__(self): ...

    def only_computes(function):
        watch = call_watch.CallWatch()
        for index in range(3):
            with watch.following(is_batch=True):
                function(index)
        return watch.only_computes

    assert only_computes(lambda index: (time.sleep(0), np.zeros(3), torch.rand(()), str(index)))
    outward = [
        lambda _: tmp_path.exists(),
        lambda _: time.time(),
        lambda _: datetime.datetime.now(),
        lambda _: print(end=""),
        lambda _, rows=counts(): next(rows),  # noqa: B008
        lambda _, rows=in_a_block(): next(rows),  # noqa: B008
        rarely_writes,
        Reports(),
    ]
    assert list(map(only_computes, outward)) == [False] * len(outward)


def test_a_stream_that_looks_at_a_flag_is_read_no_further_than_by_torch(tmp_path):
    class UntilTold(data.IterableDataset):
        def __iter__(self):
            while not (tmp_path / "stop").exists():
                yield 0

    for step, _ in enumerate(DataLoader(UntilTold(), None, num_workers=1)):
        if step == 500:
            time.sleep(0.1)
            (tmp_path / "stop").touch()
    assert 500 <= step <= 502


def test_a_draw_that_the_dataset_keeps_for_later_epochs_survives_a_kill(monkeypatch):
    def sample(index):
        from feedline._batch import keyed_lane

        keyed_lane._DIGEST_SECONDS = keyed_lane._WORK_PER_SAVE = 0
        return data.get_worker_info().dataset.kept.setdefault(index, random.random())

    monkeypatch.setattr(lane_history, "_QUICK_SECONDS", 0)
    dataset = Calls(sample, 40, kept={})
    assert history(dataset, (15,)) == history(dataset)


def test_the_look_for_repeats_leaves_a_generator_that_a_thread_may_be_using_alone():
    class Untouchable(np.random.RandomState):
        set_state = bytes = None

    generator = Untouchable(0)
    draws = worker_draws.WorkerDraws([generator], None)
    for batch in (1, 2):
        generator.rand()
        trails = draws.review(batch, {"rng": generator})
    assert [trail.name for trail in trails] == ["rng"]
    assert generator.rand() == np.random.RandomState(0).rand(3)[2]


def test_each_worker_is_prepared_however_soon_its_iterator_is_dropped(tmp_path):
    iter(DataLoader([0], num_workers=3, worker_init_fn=lambda n: note(tmp_path / "log", n)))
    assert sorted((tmp_path / "log").read_text().split()) == ["0", "1", "2"]


def test_logging_that_workers_set_up_writes_each_line_once(tmp_path, monkeypatch):
    def logger():
        found = logging.getLogger("set_up_on_first_use")
        if not found.handlers:
            found.addHandler(logging.FileHandler(tmp_path / "shared"))
        return found

    def prepare(_):
        logging.basicConfig(filename=tmp_path / "own", level=logging.DEBUG, format="%(message)s")

    monkeypatch.setattr(logging.root, "handlers", [])
    (handler,) = logger().handlers
    with contextlib.closing(handler):
        dataset = Calls(lambda index: logger().debug(index), 2)
        list(DataLoader(dataset, None, num_workers=1, worker_init_fn=prepare))
        logger().removeHandler(handler)
    assert [(tmp_path / name).read_text() for name in ("shared", "own")] == ["0\n1\n"] * 2


def test_a_sample_that_ends_its_worker_is_torchs_runtime_error():
    batches = iter(DataLoader(Calls(lambda n: (sys.exit, os._exit)[n](1), 2), num_workers=1))
    for index in range(2):
        with pytest.raises(RuntimeError, match=f"^DataLoader worker exited unexp.*sample {index}"):
            next(batches)


def test_keys_may_be_larger_than_a_message():
    keys = [bytes(5 << 20), b"."]
    assert list(DataLoader(Calls(len), None, sampler=keys, num_workers=1)) == [5 << 20, 1]


def test_errors_have_torchs_types_and_words():
    def sample(index):
        with warnings.catch_warnings(action="ignore"):
            cases = [
                lambda: {}["label"],
                lambda: b"\xff".decode(),
                lambda: torch.nested.nested_tensor([torch.ones(1)]),
                lambda: torch.ones(1, dtype=torch.float64 if index % 2 else torch.float32),
                lambda: next(iter(())),
            ]
            return cases[index // 2]()

    batches = iter(DataLoader(Calls(sample, 10), 2, num_workers=2))
    with pytest.raises(KeyError, match=r"^Caught KeyError in DataLoader worker process 0\.\nOrig"):
        next(batches)
    with pytest.raises(RuntimeError, match=r"^Caught UnicodeDecodeError in .* process 1") as caught:
        next(batches)
    assert isinstance(caught.value, UnicodeDecodeError)
    with pytest.raises(RuntimeError, match="Batches of nested tensors are not currently supported"):
        next(batches)
    assert next(batches).dtype == torch.float32
    assert outcomes(batches) == []


def test_a_stream_that_outruns_its_length_gets_torchs_warning():
    class Short(data.IterableDataset):
        def __iter__(self):
            return iter(range(2))

        def __len__(self):
            return 1

    loader = DataLoader(Short(), num_workers=1)
    with pytest.warns(
        UserWarning, match=r"to be 1\(when accessing len\(dataloader\)\), but 2"
    ) as w:
        assert len(loader) < len(lists(loader))
    assert w[0].filename.endswith("toys.py")


def test_multiprocessing_knows_a_worker_by_the_name_and_number_that_torchs_would_have():
    def sample(_):
        process = multiprocessing.current_process()
        assert os.getppid() == multiprocessing.parent_process().pid == trainer
        return process.name, process._identity[-1], multiprocessing.parent_process().name

    trainer, last = os.getpid(), multiprocessing.Process()._identity[-1]
    expected = [[f"Process-{number}", number, "MainProcess"] for number in (last + 1, last + 2)]
    assert list(DataLoader(Calls(sample, 2), None, num_workers=2)) == expected


def test_an_iterator_has_the_workers_that_training_code_looks_for(tmp_path):
    def prepare(worker):
        note(tmp_path / "started", f"{worker} {os.getpid()}")

    loader = DataLoader([0], num_workers=2, worker_init_fn=prepare, persistent_workers=True)
    batches = iter(loader)
    assert isinstance(batches, dataloader._MultiProcessingDataLoaderIter)
    first, idle = workers = batches._workers
    pids = [worker.pid for worker in workers]
    assert (len(list(batches)), first.is_alive(), idle.is_alive()) == (1, True, True)
    first.terminate()
    first.join(30)
    assert (first.is_alive(), idle.is_alive(), batches._shutdown) == (False, True, False)
    batches._shutdown_workers()
    assert (idle.is_alive(), idle.exitcode, idle.pid) == (False, 0, pids[1])
    started = sorted((tmp_path / "started").read_text().splitlines())
    assert started == [f"{number} {pid}" for number, pid in enumerate(pids)]
