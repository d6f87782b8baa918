"""Workers come and go, and trainers share them."""

import collections
import os
import signal
import subprocess
import time

import numpy as np
import pytest

import feedline
from feedline import ops
from feedline._trainer.runners import runner
from hosts import needs_namespaces
from pictures import AUGMENT, as_bytes, epoch, numbered
from processes import eventually, helpers, trainer
from toys import Calls, Stream, hold, lists, note, own_share


def workers_pid(_):
    return os.getppid()


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_native_batches_have_the_local_bytes_in_each_type_and_layout(pool, photos, dtype, layout):
    recipe = [ops.RandomResizedCrop((101, 103))]  # Chunks end inside rows and pixels.
    recipe += [ops.Normalize(0.4, (0.2, 0.3, 0.4), dtype)] if dtype else []
    source = numbered(photos, recipe, layout=layout)
    pool.add_worker(executors=2)
    batches = list(pool.loader(source, 13, shuffle=True))  # Kept batches must stay whole.
    assert as_bytes(batches) == epoch(source, 13, shuffle=True)


@needs_namespaces
def test_native_images_cross_the_network_as_uint8(pool, photos):
    worker = pool.add_worker()
    source = numbered(photos, [*AUGMENT, ops.Normalize(0.4, 0.2)], 400)
    delivered = sum(images.nbytes for images, _ in pool.loader(source, 8))
    assert delivered / 4 < worker.host.sent_bytes() < delivered / 3


@needs_namespaces
def test_an_array_that_has_not_changed_is_sent_to_a_worker_once(pool):
    pool.add_worker()
    table = np.random.default_rng(0).random(2_000_000)
    dataset = Calls(lambda index: table[index] + dataset.shift, 4, shift=0)
    loader = pool.loader(dataset)
    for dataset.shift in range(3):
        assert lists(loader) == [(table[:4] + dataset.shift).tolist()]
    assert table.nbytes < pool.trainer_host.sent_bytes() < 1.5 * table.nbytes


def test_a_worker_that_joins_in_mid_epoch_is_used(pool):
    first = pool.add_worker()
    batches = iter(pool.loader(Calls(workers_pid, 10**7), None))
    assert next(batches) == first.pid
    second = pool.start_worker()
    eventually(lambda: second.pid in [next(batches) for _ in range(500)])


def test_lanes_are_spread_and_stay_where_they_start(pool):
    workers = pool.add_worker(), pool.add_worker()
    stream = Stream(lambda: ((os.getppid(), os.getpid()) for _ in own_share(80)))
    places = collections.Counter(pool.loader(stream, None, num_workers=4))
    assert list(places.values()) == [20] * 4
    assert sorted(worker for worker, _ in places) == sorted(2 * [w.pid for w in workers])


def test_a_drained_worker_finishes_its_task_and_no_sample_is_loaded_twice(pool, tmp_path):
    def sample(index):
        note(tmp_path / "loaded", index)
        if index == 0:
            hold(tmp_path / "running")
        return index

    leaving = pool.add_worker()
    batches = iter(pool.loader(Calls(sample, 40)))
    eventually((tmp_path / "running").exists)
    pool.add_worker()
    leaving.terminate()
    eventually(
        lambda: [each["state"] for each in pool.status()["workers"]] == ["draining", "ready"]
    )
    (tmp_path / "running").unlink()
    assert leaving.wait(30) == 0
    assert np.concatenate(list(batches)).tolist() == list(range(40))
    assert sorted(map(int, (tmp_path / "loaded").read_text().split())) == list(range(40))


