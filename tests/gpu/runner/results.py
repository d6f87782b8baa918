"""What a check's ending means."""

import dataclasses
import enum
import re
import signal
from pathlib import Path
from xml.etree import ElementTree

from runner.supervisor import Ending, Task


class Kind(enum.Enum):
    CHECK = enum.auto()
    MEASUREMENT = enum.auto()  # It has the host to itself, and its output is in the summary.
    COMPARISON = enum.auto()  # It runs without feedline, so no outcome of it fails the run.


@dataclasses.dataclass(frozen=True)
class Check:
    task: Task
    kind: Kind = Kind.CHECK
    junit_file: Path | None = None  # A test that skips exits with 0, and says so here.


class Outcome(enum.Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    CRASHED = "CRASHED"
    STOPPED = "STOPPED"
    SKIPPED = "SKIPPED"
    NOT_RUN = "NOT RUN"


@dataclasses.dataclass(frozen=True)
class Result:
    kind: Kind
    ending: Ending
    outcome: Outcome
    reason: str = ""

    @property
    def fails_the_run(self) -> bool:
        return self.outcome is not Outcome.PASSED and self.kind is not Kind.COMPARISON


def judge(check: Check, ending: Ending) -> Result:
    return Result(check.kind, ending, *_outcome(check, ending))


def _outcome(check: Check, ending: Ending) -> tuple[Outcome, str]:
    if ending.why_not_started:
        return Outcome.NOT_RUN, ending.why_not_started
    if ending.status is None:
        return Outcome.STOPPED, f"still running after {ending.seconds:.0f} s"
    if ending.status < 0:
        return Outcome.CRASHED, signal.strsignal(-ending.status) or f"signal {-ending.status}"
    cases = _test_cases(check.junit_file) if check.junit_file else []
    if ending.status > 0:
        message = _message(cases, "failure") or _message(cases, "error") or _error(ending.output)
        return Outcome.FAILED, message or f"exit status {ending.status}"
    if check.junit_file and not cases:
        return Outcome.NOT_RUN, "its process ran no test"
    if any(case.find("skipped") is not None or case.get("status") == "notrun" for case in cases):
        return Outcome.SKIPPED, _message(cases, "skipped") or "it is disabled"
    return Outcome.PASSED, ""


def _test_cases(junit_file: Path) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.parse(junit_file).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return []


def _message(cases: list[ElementTree.Element], tag: str) -> str:
    messages = (each.get("message", "") for case in cases for each in case.findall(tag))
    return " ".join(next(messages, "").split())


def _error(output: str) -> str:
    """The last line that names an exception, or else the last line."""
    errors = re.findall(r"^[\w.]+(?:Error|Exception|BrokenProcessPool)\b.*", output, re.MULTILINE)
    return "".join((errors or output.strip().splitlines())[-1:])
