import os
import re
import socket
import time
import urllib.request

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import feedline
from feedline import ops
from pictures import numbered
from pools import free_port
from processes import depth, eventually, helpers, wait_until_idle
from toys import Calls, MadeUpClock, Stream, is_first_time

PUBLIC_NAMES = {
    'feedline_client_queue_depth{queue="in_flight"}',
    'feedline_client_queue_depth{queue="ready"}',
    'feedline_client_queue_depth{queue="staged"}',
    "feedline_client_wait_seconds_total",
    "feedline_client_samples_total",
    "feedline_client_batches_total",
    "feedline_client_sample_errors_total",
    "feedline_client_skipped_samples_total",
    "feedline_client_bytes_total",
    "feedline_client_executors",
    "feedline_client_read_seconds_total",
    "feedline_client_cache_hits_total",
    "feedline_client_cache_misses_total",
    "feedline_client_cache_bytes",
    "feedline_client_storage_bytes_total",
    "feedline_client_storage_requests_total",
    "feedline_client_storage_retries_total",
    "feedline_client_storage_cache_hits_total",
    "feedline_client_storage_cache_misses_total",
    "feedline_client_batch_seconds_sum",
    "feedline_client_batch_seconds_count",
    "feedline_client_sample_seconds_sum",
    "feedline_client_sample_seconds_count",
    "feedline_broker_leased_tasks",
    "feedline_broker_jobs",
    "feedline_broker_retried_tasks_total",
    "feedline_broker_lost_workers_total",
    "feedline_broker_fatal_tasks_total",
    "feedline_broker_uptime_seconds",
    "feedline_broker_pending_tasks",
    "feedline_broker_workers",
    "feedline_broker_wait_seconds_total",
    "feedline_worker_busy_executors",
    "feedline_worker_queued_tasks",
    "feedline_worker_wait_seconds_total",
    "feedline_worker_executor_deaths_total",
    "feedline_worker_executors",
    "feedline_worker_busy_seconds_total",
    "feedline_worker_batches_total",
    "feedline_worker_bytes_total",
    "feedline_worker_executor_memory_bytes",
    "feedline_worker_retried_tasks_total",
    "feedline_worker_uptime_seconds",
}
TYPES = {"total": "counter", "sum": "histogram", "count": "histogram", "bucket": "histogram"}


@pytest.fixture
def port():
    return free_port()


def scrape(port):
    """{(name, loader label, queue or bucket label): value}"""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    series = {}
    for family in families:
        for sample in family.samples:
            assert family.documentation
            assert family.type == TYPES.get(sample.name.rpartition("_")[2], "gauge")
            kind = sample.labels.get("queue") or sample.labels.get("le")
            series[sample.name, sample.labels.get("loader"), kind] = sample.value
    return series


def test_stats_has_every_metric_of_all_three_roles(photos):
    loader = feedline.Loader(numbered(photos), 10)
    list(loader)
    eventually(lambda: set(loader.stats()) == PUBLIC_NAMES)
    stats = loader.stats()
    assert (stats["feedline_client_samples_total"], stats["feedline_client_batches_total"]) == (
        96,
        10,
    )
    assert stats["feedline_client_wait_seconds_total"] > 0


def test_queue_depths_show_who_is_behind(photos):
    loader = feedline.Loader(
        numbered(photos), 4, num_workers=2, prefetch_bytes=4 * 4 * 96 * 96 * 3 + 2000
    )
    batches = iter(loader)
    next(batches)
    wait_until_idle(loader)
    assert depth(loader, "ready") == 4

    eventually(lambda: len(helpers("executor")) == 2)
    for executor in helpers("executor"):
        executor.suspend()
    for _ in range(4):
        next(batches)
    assert (depth(loader, "in_flight"), depth(loader, "ready")) == (4, 0)
    second = iter(loader)
    expected = {
        "feedline_worker_executors": 2,
        "feedline_broker_leased_tasks": 4,
        "feedline_broker_jobs": 1,
        "feedline_worker_busy_executors": 2,
        "feedline_worker_queued_tasks": 2,
        "feedline_broker_pending_tasks": 4,
        "feedline_broker_workers": 1,
    }
    eventually(lambda: expected.items() <= loader.stats().items())
    for role in ("broker", "worker"):
        name = f"feedline_{role}_wait_seconds_total"
        eventually(lambda name=name, before=loader.stats()[name]: loader.stats()[name] > before + 1)  # noqa: B008
    del second


def test_one_endpoint_serves_every_loader_and_the_pool(photos, port):
    first = feedline.Loader(numbered(photos), 8, metrics_port=port)
    second = feedline.Loader(numbered(photos, count=16), 8)
    list(first), list(second)
    eventually(lambda: set(first.stats()) == PUBLIC_NAMES)
    eventually(lambda: scrape(port)["feedline_broker_workers", None, None] == 1)
    series = scrape(port)
    assert {name.replace("_bucket", "_sum") for name, _, _ in series} == {
        name.split("{")[0] for name in PUBLIC_NAMES
    }
    assert series["feedline_client_samples_total", "0", None] == 96
    assert series["feedline_client_samples_total", "1", None] == 16

    second.close()
    assert {loader for _, loader, _ in scrape(port)} == {None, "0"}
    with feedline.Loader(numbered(photos), metrics_port=f"127.0.0.1:{port}"):
        assert scrape(port)["feedline_client_samples_total", "1", None] == 0
    with pytest.raises(feedline.Error, match=f"already serves .* on 127.0.0.1:{port}"):
        feedline.Loader(numbered(photos), metrics_port=port + 1)

    first.close()
    with pytest.raises(OSError, match="refused"):
        scrape(port)


