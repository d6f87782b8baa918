"""A batch's failed samples. What becomes of them is decided in C++, for every kind of source."""

import functools
import os
from typing import Any, NamedTuple

from feedline import _failures
from feedline._batch import missing
from feedline._errors import SampleError

_ON_ERROR = ("raise", "skip", "replace")


class Losses(NamedTuple):
    """The samples that a batch skipped or replaced."""

    record: bytes
    keys: list[Any] | None  # By their numbers in the record, unless those are the keys.
    worker: str = ""  # In a shared pool.


class FailedSamples:
    def __init__(self, on_error: str) -> None:
        self.first_story = ""
        self._on_error = on_error
        self._keys: list[Any] = []

    @functools.cached_property
    def _policy(self) -> _failures.FailedSamples:
        """Most batches never need it."""
        return _failures.FailedSamples(_ON_ERROR.index(self._on_error))

    def add(self, key: object, failure: BaseException, story: str, good: int) -> _failures.Action:
        """`good` is how many samples the batch has so far. It raises at too many in a row."""
        path, variable = missing.find(failure) or missing.Missing()
        text = story.encode(errors="backslashreplace")
        action = self._policy.add(
            len(self._keys), text, os.fsencode(path), os.fsencode(variable), good
        )
        if action is not _failures.Action.raise_it:
            self._keys.append(key)
            self.first_story = self.first_story or story
        if action is _failures.Action.give_up:
            raise SampleError(self._policy.too_many(good).decode(), self._keys[0]) from failure
        return action

    def losses(self, good: int) -> Losses | None:
        return Losses(self._policy.losses(good), self._keys) if self._keys else None
