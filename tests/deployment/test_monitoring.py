"""The metrics, dashboards and alerts, in a real Prometheus. Grafana itself is not run."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from chart import BACKLOG, ROOT, render, run
from feedline import decode, ops, sources
from pictures import write_folder
from pools import Pool
from processes import eventually
from store_web import one_in, open_web
from watched import DASHBOARDS, PANELS, Watched, expand, fetch

CAUSES = "Starved loaders, by cause"
RULES = yaml.safe_load((ROOT / "dashboards/alerts.yaml").read_text())["groups"][0]["rules"]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_KEY_FILE", str(tmp_path / "pool.key"))
    with contextlib.ExitStack() as stack:
        yield Watched(stack, Pool(stack, tmp_path), tmp_path)


def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source():
    assert len(PANELS) == sum(len(board["panels"]) for board in DASHBOARDS.values()) > 0
    for board in DASHBOARDS.values():
        variables = {variable["name"]: variable for variable in board["templating"]["list"]}
        assert variables["datasource"]["type"] == "datasource"
        assert set(re.findall(r"\$\{?([a-z]+)", json.dumps(board))) == set(variables)
        for panel in board["panels"]:
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == "${datasource}"


def test_every_query_has_data_and_every_metric_is_sound_and_documented(watched):
    watched.slow_down_dataset()
    queries = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    for query in queries:
        eventually(lambda query=query: watched.values(query))
    for board in DASHBOARDS.values():
        for variable in board["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert watched.ask(f"label/{label}/values", **{"match[]": expand(series)})

    pages = [fetch(f"http://{target}/metrics") for target in (*watched.targets, watched.trainer)]
    for page in pages:
        run("promtool", "check", "metrics", input=page)
    served = set(re.findall(r"^# TYPE (\w+)", "".join(pages), re.M))
    assert served == set(
        re.findall(r"^\| `(feedline_\w+)", (ROOT / "docs/metrics.md").read_text(), re.M)
    )
    used = re.findall(r"feedline_\w+", " ".join(queries + [rule["expr"] for rule in RULES]))
    assert {re.sub("_(sum|bucket)$", "", name) for name in used} <= served
    assert set(watched.ask("labels")) <= {
        *("__name__", "job", "instance", "loader", "queue", "part", "le"),
        *("alertname", "alertstate", "severity"),
    }


def test_a_slow_dataset_and_a_slow_trainer_move_the_panels_opposite_ways(watched):
    (trigger,) = render(BACKLOG)["ScaledObject/pool-feedline-worker"]["spec"]["triggers"]

    def shows(is_starved):
        waits, depths = watched.panel("Share of time waiting"), watched.panel("Queue depth")
        backlog = watched.values(trigger["metadata"]["query"].replace("[1m]", "[4s]"))
        if not (waits and depths and backlog):
            return False
        (wait,), wants_more = waits.values(), backlog[0][1] > 4  # The pool's executors.
        causes = [cause for cause, count in watched.panel(CAUSES).items() if count]
        seen = wait > 0.5, wait < 0.05, depths["in_flight"] > depths["ready"], wants_more, causes
        starved = True, False, True, True, ["Decoding or dataset code"]
        return seen == (starved if is_starved else (False, True, False, False, []))

    for _ in range(2):
        watched.slow_down_dataset()
        eventually(lambda: shows(is_starved=True))
        watched.slow_down_trainer()
        eventually(lambda: shows(is_starved=False))


def test_failures_show_on_the_panels(watched):
    def rises(legend):
        eventually(lambda: watched.panel("Executor deaths and retried tasks").get(legend))

    watched.slow_down_dataset()
    eventually(lambda: watched.panel("Workers") == {"workers": 2} and watched.panel("Use"))
    eventually(lambda: any(watched.panel("Executors' memory").values()))
    watched.crash_executor()
    rises("executor deaths")
    rises("retried after a death")
    for worker in watched.workers:
        worker.kill()
    rises("retried after a lost worker")
    rises("lost workers")
    eventually(lambda: watched.panel(CAUSES)["No workers"] == 1)
    eventually(lambda: watched.values('ALERTS{alertname="FeedlineNoWorkers"}'))


def test_a_cache_shows_on_the_panels(watched, tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("photos"), 4)
    photos = sources.ImageFolder(folder, [ops.CenterCrop(8)], cache_bytes=10**7)

    def only_hits():
        list(loader)
        rates = watched.panel("Cache hits and misses")
        return rates.get("hits") and rates.get("misses") == 0

    with watched.pool.loader(photos, 2, metrics_port=watched.trainer) as loader:
        eventually(only_hits)
        held = loader.stats()["feedline_client_cache_bytes"]
        eventually(lambda: sorted(watched.panel("Cache size").values()) == [0, held])


def test_storage_shows_on_the_panels(watched, tmp_path_factory):
    folder, cache = tmp_path_factory.mktemp("photos"), tmp_path_factory.mktemp("cache")
    names = [path.relative_to(folder) for path in write_folder(folder, 8).glob("*/*")]

    def shows(title, legend=None):
        list(loader)
        rates = watched.panel(title)
        return rates.get(legend) if legend else any(rates.values())

    def shows_uncached(*panel):
        for path in cache.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return shows(*panel)

    with open_web(folder, host=watched.pool.trainer_host.ip) as web:
        web.fault = one_in(4, seed=0, kinds=["503"])
        photos = sources.Table(
            {"url": [f"{web.endpoint}/{name}" for name in names]},
            {"image": decode.Image("url", [ops.CenterCrop(8)])},
            cache_dir=cache,
            cache_dir_bytes=10**8,
        )
        with watched.pool.loader(photos, 2, metrics_port=watched.trainer) as loader:
            for title in ("Bytes from storage", "Requests to storage", "Retried requests"):
                eventually(lambda title=title: shows_uncached(title))
            eventually(lambda: shows_uncached("Disk cache hits and misses", "misses"))
            eventually(lambda: shows("Disk cache hits and misses", "hits"))


def test_each_alert_passes_its_unit_tests():
    file = Path(__file__).with_name("alerts_test.yaml")
    assert "SUCCESS" in run("promtool", "test", "rules", file)
    checks = [c for t in yaml.safe_load(file.read_text())["tests"] for c in t["alert_rule_test"]]
    for fires in (True, False):
        names = {check["alertname"] for check in checks if ("exp_alerts" in check) == fires}
        assert names == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize(
    ("cause", "wait", "executors", "work", "reading"),
    [
        (None, 0.01, 4, 4, 4),
        ("Decoding or dataset code", 0.5, 4, 3.9, 0.2),
        ("Storage", 0.5, 4, 3.9, 3),
        ("Network, sharing or slow samples", 0.5, 4, 1, 0.9),
        ("No workers", 1, 0, 0, 0),
    ],
)
def test_a_starved_loader_has_exactly_one_cause(tmp_path, cause, wait, executors, work, reading):
    steps = {"wait_seconds_total": wait, "batch_seconds_sum": work, "read_seconds_total": reading}
    series = {"executors": f"{executors}+0x9", **{n: f"0+{step}x9" for n, step in steps.items()}}
    test = {
        "interval": "1s",
        "input_series": [
            {"series": f'feedline_client_{name}{{loader="0"}}', "values": values}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": expand(target["expr"]),
                "eval_time": "8s",
                "exp_samples": [{"labels": "{}", "value": int(target["legendFormat"] == cause)}],
            }
            for target in PANELS[CAUSES]["targets"]
        ],
    }
    (tmp_path / "test.yaml").write_text(json.dumps({"evaluation_interval": "1s", "tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yaml")
