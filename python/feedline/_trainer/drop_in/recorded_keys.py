"""A sampler's iterator that remembers the sampler's state as of each batch that it has drawn."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


class RecordedKeys(Iterator[Any]):
    """Draws are numbered from the epoch's start, the first as 1."""

    def __init__(
        self,
        keys: Iterator[Any],
        drawn: int,
        skipped: Iterable[int],
        every: int,
        capture: Callable[[int], Any],
    ) -> None:
        """`drawn` came before `keys`, and `skipped` were delivered out of their turn."""
        self.given = 0
        self._keys = keys
        self._drawn = self._settled = drawn  # All draws up to the second have been delivered,
        self._overtakers = set(skipped)  # and these later ones.
        self._every = every
        self._capture = capture
        self._numbers: dict[int, int] = {}  # Of those given and not delivered.
        self._states: dict[int, Any] = {}

    def __next__(self) -> Any:
        while True:
            keys = next(self._keys)
            self._drawn += 1
            if self._every and self._drawn % self._every == 0:
                self._states[self._drawn] = self._capture(self._drawn)
            if self._drawn not in self._overtakers:
                self._numbers[self.given] = self._drawn
                self.given += 1
                return keys

    def deliver(self, given: int, in_order: bool) -> Any:
        """Notes the delivery of what was given after `given` others.

        Gives the state after the draws that have now all been delivered, if there is a new one.
        """
        number, state = self._numbers.pop(given), None
        self._overtakers.add(number)
        # In order, the draws before it that were never delivered have failed.
        while self._settled < self._drawn and (
            self._settled + 1 in self._overtakers or (in_order and self._settled < number)
        ):
            self._settled += 1
            self._overtakers.discard(self._settled)
            state = self._states.pop(self._settled, None)
        return state

    def overtakers(self) -> list[int]:
        return sorted(self._overtakers)
