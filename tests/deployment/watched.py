"""A pool and a trainer, scraped by a real Prometheus."""

import contextlib
import json
import math
import os
import subprocess
import threading
import time
import urllib.parse
import urllib.request

import numpy as np

import feedline
from chart import ROOT
from pools import free_port
from processes import eventually
from toys import Calls

POOL_JOB = "ml/pool-feedline"  # As the Prometheus Operator names it.
DASHBOARDS = {
    file.stem: json.loads(file.read_text()) for file in sorted((ROOT / "dashboards").glob("*.json"))
}
PANELS = {panel["title"]: panel for board in DASHBOARDS.values() for panel in board["panels"]}


def expand(query, interval="4s"):
    """As Grafana does, with "All" chosen."""
    variables = {"$__rate_interval": interval, "$job": ".*", "$instance": ".*"}
    for name, value in variables.items():
        query = query.replace(name, value)
    return query


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as answer:
        return answer.read().decode()


def make_dataset(folder):
    """Files in the folder make it slow, or crash an executor once."""

    def sample(index):
        with contextlib.suppress(FileNotFoundError):
            (folder / "crash").unlink()
            os._exit(1)
        if index % 5000 == 7:
            raise ValueError("a bad sample")
        time.sleep(0.02 * (1 + index % 3) if (folder / "slow").exists() else 0.0005)
        return np.zeros((3, 32, 32), np.float32)

    return Calls(sample, 10**8)


class Watched:
    def __init__(self, stack, pool, folder):
        self.pool, self._folder = pool, folder
        pool.start_broker()
        self.workers, self.targets = [], [pool.metrics_address]
        for _ in range(2):
            port = free_port()
            host = pool.site.add_host()
            flags = "--broker", pool.address, "--executors=2", f"--metrics-port={host.ip}:{port}"
            self.workers.append(pool.start(host, "worker", *flags))
            self.targets.append(f"{host.ip}:{port}")
        self.trainer = f"127.0.0.1:{free_port()}"
        self._start_prometheus(stack)

        mixture = feedline.Mix([make_dataset(folder)], [1])  # Which has metrics of its own.
        loader = pool.loader(mixture, 8, on_error="skip", metrics_port=self.trainer)
        self._step_seconds = 0
        trainer = threading.Thread(target=self._train, args=[loader])
        trainer.start()
        stack.callback(trainer.join)
        stack.callback(loader.close)

    def _train(self, loader):
        with contextlib.suppress(feedline.Error):  # Its closing.
            for _ in loader:
                time.sleep(self._step_seconds)

    def _start_prometheus(self, stack):
        jobs = {POOL_JOB: self.targets, "trainers": [self.trainer]}
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "dashboards/alerts.yaml")],
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": targets}]}
                for name, targets in jobs.items()
            ],
        }
        (self._folder / "prometheus.yml").write_text(json.dumps(config))
        self._address = f"127.0.0.1:{free_port()}"
        command = "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=series"
        with (self._folder / "prometheus.log").open("w") as log:
            server = subprocess.Popen(
                [*command, f"--web.listen-address={self._address}"], cwd=self._folder, stderr=log
            )
        stack.enter_context(server)
        stack.callback(server.kill)
        eventually(lambda: "ready to receive" in (self._folder / "prometheus.log").read_text())

    def slow_down_dataset(self):
        (self._folder / "slow").touch()
        self._step_seconds = 0.01

    def slow_down_trainer(self):
        (self._folder / "slow").unlink(missing_ok=True)
        self._step_seconds = 0.2

    def crash_executor(self):
        (self._folder / "crash").touch()

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def values(self, query):
        """Each series that has a number just now, as its labels and that number."""
        time.sleep(0.02)  # Callers poll.
        found = self.ask("query", query=expand(query))["result"]
        pairs = [(series["metric"], float(series["value"][1])) for series in found]
        return [(labels, value) for labels, value in pairs if math.isfinite(value)]

    def panel(self, title):
        """What it shows just now, by legend."""
        return {
            legend(target, labels): value
            for target in PANELS[title]["targets"]
            for labels, value in self.values(target["expr"])
        }


def legend(target, labels):
    return target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(labels)
