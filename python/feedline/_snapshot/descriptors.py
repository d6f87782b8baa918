"""The trainer's open files have the same descriptor numbers in its executors."""

from typing import Any


class Descriptors:
    """Those of one snapshot."""

    def describe(self, include_unreached: bool) -> Any:
        """For the header, once all is pickled."""


def reserve_low_numbers() -> tuple[int, int]:
    """In a new interpreter. Gives the numbers of the task loop's socket and progress cell."""
    return 3, 4


def install(described: Any) -> None:
    """In an executor, before any pickle is loaded."""
