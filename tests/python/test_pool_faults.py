"""An epoch from a pool equals the local one, byte for byte, through each kind of failure."""

import itertools
import os

import numpy as np
import psutil
import pytest

import feedline
from feedline import ops
from hosts import needs_namespaces
from pictures import numbered
from processes import eventually, has_ended, helpers
from toys import Calls, Stream, hold, is_first_time, own_share

BATCHES = 60


def static(index):
    return np.random.randint(0, 256, 3000, np.uint8), index


def as_bytes(batch):
    return [(part.dtype, part.shape, part.tobytes()) for part in batch]


class Epochs:
    """A native job, a map-style one and a stream of two lanes, read side by side."""

    def __init__(self, pool, photos):
        recipe = [ops.RandomResizedCrop(48), ops.Normalize(0.4, (0.2, 0.3, 0.4))]
        jobs = [
            (numbered(photos, recipe, 4 * BATCHES), {"shuffle": True}),
            (Calls(static, 4 * BATCHES), {"shuffle": True}),
            (Stream(lambda: map(static, own_share(4 * BATCHES))), {"num_workers": 2}),
        ]
        local = []
        for dataset, options in jobs:
            with feedline.Loader(dataset, 4, **options) as loader:
                local.append(list(map(as_bytes, loader)))
        self._expected = list(zip(*local, strict=True))
        # Little is made ahead, so that most of the epoch is left for after a fault.
        loaders = [pool.loader(job, prefetch_bytes=10**6, **options) for job, options in jobs]
        self._batches = zip(*loaders, strict=True)
        self._taken = []
        self.take(4)

    def take(self, count):
        for batches in itertools.islice(self._batches, count):
            self._taken.append(tuple(map(as_bytes, batches)))

    def finish(self):
        assert len(self._taken) < BATCHES
        self.take(BATCHES + 1)
        assert len(self._taken) == BATCHES
        assert self._taken == self._expected


def workers_known(pool):
    return pool.metric("feedline_broker_workers")


def test_a_worker_killed_in_mid_epoch(pool, photos):
    victim, _ = pool.add_worker(), pool.add_worker()
    epochs = Epochs(pool, photos)
    orphans = helpers(trainer=victim.pid)
    victim.kill()
    epochs.finish()
    assert orphans
    eventually(lambda: all(map(has_ended, orphans)))


def test_a_worker_killed_before_a_transfer(pool, tmp_path):
    def sample(index):
        if index == 9 and is_first_time(tmp_path / "once"):
            hold(tmp_path / "running")
        return static(index)

    pool.add_worker(), pool.add_worker()
    batches = iter(pool.loader(Calls(sample, 16)))
    executor = psutil.Process(int(eventually_read(tmp_path / "running")))
    executor.parent().kill()
    assert list(map(as_bytes, batches)) == list(
        map(as_bytes, feedline.Loader(Calls(static, 16), 4))
    )


def eventually_read(file):
    eventually(file.exists)
    return file.read_text()


@needs_namespaces
def test_a_worker_killed_during_a_transfer(pool):
    size = 16_000_000
    dataset = Calls(lambda index: (np.random.randint(0, 256, size, np.uint8),), 2)
    victim = pool.add_worker()
    victim.host.limit_rate("8mbit")
    batches = iter(pool.loader(dataset, 1))
    eventually(lambda: victim.host.sent_bytes() > size / 20)
    victim.end()
    assert victim.host.sent_bytes() < size
    pool.add_worker()
    assert list(map(as_bytes, batches)) == list(map(as_bytes, feedline.Loader(dataset)))


def test_a_worker_stopped_past_its_lease_and_resumed(pool, photos):
    sleeper, other = pool.add_worker(), pool.add_worker()
    epochs = Epochs(pool, photos)
    sleeper.pause()
    epochs.take(20)
    eventually(lambda: workers_known(pool) == 1)
    sleeper.resume()
    eventually(lambda: workers_known(pool) == 2)
    epochs.take(5)
    other.kill()
    epochs.finish()


def test_the_broker_killed_and_restarted(pool, photos, caplog):
    workers = pool.add_worker(), pool.add_worker()
    epochs = Epochs(pool, photos)
    for _ in range(2):
        epochs.take(10)
        pool.broker.end()
        pool.start_broker()
    epochs.finish()
    assert "lost its executor" not in caplog.text
    assert all(worker.poll() is None for worker in workers)


@needs_namespaces
def test_a_partition_of_a_worker_and_its_healing(pool, photos):
    far, near = pool.add_worker(), pool.add_worker()
    epochs = Epochs(pool, photos)
    pool.site.separate(far.host, pool.broker_host)
    pool.site.separate(far.host, pool.trainer_host)
    epochs.take(20)
    eventually(lambda: workers_known(pool) == 1)
    assert pool.site.heal() > 0
    near.kill()
    epochs.finish()


@needs_namespaces
def test_a_partition_of_the_trainer_and_its_healing(pool, photos):
    worker = pool.add_worker()
    epochs = Epochs(pool, photos)
    pool.site.separate(pool.trainer_host, pool.broker_host)
    pool.site.separate(pool.trainer_host, worker.host)
    eventually(lambda: not helpers(trainer=worker.pid))
    pool.site.heal()
    epochs.finish()


@needs_namespaces
def test_five_percent_of_packets_lost(pool, photos):
    pool.site.drop("numgen random mod 100 < 5")
    pool.add_worker(), pool.add_worker()
    Epochs(pool, photos).finish()
    assert pool.site.heal() > 50


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_every_worker_replaced(pool, photos, ending):
    old = pool.add_worker(), pool.add_worker()
    epochs = Epochs(pool, photos)
    for worker in old:
        getattr(worker, ending)()
    assert [worker.wait(30) for worker in old] == [0 if ending == "terminate" else -9] * 2
    pool.start_worker(), pool.start_worker()
    epochs.finish()


@needs_namespaces
def test_the_relay_serves_a_trainer_that_reaches_only_the_broker(pool, photos, caplog):
    for worker in (pool.add_worker(), pool.add_worker()):
        pool.site.separate(pool.trainer_host, worker.host)
    epochs = Epochs(pool, photos)
    eventually(lambda: pool.metric("feedline_broker_relayed_bytes_total") > 4 * 4 * 3000)
    pool.broker.end()
    pool.start_broker()
    epochs.finish()
    assert caplog.text.count("so the broker relays its batches") == 1


@needs_namespaces
@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_capture_holds_no_sample_bytes(pool, is_relayed):
    secret = os.urandom(16)
    dataset = Calls(lambda _: np.frombuffer(secret * 4096, np.uint8), 16)
    worker = pool.add_worker()
    if is_relayed:
        pool.site.separate(pool.trainer_host, worker.host)
    with pool.site.capture() as packets:
        delivered = b"".join(batch.tobytes() for batch in pool.loader(dataset))
        workers_known(pool)
    captured = b"".join(packets)
    assert delivered == secret * 4096 * 16
    assert len(captured) > len(delivered)
    assert b"feedline_broker_workers" in captured  # What is sent in the clear is seen.
    assert secret not in captured