class InBulk(Calls):
    def __getitems__(self, keys):
        return list(map(self.function, keys))


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("kind", ["map", "stream", "bulk"])
def test_histograms_have_each_samples_and_each_batchs_own_time(
    port, monkeypatch, kind, num_workers
):
    def sample(index):
        clock.now += 0.375 if index == 3 else 0
        return np.zeros(1000, np.uint8)

    clock = MadeUpClock()
    if not num_workers:
        monkeypatch.setattr(time, "perf_counter", clock)
    dataset = {
        "map": Calls(sample, 30),
        "stream": Stream(lambda: map(sample, range(30))),
        "bulk": InBulk(sample, 30),
    }[kind]
    options = {"num_workers": num_workers, "metrics_port": port, "worker_init_fn": clock.install}
    with feedline.Loader(dataset, 4, **options) as loader:
        list(loader)
        series = scrape(port)

    def over(name, bound):
        counts = {float(le): n for (own, _, le), n in series.items() if own == f"{name}_bucket"}
        return counts[float("inf")] - counts.get(bound, 0)

    samples, batches = "feedline_client_sample_seconds", "feedline_client_batch_seconds"
    assert (over(samples, 0), over(batches, 0)) == (30, 8)
    # A bulk call's time is shared among its samples.
    assert (over(samples, 0.05), over(samples, 0.25)) == ((4, 0) if kind == "bulk" else (1, 1))
    assert (over(batches, 1e-5), over(batches, 0.25), over(batches, 0.5)) == (1, 1, 0)
    assert series[f"{batches}_sum", "0", None] == series[f"{samples}_sum", "0", None] == 0.375
    assert 30_000 <= series["feedline_client_bytes_total", "0", None] < 60_000


def test_a_native_jobs_work_is_counted_by_the_trainer_and_the_worker(photos, tmp_path):
    paths = [*sorted(photos.glob("*/*"))[:19], tmp_path / "absent.jpg"]
    source = feedline.sources.ImageList(paths, range(20), [ops.CenterCrop(50)])
    loader = feedline.Loader(source, 5, on_error="skip", num_workers=2)
    list(loader)
    stats = {name.removeprefix("feedline_"): value for name, value in loader.stats().items()}
    assert (stats["client_sample_seconds_count"], stats["client_batch_seconds_count"]) == (20, 4)
    assert stats["client_skipped_samples_total"] == stats["client_sample_errors_total"] == 1
    assert 0 < stats["client_read_seconds_total"] < stats["client_sample_seconds_sum"]
    assert stats["client_bytes_total"] == pytest.approx(20 * 50 * 50 * 3, rel=0.01)
    assert stats["client_executors"] == 2
    for name, least in {
        "worker_batches_total": 4,
        "worker_bytes_total": stats["client_bytes_total"],
        "worker_busy_seconds_total": stats["client_batch_seconds_sum"],
    }.items():
        eventually(lambda name=name, least=least: loader.stats()[f"feedline_{name}"] >= least)


def test_the_worker_counts_a_crash_and_weighs_shared_memory_once(tmp_path):
    table = np.ones(200_000_000, np.uint8)

    def sample(index):
        if is_first_time(tmp_path / "crashed"):
            os._exit(1)
        return table.max()

    loader = feedline.Loader(Calls(sample, 8), num_workers=4)
    list(loader)
    names = "executor_deaths_total", "retried_tasks_total"
    eventually(lambda: [loader.stats()[f"feedline_worker_{name}"] for name in names] == [1, 1])
    memory = "feedline_worker_executor_memory_bytes"
    eventually(lambda: 1 < loader.stats()[memory] / table.nbytes < 2, 100)
    assert loader.stats()["feedline_client_skipped_samples_total"] == 0


def test_the_port_comes_from_the_environment_plus_the_local_rank(photos, port, monkeypatch):
    monkeypatch.setenv("FEEDLINE_METRICS_PORT", str(port - 3))
    monkeypatch.setenv("LOCAL_RANK", "3")
    with feedline.Loader(numbered(photos)):
        assert scrape(port)["feedline_client_queue_depth", "0", "ready"] == 0
        listening = [
            c.laddr for c in psutil.Process().net_connections("tcp") if c.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", port)]


def test_a_taken_port_is_named(photos):
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        with pytest.raises(feedline.Error, match=f"127.0.0.1:{taken}: the port is taken"):
            feedline.Loader(numbered(photos), metrics_port=taken)


def test_the_default_executors_are_this_ranks_share_of_the_cores(photos, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(psutil.cpu_count()))
    loader = feedline.Loader(numbered(photos), 4)
    list(loader)
    assert len(helpers("executor")) == 1


def test_a_native_sources_report_has_its_counts(photos):
    """tests/cpp/report_test.cpp has each verdict."""
    loader = feedline.Loader(numbered(photos), 8)
    assert "Too few batches" in loader.report()
    list(loader)
    assert re.match(r"(?s)Delivered 96 samples in 12 batches.*\nThe limit is ", loader.report())
