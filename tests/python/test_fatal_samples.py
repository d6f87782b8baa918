"""Work that ends its whole worker, as a pod's OOM kill does, is found and given up."""

import concurrent.futures
import os
import signal

import psutil
import pytest

import feedline
from processes import eventually
from toys import Calls, OnArrival, Stream


def end_worker():
    worker = psutil.Process().parent()
    assert worker.name() == "feedline-worker"
    worker.kill()
    os.kill(os.getpid(), signal.SIGKILL)


def fatal_at(*fatal):
    def load(index):
        if index in fatal:
            end_worker()
        return index

    return load


def rows(loader):
    return [int(row) for batch in loader for row in batch]


def restarting(pool, workers, *calls):
    """Makes the calls side by side. Gives their futures, and how many workers died."""
    running, deaths = [pool.start_worker(executors=2) for _ in range(workers)], 0
    threads = concurrent.futures.ThreadPoolExecutor(len(calls))
    futures = [threads.submit(call) for call in calls]
    threads.shutdown(wait=False)
    while concurrent.futures.wait(futures, 0.05).not_done:
        for place, worker in enumerate(running):
            if worker.poll() is not None:
                deaths += 1
                assert deaths < 20, "it is still being tried"
                running[place] = pool.start_worker(executors=2)
    return futures, deaths


def test_only_the_fatal_samples_of_a_large_batch_are_skipped_beside_another_job(pool, caplog):
    guilty = pool.loader(Calls(fatal_at(700, 900), 2048), 512, on_error="skip")
    innocent = pool.loader(Calls(int, 2048), 8)

    def read_until_the_other_ends():
        while guilty.stats()["feedline_client_samples_total"] < 2046:
            assert rows(innocent) == list(range(2048))

    (skipping, beside), deaths = restarting(
        pool, 2, lambda: rows(guilty), read_until_the_other_ends
    )
    assert skipping.result() == [row for row in range(2048) if row not in (700, 900)]
    beside.result()
    assert deaths <= 7
    assert "its whole worker died" in caplog.text
    eventually(lambda: pool.metric("feedline_broker_fatal_tasks_total") == 2)
    assert pool.metric("feedline_broker_lost_workers_total") >= deaths


def test_a_job_whose_loading_ends_its_workers_fails_and_another_goes_on(pool):
    guilty = pool.loader(Calls(int, 8, index=OnArrival(end_worker)))
    innocent = pool.loader(Calls(int, 8))
    (failing,), deaths = restarting(pool, 1, lambda: rows(guilty))
    with pytest.raises(feedline.Error, match=r"loaded the dataset .* memory limit"):
        failing.result()
    assert deaths <= 5
    assert rows(innocent) == list(range(8))


def test_a_private_pool_names_the_sample_and_goes_on():
    with feedline.Loader(Calls(fatal_at(5), 8), 2, num_workers=2) as loader:
        batches = iter(loader)
        assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
        with pytest.raises(feedline.SampleError, match=r"sample 5: its whole worker died.*memory"):
            next(batches)
        assert next(batches).tolist() == [6, 7]


def test_a_stream_ends_at_its_fatal_sample():
    taken = []
    with (
        feedline.Loader(Stream(lambda: map(fatal_at(5), range(8))), 2, num_workers=1) as loader,
        pytest.raises(feedline.SampleError, match="sample 5 of lane 0: its whole worker died"),
    ):
        taken.extend(batch.tolist() for batch in loader)
    assert taken == [[0, 1], [2, 3]]
