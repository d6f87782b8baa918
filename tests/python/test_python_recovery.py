"""Python jobs on real processes, killed and stopped."""

import contextlib
import itertools
import os
import signal
import time

import numpy as np
import psutil
import pytest

import feedline
from processes import (
    depth,
    eventually,
    has_ended,
    helpers,
    run_trainer,
    trainer,
    wait_until_idle,
)
from toys import Calls, OnArrival, hold, is_first_time, lists, load, noisy


@pytest.mark.parametrize(
    "roles",
    ["exec", "job exec", "libs job exec", "worker", "broker", "broker worker libs job exec"],
)
def test_an_epoch_and_its_kept_batches_survive_kills(roles):
    dataset = Calls(lambda i: np.tile(noisy(i), 2000), 400)
    kept = []
    for step, batch in enumerate(feedline.Loader(dataset, 2, shuffle=True, num_workers=2)):
        kept.append(batch)
        if step in (5, 100):
            for process in [
                p for role in roles.split() for p in eventually(lambda r=role: helpers(r))
            ]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    np.testing.assert_array_equal(kept, load(dataset, 2, shuffle=True, num_workers=0))


def test_a_template_killed_while_it_loads_is_started_again(tmp_path):
    def arrive():
        if is_first_time(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)

    assert lists(load(Calls(int, 4, part=OnArrival(arrive)))) == [[0, 1, 2, 3]]
    assert (tmp_path / "killed").exists()


def test_a_template_that_always_dies_is_an_error():
    with pytest.raises(feedline.Error, match=r"loads the dataset.* status 7 \(3 tries\)"):
        load(Calls(int, part=OnArrival(os._exit, 7)))


def test_the_oldest_tasks_executor_may_die_under_a_full_window(tmp_path):
    held = tmp_path / "held"

    def sample(index):
        if index == 3 and is_first_time(tmp_path / "met"):
            hold(held)
        return np.full(10**6, index, np.uint8)

    loader = feedline.Loader(Calls(sample, 30), num_workers=2, prefetch_bytes=6_500_000)
    batches = iter(loader)
    kept = list(itertools.islice(batches, 3))
    eventually(lambda: (depth(loader, "in_flight"), depth(loader, "ready")) == (1, 5))
    eventually(held.exists)
    os.kill(int(held.read_text()), signal.SIGKILL)
    assert [batch[0, -1] for batch in [*kept, *batches]] == list(range(30))


def test_a_batch_larger_than_prefetch_bytes_runs_alone():
    dataset = Calls(lambda i: np.full(10**6, i, np.uint8), 12)
    loader = feedline.Loader(dataset, 2, num_workers=2, prefetch_bytes=1000)
    for step, batch in enumerate(loader):
        assert batch[:, -1].tolist() == [2 * step, 2 * step + 1]
        wait_until_idle(loader)
        assert depth(loader, "ready") <= 1
    assert step == 5


def test_an_executor_that_leaks_is_replaced_between_tasks(monkeypatch, caplog):
    monkeypatch.setattr("feedline._trainer.runners.jobs.GROWTH_SHARE", 1e-9)
    leaked = []

    def sample(index):
        leaked.append(os.urandom(10**6))
        time.sleep(0.01)
        return np.array([index, len(leaked)])

    indices, megabytes = np.concatenate(load(Calls(sample, 60), 1, num_workers=1)).T
    assert indices.tolist() == list(range(60))
    assert megabytes.max() <= 4
    assert "past its share of memory, and is being replaced" in caplog.text


def test_a_minutes_stop_is_no_fault(tmp_path):
    """One trainer stops alone, as in a debugger, and one with its pool, as a suspended job does."""
    script = """
    def sample(index):
        if index == 20 and is_first_time(folder / "met"):
            hold(folder / "held")
        return noisy(index)

    timeout = 20 if folder.name == "together" else None
    loader = feedline.Loader(Calls(sample, 200), 2, num_workers=2, sample_timeout=timeout)
    print(lists(loader) == lists(load(Calls(noisy, 200), 2, num_workers=0)))
    print(loader.stats()["feedline_worker_executor_deaths_total"])
    """
    with contextlib.ExitStack() as stack:
        running, stopped = [], []
        for folder in (tmp_path / "alone", tmp_path / "together"):
            folder.mkdir()
            running.append(process := stack.enter_context(trainer(script, folder)))
            eventually((folder / "held").exists)
            own = [psutil.Process(process.pid)]
            for each in own + (helpers(trainer=process.pid) if stopped else []):
                each.suspend()
                stopped.append(each)
            (folder / "held").unlink()
        time.sleep(60)
        for each in reversed(stopped):
            each.resume()
        for process in running:
            assert process.communicate(timeout=30) == ("True\n0.0\n", "")


HANGS_IN_A_SAMPLE = """
import subprocess
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.

def sample(index):
    if index == 4:
        subprocess.Popen(["sleep", "100"])
        hold(folder / "held")
    return index

load(Calls(sample))
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_is_left_after_the_trainer_and_ctrl_c_gives_one_traceback(tmp_path, ending):
    with trainer(HANGS_IN_A_SAMPLE, tmp_path, start_new_session=True) as process:
        eventually((tmp_path / "held").exists)
        started = psutil.Process(process.pid).children(recursive=True)
        assert {"feedline-libs", "feedline-job", "sleep"} < {each.name() for each in started}
        (os.kill if ending == signal.SIGKILL else os.killpg)(process.pid, ending)
        errors = process.communicate(timeout=30)[1]
        eventually(lambda: all(map(has_ended, started)))
    assert (
        errors.count("Traceback") == errors.count("KeyboardInterrupt") == (ending == signal.SIGINT)
    )


def test_a_trainer_may_fork_later(tmp_path):
    script = """
    dataset = Calls(lambda i: np.full(50_000, i), 40)
    loader = feedline.Loader(dataset, 2, num_workers=2)
    batches = iter(loader)
    batch = next(batches)
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.read(reader, 1)
        assert batch[:, -1].tolist() == [0, 1]
        try:
            next(batches)
        except feedline.Error as error:
            print(error)
        assert len(list(loader)) == 20
        sys.exit()
    del batch
    assert sum(1 for _ in batches) == 19 and sum(1 for _ in loader) == 20
    os.write(writer, b"x")
    assert os.wait()[1] == 0
    assert sum(1 for _ in loader) == 20
    """
    quiet = {**os.environ, "PYTHONWARNINGS": "ignore"}
    assert "belongs to the parent process" in run_trainer(script, tmp_path, env=quiet)


def test_processes_and_descriptors_stay_flat_while_the_dataset_changes():
    dataset = Calls(int, table=np.zeros(100_000))
    loader = feedline.Loader(dataset, 4, num_workers=2)
    for epoch in range(40):
        dataset.table[0] = epoch
        assert len(list(itertools.islice(loader, 3 + epoch % 5))) >= 3
        if epoch == 4:
            own, workers = psutil.Process().num_fds(), helpers("worker")[0].num_fds()
    eventually(lambda: len(helpers()) <= 6)
    eventually(lambda: helpers("worker")[0].num_fds() <= workers + 8)  # Slots come and go.
    eventually(lambda: psutil.Process().num_fds() <= own)


def test_closing_ends_the_executors_and_the_iterators():
    with feedline.Loader(Calls(int), num_workers=2) as loader:
        batches = iter(loader)
        next(batches)
        started = helpers()
    eventually(lambda: all(map(has_ended, started)))
    for use in (lambda: next(batches), lambda: iter(loader)):
        with pytest.raises(feedline.Error, match="closed"):
            use()