def test_trainers_share_a_busy_pool_evenly(pool, tmp_path):
    body = f"""
        def sample(index):
            note(folder / "turns", f"{{name}}")
            time.sleep(0.005)
        name = os.getpid()
        for _ in feedline.Loader(Calls(sample, 10**6), None, broker={pool.address!r}): pass
    """
    turns = tmp_path / "turns"
    turns.touch()
    pool.add_worker(executors=3)
    with trainer(body, tmp_path), trainer(body, tmp_path), trainer(body, tmp_path):
        eventually(lambda: len(set(turns.read_text().split())) == 3)
        start = len(turns.read_text().split())
        eventually(lambda: len(turns.read_text().split()) > start + 900)
    shares = collections.Counter(turns.read_text().split()[start : start + 900])
    assert min(shares.values()) > 200


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_paused_trainer_holds_nothing_up(pool, photos, fate):
    body = f"""
        loader = feedline.Loader(numbered(photos, count=4000), 200, broker={pool.address!r})
        batches = iter(loader)
        first = next(batches)
        print(flush=True)
        input()
        print(as_bytes([first, *batches]) == epoch(loader.dataset, 200))
    """
    worker = pool.add_worker()
    with trainer(body, photos) as other:
        other.stdout.readline()
        other.send_signal(fate)
        (its_executor,) = helpers(trainer=worker.pid)
        assert as_bytes(pool.loader(numbered(photos), 8)) == epoch(numbered(photos))
        eventually(lambda: its_executor not in helpers(trainer=worker.pid))
        if fate == signal.SIGSTOP:
            other.send_signal(signal.SIGCONT)
            assert other.communicate("\n", timeout=60)[0] == "True\n"


def test_any_start_order_works_and_each_wait_is_explained(bare_pool, photos):
    pool = bare_pool
    body = f"print(epoch(numbered(photos), broker={pool.address!r}) == epoch(numbered(photos)))"
    with trainer(body, photos) as process:
        assert f"cannot reach the broker at {pool.address}" in process.stderr.readline()
        pool.start_broker()
        assert "has no workers; start one with `feedline worker" in process.stderr.readline()
        pool.broker.end()
        worker = pool.start_worker()
        eventually(lambda: "cannot reach the broker" in worker.log())
        pool.start_broker()
        assert process.communicate(timeout=60)[0] == "True\n"


def test_a_stall_names_the_worker_and_shows_its_stack(pool, tmp_path, caplog, monkeypatch):
    def sample(index):
        if index == 5:
            eventually((tmp_path / "told").exists)
        return index

    def tell(record):
        if "sample 5" in record.getMessage():
            (tmp_path / "told").touch()
        return True

    monkeypatch.setattr(runner, "STALL_WARNING_SECONDS", 0.5)
    caplog.handler.addFilter(tell)
    workers = pool.add_worker(), pool.add_worker()
    try:
        assert len(list(pool.loader(Calls(sample, 400)))) == 100
    finally:
        caplog.handler.removeFilter(tell)
    (warning, *_) = [message for message in caplog.messages if "sample 5" in message]
    assert any(f"/{w.pid} at {w.address()}, its executor is at" in warning for w in workers)
    assert "in sample" in warning


def test_the_variable_sends_python_and_cpp_loaders_to_the_pool(pool, photos, monkeypatch):
    dump = [os.path.dirname(feedline.__path__[0]) + "/../out/dump_epoch", photos]
    local = subprocess.check_output(dump)
    worker = pool.add_worker()
    monkeypatch.setenv("FEEDLINE_BROKER", pool.address)
    assert subprocess.check_output(dump) == local
    eventually(lambda: pool.status()["workers"][0]["batches_per_second"] == 0)
    eventually(lambda: pool.metric("feedline_broker_wait_seconds_total") > 0)
    assert list(feedline.Loader(Calls(workers_pid, 1), None)) == [worker.pid]
    assert list(feedline.Loader(Calls(workers_pid, 1), None, num_workers=0)) == [os.getppid()]


def test_an_executor_is_told_its_own_workers_size(pool):
    def sample(_):
        time.sleep(0.01)
        return feedline.worker_info().id, feedline.worker_info().num_workers

    pool.add_worker(executors=3)
    assert set(pool.loader(Calls(sample, 60), None, num_workers=1)) == {(0, 3), (1, 3), (2, 3)}
