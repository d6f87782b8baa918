import socket
import time
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import feedline
from feedline import ops
from pictures import numbered
from processes import depth, eventually, helpers, wait_until_idle

PUBLIC_NAMES = {
    'feedline_client_queue_depth{queue="in_flight"}',
    'feedline_client_queue_depth{queue="ready"}',
    'feedline_client_queue_depth{queue="staged"}',
    "feedline_client_wait_seconds_total",
    "feedline_client_samples_total",
    "feedline_client_batches_total",
    "feedline_client_sample_errors_total",
    "feedline_broker_pending_tasks",
    "feedline_broker_workers",
    "feedline_broker_wait_seconds_total",
    "feedline_worker_busy_executors",
    "feedline_worker_queued_tasks",
    "feedline_worker_wait_seconds_total",
    "feedline_worker_executor_deaths_total",
}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def scrape(port):
    """{(name, loader label, queue label): value}"""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    series = {}
    for family in families:
        if family.name.startswith("exposer_"):  # prometheus-cpp's own.
            continue
        for sample in family.samples:
            assert family.documentation
            assert family.type == ("counter" if sample.name.endswith("_total") else "gauge")
            series[sample.name, sample.labels.get("loader"), sample.labels.get("queue")] = (
                sample.value
            )
    return series


def test_stats_has_every_metric_of_all_three_roles(photos):
    loader = feedline.Loader(numbered(photos), 10)
    list(loader)
    stats = loader.stats()
    assert set(stats) == PUBLIC_NAMES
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
    series = scrape(port)
    assert {name for name, _, _ in series} == {name.split("{")[0] for name in PUBLIC_NAMES}
    assert series["feedline_client_samples_total", "0", None] == 96
    assert series["feedline_client_samples_total", "1", None] == 16
    eventually(lambda: scrape(port)["feedline_broker_workers", None, None] == 1)

    second.close()
    assert {loader for _, loader, _ in scrape(port)} == {None, "0"}
    with feedline.Loader(numbered(photos), metrics_port=f"127.0.0.1:{port}"):
        assert scrape(port)["feedline_client_samples_total", "1", None] == 0
    with pytest.raises(feedline.Error, match=f"already serves .* on 127.0.0.1:{port}"):
        feedline.Loader(numbered(photos), metrics_port=port + 1)

    first.close()
    with pytest.raises(OSError, match="refused"):
        scrape(port)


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


def test_the_report_blames_a_slow_trainer(photos):
    loader = feedline.Loader(numbered(photos), 8)
    assert "Too few batches" in loader.report()
    for _ in loader:
        wait_until_idle(loader)
        time.sleep(0.1)  # The training step.
    assert "The limit is the trainer" in loader.report()


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"num_workers": 1}, "The limit is decoding"),
        ({"num_workers": 0}, "The limit is num_workers=0"),
        ({"num_workers": 2, "prefetch_bytes": 1}, "The limit is prefetch_bytes"),
    ],
)
def test_the_report_says_what_keeps_a_fast_trainer_waiting(photos, options, verdict):
    loader = feedline.Loader(
        numbered(photos, [ops.Resize((900, 900)), ops.Resize(64)]), 8, **options
    )
    for _ in loader:
        pass
    assert verdict in loader.report()
