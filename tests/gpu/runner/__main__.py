"""Checks feedline on this host's GPU, then measures it, and writes one report."""

import argparse
import dataclasses
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from runner import host, supervisor
from runner.discovery import PYTEST_LISTING, Finder, count_without_twins
from runner.report import Report
from runner.results import Check, Kind, Outcome, Result, judge
from runner.supervisor import Ending, Task

DEADLINE_SECONDS = 460  # That leaves some of eight minutes for stopping and tidying up.
REHEARSAL = "A REHEARSAL on the CPU and a simulated runtime. No result or figure is from a GPU."

# Shares of the deadline.
_PREPARING, _EACH_CHECK, _MEASURING = 0.25, 0.25, 0.3
_CORES_FOR_A_CHECK = 4


class Run:
    def __init__(self, options: argparse.Namespace, report: Report) -> None:
        self._options, self._report = options, report
        self._start = time.monotonic()
        self._jobs: int | None = options.jobs
        self._is_interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._interrupt)

    def perform(self, scratch: Path) -> bool:
        options, say = self._options, self._report.say
        label = REHEARSAL if options.rehearse else "feedline's checks for a real GPU."
        say(f"{label}\n\n== Host")
        host.prepare(options.bundle, scratch, options.rehearse)
        for line in host.describe(options.bundle, host.supply_packages(options.bundle, scratch)):
            say(line)
        checks = self._choose(self._look_around())
        measurements = [check for check in checks if check.kind is Kind.MEASUREMENT]
        others = [check for check in checks if check not in measurements]
        self._check(others, self._moment(1 - _MEASURING if measurements else 1))
        self._measure(measurements)
        taken = (
            f"It took {time.monotonic() - self._start:.0f} s of the {options.deadline:g} allowed."
        )
        only = f" Only these were asked for: {' '.join(options.names)}." if options.names else ""
        return self._report.conclude(f"{label}{only}\n{taken} The report is {options.report}.")

    def _look_around(self) -> list[Check]:
        """Probes the devices, and lists the tests."""
        options = self._options
        finder = Finder(options.bundle, options.rehearse, _EACH_CHECK * options.deadline)
        probes, listings = host.probes(finder.limit_seconds), finder.listings()
        tasks, end = [*probes, *listings], self._moment(_PREPARING)
        endings = {each.task.name: each for each in self._run(tasks, end, len(tasks))}
        for probe in probes:
            result = judge(Check(probe), endings[probe.name])
            said = result.reason or "\n    ".join(result.ending.output.strip().splitlines()[-8:])
            self._report.say(f"{probe.name}: {said}")
            if "Exclusive_Process" in said:  # Such a GPU serves one process at a time.
                self._jobs = self._jobs or 1

        self._report.say("\n== Checks")
        if options.rehearse:
            count = count_without_twins(endings[PYTEST_LISTING].output)
            self._report.say(f"{count} pytest checks cannot be rehearsed, and were only listed.")
        checks = finder.checks({task.name: endings[task.name].output for task in listings})
        for listing in listings:
            result = judge(Check(listing), endings[listing.name])
            prefix = listing.name.removeprefix("listing/")
            if not any(check.task.name.startswith(prefix) for check in checks):
                why = f"no test was found. {result.reason}"
                result = dataclasses.replace(result, outcome=Outcome.NOT_RUN, reason=why)
            if result.fails_the_run:
                self._report.add(result)
        return checks

    def _choose(self, checks: list[Check]) -> list[Check]:
        names = self._options.names or [""]
        for name in names:
            if not any(name in check.task.name for check in checks):
                ending = Ending(Task(name, [], 0), None, "")
                self._report.add(Result(Kind.CHECK, ending, Outcome.NOT_RUN, "no such check"))
        return [check for check in checks if any(name in check.task.name for name in names)]

    def _check(self, checks: Sequence[Check], end: float) -> None:
        cores = len(os.sched_getaffinity(0))
        width, most = self._jobs or max(cores // _CORES_FOR_A_CHECK, 1), self._jobs or cores
        by_task = {id(check.task): check for check in checks}
        for ending in self._run([check.task for check in checks], end, width, most):
            self._report.add(judge(by_task[id(ending.task)], ending))

    def _measure(self, checks: Sequence[Check]) -> None:
        """One at a time, each with an equal share of the time that is left."""
        self._report.say("\n== Measurements")
        for done, check in enumerate(checks):
            now = time.monotonic()
            end = now + (self._moment(1) - now) / (len(checks) - done)
            for ending in self._run([check.task], end, 1):
                self._report.add(judge(check, ending))

    def _run(self, tasks: list[Task], end: float, width: int, most: int = 1) -> Iterable[Ending]:
        return supervisor.run(tasks, end, lambda: self._is_interrupted, width, most)

    def _moment(self, share: float) -> float:
        return self._start + share * float(self._options.deadline)

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("bundle", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="run only checks whose names contain one of these"
    )
    parser.add_argument(
        "--report",
        type=Path,
        default=Path("gpu-report.txt"),
        metavar="FILE",
        help="where to write the report; by default %(default)s",
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="use the CPU and a simulated runtime, not a GPU"
    )
    parser.add_argument(
        "--deadline",
        type=float,
        default=DEADLINE_SECONDS,
        metavar="SECONDS",
        help="for the whole run, by default %(default)s; each check may take a quarter of it",
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="checks at a time; by default one for four cores"
    )
    options = parser.parse_intermixed_args()
    if options.jobs is not None and options.jobs < 1:
        parser.error(f"--jobs must be 1 or more, got {options.jobs}")
    options.bundle, options.report = options.bundle.resolve(), options.report.absolute()
    try:
        options.report.parent.mkdir(parents=True, exist_ok=True)
        file = options.report.open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write the report: {error}; name another file with --report")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    with file, tempfile.TemporaryDirectory(prefix="gpu-", ignore_cleanup_errors=True) as scratch:
        return 0 if Run(options, Report(file)).perform(Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
