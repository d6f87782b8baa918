"""Gathers trials' figures, and prints them as tables."""

import json
import statistics
import subprocess
import sys
from collections.abc import Collection, Mapping

import turns
from turns import Command

Figures = dict[str, list[float]]  # Each one's value in every round.


def run_once(commands: Mapping[str, Command]) -> dict[str, Figures]:
    """Each command prints its figures as JSON."""
    results = {}
    for name, command in commands.items():
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(f"{name} failed:\n{run.stderr}")
        results[name] = {figure: [value] for figure, value in json.loads(run.stdout).items()}
    return results


def compare(commands: Mapping[str, Command], rounds: int) -> dict[str, Figures]:
    return {name: {"rate": rates} for name, rates in turns.rates(commands, rounds).items()}


def tabulate(
    title: str, results: Mapping[str, Figures], compared: Collection[str] | None = None
) -> None:
    """Medians with their ranges, and the median of each round's ratio to the first row.

    `compared` names the figures that get a ratio, by default all.
    """

    def number(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    first = next(iter(results.values()))
    compared = first if compared is None else compared
    print(f"\n| {title} |", *(f"{it} | ratio |" if it in compared else f"{it} |" for it in first))
    print("|---|" + "---|" * (len(first) + len(compared)))
    for name, figures in results.items():
        cells = []
        for figure, runs in figures.items():
            spread = f" ({number(min(runs))} to {number(max(runs))})" if len(runs) > 1 else ""
            cells.append(f"{number(statistics.median(runs))}{spread} |")
            if figure in compared:
                ratios = (ours / theirs for ours, theirs in zip(first[figure], runs, strict=True))
                cells.append(f"{number(statistics.median(ratios))} |")
        print(f"| {name} |", *cells, flush=True)
