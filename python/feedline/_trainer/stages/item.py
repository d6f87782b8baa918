"""What passes from stage to stage."""

from collections.abc import Callable
from typing import Any, NamedTuple

from feedline._batch.maker import ends_quietly
from feedline._errors import Error


class Item(NamedTuple):
    """A batch, or the error that takes its place and passes the later stages by."""

    epoch: int
    seed: int
    batch: Any = None
    error: BaseException | None = None

    def failed(self, failure: BaseException, stage: str) -> "Item":
        if ends_quietly(failure):
            failure, cause = Error(f"{stage} raised {failure!r}"), failure
            failure.__cause__ = cause
        else:
            failure.add_note(f"In the stage {stage}.")
        return self._replace(batch=None, error=failure)


# Gives the next item, waiting for it, or None if there is none until the others are delivered.
Take = Callable[[], Item | None]
