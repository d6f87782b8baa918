import logging

_log = logging.getLogger("feedline")


def warn(message: str) -> None:
    """The message may hold users' text, so it is no format string."""
    _log.warning("%s", message)


def inform(message: str) -> None:
    _log.info("%s", message)
