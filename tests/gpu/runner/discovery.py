"""Finds the checks in a bundle, so that a new test or situation needs no line here."""

import dataclasses
import itertools
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.results import Check, Kind
from runner.supervisor import Task

CPP_LISTING, PYTEST_LISTING = "listing/cpp", "listing/pytest"
BENCHMARKS = "epoch_start", "device", "step_wait"

_PYTEST = sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "pytest_timeout", "-q"
_PYTEST_ID = re.compile(r"^(tests/\S+\.py)::(.+)", re.MULTILINE)
_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Finder:
    bundle: Path
    is_rehearsal: bool
    limit_seconds: float

    def listings(self) -> list[Task]:
        """Each prints the names of some tests."""
        files = sorted(self.bundle.glob("tests/python/test_*.py"))
        files = [file for file in files if re.search(r"real_gpu|\bgpus\b", file.read_text())]
        return [
            self._task(CPP_LISTING, self.bundle / "out/real_gpu", "--gtest_list_tests"),
            self._task(PYTEST_LISTING, *_PYTEST, "--collect-only", "-k", "real_gpu", *files),
        ]

    def checks(self, listings: Mapping[str, str]) -> list[Check]:
        """The kinds take turns, so that hangs of one cannot keep another from running."""
        kinds = (
            self._situations(),
            self._cpp_tests(listings[CPP_LISTING]),
            self._python_tests(listings[PYTEST_LISTING]),
        )
        mixed = [check for row in itertools.zip_longest(*kinds) for check in row if check]
        return [*mixed, *self._comparisons(), *self._benchmarks()]

    def _cpp_tests(self, listing: str) -> Iterator[Check]:
        program = self.bundle / "out" / ("simulated_gpu" if self.is_rehearsal else "real_gpu")
        for suite, tests in re.findall(r"^(\S+\.)(?: .*)?\n((?:  .*\n)+)", listing, re.MULTILINE):
            for test in re.findall(r"^  (\S+)", tests, re.MULTILINE):
                name = f"cpp/{suite}{test}"
                junit = _junit_file()
                flags = f"--gtest_filter={suite}{test}", f"--gtest_output=xml:{junit}"
                kind = Kind.MEASUREMENT if re.search("Rate(?![a-z])", test) else Kind.CHECK
                yield Check(self._task(name, program, *flags), kind, junit)

    def _python_tests(self, listing: str) -> Iterator[Check]:
        for file, listed in _PYTEST_ID.findall(listing):
            test = _simulated_twin(listed) if self.is_rehearsal else listed
            if test is None:
                continue
            junit = _junit_file()
            flags = "--capture=no", "-rA", f"--junitxml={junit}", f"--basetemp={junit.stem}"
            task = self._task(f"pytest/{test}", *_PYTEST, *flags, f"{self.bundle / file}::{test}")
            yield Check(task, Kind.CHECK, junit)

    def _situations(self) -> Iterator[Check]:
        for script in self._scripts():
            command = sys.executable, "-m", "feedline", "run", str(script), *self._flags()
            yield Check(self._task(f"situation/{script.stem}", *command))

    def _comparisons(self) -> Iterator[Check]:
        for script in self._scripts():
            command = sys.executable, str(script), "--without-feedline", *self._flags()
            task = Task(f"without_feedline/{script.stem}", command, self.limit_seconds / 3)
            yield Check(task, Kind.COMPARISON)

    def _benchmarks(self) -> Iterator[Check]:
        for name in BENCHMARKS:
            command = sys.executable, f"{self.bundle}/benchmarks/{name}.py", *self._flags()
            yield Check(self._task(f"benchmark/{name}", *command), Kind.MEASUREMENT)

    def _scripts(self) -> list[Path]:
        return sorted(self.bundle.glob("tests/gpu/situations/[!_]*.py"))

    def _flags(self) -> list[str]:
        return ["--rehearse"] if self.is_rehearsal else []

    def _task(self, name: str, *command: str | Path) -> Task:
        return Task(name, command, self.limit_seconds)


def count_without_twins(listing: str) -> int:
    return sum(_simulated_twin(test) is None for _, test in _PYTEST_ID.findall(listing))


def _simulated_twin(test: str) -> str | None:
    """A test that takes the `gpu` fixture has one, which differs only in that parameter."""
    function, bracket, parameters = test.partition("[")
    if "real_gpu" not in parameters:
        return None
    return function + bracket + parameters.replace("real_gpu", "simulated")


def _junit_file() -> Path:
    """In the working folder."""
    return Path(f"junit-{next(_numbers)}.xml")
