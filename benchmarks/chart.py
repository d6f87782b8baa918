"""Draws docs/performance.png from the first table of docs/performance.md."""

import itertools
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"


def rows() -> list[list[str]]:
    lines = (DOCS / "performance.md").read_text().replace("`", "").splitlines()
    table = itertools.takewhile(bool, itertools.dropwhile(lambda line: line[:1] != "|", lines))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in list(table)[2:]]


def main() -> None:
    table = rows()
    labels = [f"{job}, beside {peer}" for job, _, peer, _, _ in table]
    ratios = [float(ratio) for *_, ratio in table]
    figure, axes = pyplot.subplots(figsize=(11, 0.27 * len(table) + 1), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(min(ratios) / 1.6, max(ratios) * 1.5)
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.set_xticks([], minor=True)
    axes.set_xlabel("feedline's rate over the peer's")
    axes.invert_yaxis()
    figure.savefig(DOCS / "performance.png", dpi=90)


if __name__ == "__main__":
    main()
