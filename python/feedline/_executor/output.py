"""Passes what an executor prints and logs on to the trainer."""

import io
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

_MOST_BYTES = 1 << 20  # Of one record.
_PLAIN = (str, int, float, bool, type(None))


class Output:
    """Until start(), and in a process that the dataset forks, text goes to the inherited files."""

    def __init__(self, tell: Callable[[bytes], None]) -> None:
        self._tell = tell
        self._pid = 0
        self._streams = [
            io.TextIOWrapper(
                io.BufferedWriter(_Stream(self, name, number)),
                encoding="utf-8",
                errors="backslashreplace",
                line_buffering=True,
            )
            for name, number in (("stdout", 1), ("stderr", 2))
        ]
        sys.stdout, sys.stderr = self._streams

    def start(self, loggers: Iterable[tuple[str, bool, bool]]) -> None:
        """Each logger that has handlers in the trainer gets one that stands for them.

        So code that adds a handler where there is none, as basicConfig() does, acts as in a fork.
        """
        self._pid = os.getpid()
        for logger in (logging.root, *logging.root.manager.loggerDict.values()):
            if isinstance(logger, logging.Logger):
                logger.handlers.clear()
                logger.propagate = True
        for name, has_handlers, propagates in loggers:
            logger = logging.getLogger(name)
            logger.propagate = propagates
            if has_handlers:
                logger.addHandler(_Handler(self, logger))

    def send(self, kind: str, content: object) -> bool:
        if self._pid == os.getpid():
            self._tell(pickle.dumps((kind, content)))
        return self._pid == os.getpid()

    def flush(self) -> None:
        for stream in self._streams:
            if not stream.closed:
                stream.flush()


class _Stream(io.RawIOBase):
    def __init__(self, output: Output, name: str, number: int) -> None:
        self.name = f"<{name}>"
        self._output, self._kind, self._number = output, name, number

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._number

    def write(self, data: Any) -> int:
        piece = bytes(data[:_MOST_BYTES])
        return len(piece) if self._output.send(self._kind, piece) else os.write(self._number, piece)


class _Handler(logging.Handler):
    """The first that a record meets sends it, with the names of the loggers that it reaches."""

    def __init__(self, output: Output, logger: logging.Logger) -> None:
        super().__init__()
        self._output, self._logger = output, logger

    def emit(self, record: logging.LogRecord) -> None:
        reached = []
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger is not None:
            if any(type(each) is _Handler for each in logger.handlers):
                reached.append(logger.name)
            logger = logger.parent if logger.propagate else None
        if self._logger.name in reached[1:]:
            return
        if self._logger.name not in reached:  # It was handed a record of another's.
            reached = [self._logger.name]
        try:
            text = self.format(record)[:_MOST_BYTES]
        except Exception:
            self.handleError(record)
            return
        fields = {name: value for name, value in vars(record).items() if type(value) in _PLAIN}
        fields.update(msg=text, message=None, args=None, exc_text=None, stack_info=None)
        if not self._output.send("log", (fields, reached)):
            print(text, file=sys.stderr)
