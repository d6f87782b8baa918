"""The report: one file, flushed as it grows, and a shorter account on standard output."""

import collections
import contextlib
import re
import textwrap
from typing import TextIO

from runner.results import Kind, Outcome, Result

_REASON_WIDTH = 200
_FIGURE_LINES = 12


class Report:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._results: list[Result] = []

    def say(self, text: str) -> None:
        """In the file and on standard output, whose reader may have gone."""
        print(text, file=self._file, flush=True)
        with contextlib.suppress(OSError):
            print(text, flush=True)

    def add(self, result: Result) -> None:
        self._results.append(result)
        ending = result.ending
        word = "noted" if result.kind is Kind.COMPARISON else result.outcome.value
        self.say(f"{word:7} {ending.seconds:4.0f} s  {ending.task.name}")
        details = f"{result.reason}\n{ending.output}".strip()
        print(textwrap.indent(details, "    "), end="\n\n", file=self._file, flush=True)

    def conclude(self, heading: str) -> bool:
        """Gives whether everything passed."""
        self.say(f"\n== Summary\n{heading}")
        ordered = sorted(self._results, key=lambda result: result.ending.task.name)
        for result in ordered:
            if result.kind is Kind.COMPARISON:
                self.say(f"{result.ending.task.name}: {_account(result)}")
        for result in ordered:
            if result.kind is Kind.MEASUREMENT and (figures := _figures(result)):
                self.say(f"{result.ending.task.name}:\n{figures}")

        failures = collections.defaultdict(list)
        for result in ordered:
            if result.fails_the_run:
                failures[_account(result)].append(result.ending.task.name)
        for account, names in failures.items():
            self.say("\n    ".join([account, *names]))
        failed = sum(map(len, failures.values()))
        total = sum(result.kind is not Kind.COMPARISON for result in ordered)
        has_passed = total > 0 and failed == 0
        self.say(f"{'PASSED' if has_passed else 'FAILED'}: {total - failed} of {total} passed.")
        return has_passed


def _account(result: Result) -> str:
    if result.outcome is Outcome.PASSED:
        return "it worked"
    return f"{result.outcome.value}: {result.reason[:_REASON_WIDTH]}"


def _figures(result: Result) -> str:
    """Those of a measurement that was stopped are worth having too."""
    if result.outcome not in (Outcome.PASSED, Outcome.STOPPED):
        return ""
    printed = result.ending.output.partition("Fatal Python error")[0]
    lines = re.findall(r"^(?!\[[ =-]|Running main|Note: Google Test).+", printed, re.MULTILINE)
    return "\n".join(f"    {line[:_REASON_WIDTH]}" for line in lines[-_FIGURE_LINES:])
