"""What surrounds a call into a store's client: the variables that it sees, and what it may log.

On a pool's worker, reading a variable that only the trainer has is an error (see
_executor/isolation.py). To a credential chain it must simply be unset, so that the chain goes on to
a file or a service account.
"""

import contextlib
import contextvars
import logging
import os
from collections.abc import Callable, Iterator

from feedline._storage.files import StorageError

# They log tokens, signed queries and the answers of login services. A filter is not inherited.
_CLIENT_LOGGERS = {
    "botocore": """args auth awsrequest client configprovider credentials endpoint handlers hooks
        httpsession parsers regions retryhandler tokens utils""",
    "google.auth": "transport.requests",
    "urllib3": "connection connectionpool poolmanager response util.retry",
}

_is_in_client = contextvars.ContextVar("feedline_storage_is_in_client", default=False)


class _OthersReads:
    def __init__(self, on_read: Callable[[str], object]) -> None:
        self._on_read = on_read

    def __call__(self, name: str) -> None:
        if not _is_in_client.get():
            self._on_read(name)


class _OthersRecords(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not _is_in_client.get()


def filter_client_logs() -> None:
    """Drops what the clients log within client_call(), and nothing of the program's own use."""
    for package, modules in _CLIENT_LOGGERS.items():
        for module in modules.split():
            logger = logging.getLogger(f"{package}.{module}")
            if not any(isinstance(it, _OthersRecords) for it in logger.filters):
                logger.addFilter(_OthersRecords())


@contextlib.contextmanager
def client_call() -> Iterator[None]:
    """For this thread alone: the dataset's code on other threads still gets its error."""
    on_read = getattr(os.environ, "on_read", None)
    if on_read is not None and not isinstance(on_read, _OthersReads):
        vars(os.environ)["on_read"] = _OthersReads(on_read)
    token = _is_in_client.set(True)
    try:
        yield
    finally:
        _is_in_client.reset(token)


def refuse_default_endpoint(*names: str) -> None:
    """Where the trainer names an endpoint, the provider's public one is another store."""
    for name in names:
        if name in getattr(os.environ, "withheld", ()):
            raise StorageError(
                f"the trainer has {name} set and this worker has no endpoint, so it would ask "
                f"another store; set {name} on the workers, or list it in FEEDLINE_FORWARD_ENV"
            )
