"""Draws docs/panels.png: the dashboards' queries, on a real run of three phases."""

import contextlib
import os
import tempfile
import textwrap
import time
from pathlib import Path

from matplotlib import pyplot, ticker

from chart import ROOT
from pools import Pool
from watched import PANELS, Watched, expand, legend

PHASE_SECONDS = 25
TITLES = [
    "Share of time waiting",
    "Queue depth",
    "Executors' use",
    "Time for a sample",
    "Samples delivered",
    "Tasks in each queue",
]
UNITS = {
    "percentunit": ticker.PercentFormatter(1),
    "s": ticker.EngFormatter("s"),
    "ops": ticker.EngFormatter("/s"),
}


def draw(watched, start, phases):
    figure, grid = pyplot.subplots(2, 3, figsize=(13, 6), sharex=True, layout="constrained")
    span = {"start": start, "end": start + len(phases) * PHASE_SECONDS, "step": 1}
    for title, axes in zip(TITLES, grid.flat, strict=True):
        for target in PANELS[title]["targets"]:
            for series in watched.ask("query_range", query=expand(target["expr"]), **span)[
                "result"
            ]:
                points = [(when - start, float(value)) for when, value in series["values"]]
                axes.plot(*zip(*points, strict=True), label=legend(target, series["metric"]))
        if len(axes.lines) > 1:
            axes.legend(fontsize="small", frameon=False, loc="center")
        if unit := UNITS.get(PANELS[title]["fieldConfig"]["defaults"]["unit"]):
            axes.yaxis.set_major_formatter(unit)
        axes.axvspan(PHASE_SECONDS, 2 * PHASE_SECONDS, color="0.93", zorder=0)
        middles = [(number + 0.5) * PHASE_SECONDS for number in range(len(phases))]
        axes.set_xticks(middles, [textwrap.fill(name, 14) for name in phases])
        axes.set(title=title, ylim=(0, None), xlim=(0, len(phases) * PHASE_SECONDS))
    figure.savefig(ROOT / "docs/panels.png", dpi=80)


with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
    os.environ["FEEDLINE_KEY_FILE"] = f"{folder}/pool.key"
    watched = Watched(stack, Pool(stack, Path(folder)), Path(folder))
    phases = {
        "a slow dataset": watched.slow_down_dataset,
        "a slow trainer": watched.slow_down_trainer,
        "a slow dataset, one worker lost": lambda: (
            watched.slow_down_dataset(),
            watched.workers[0].kill(),
        ),
    }
    watched.slow_down_dataset()
    time.sleep(12)
    start = time.time()
    for begin in phases.values():
        begin()
        time.sleep(PHASE_SECONDS)
    draw(watched, start, list(phases))
