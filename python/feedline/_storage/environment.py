"""On a pool's worker, lets a store's client look for that worker's own credentials.

There, reading a variable that only the trainer has is an error (see _executor/isolation.py). To a
credential chain it must simply be unset, so that the chain goes on to a file or a service account.
"""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator

from feedline._storage.files import StorageError

_is_looking = contextvars.ContextVar("feedline_storage_is_looking", default=False)


class _UnlessLooking:
    def __init__(self, on_read: Callable[[str], object]) -> None:
        self._on_read = on_read

    def __call__(self, name: str) -> None:
        if not _is_looking.get():
            self._on_read(name)


@contextlib.contextmanager
def own_variables() -> Iterator[None]:
    """For this thread alone: the dataset's code on other threads still gets its error."""
    on_read = getattr(os.environ, "on_read", None)
    if on_read is not None and not isinstance(on_read, _UnlessLooking):
        vars(os.environ)["on_read"] = _UnlessLooking(on_read)
    token = _is_looking.set(True)
    try:
        yield
    finally:
        _is_looking.reset(token)


def refuse_default_endpoint(*names: str) -> None:
    """Where the trainer names an endpoint, the provider's public one is another store."""
    for name in names:
        if name in getattr(os.environ, "withheld", ()):
            raise StorageError(
                f"the trainer has {name} set and this worker has no endpoint, so it would ask "
                f"another store; set {name} on the workers, or list it in FEEDLINE_FORWARD_ENV"
            )
