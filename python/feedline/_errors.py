from typing import Any


class Error(Exception):
    """The loader could not do what was asked. It stays usable unless the message says otherwise."""

    __module__ = "feedline"


class SampleError(Error):
    """Sample `index` could not be loaded. It takes its batch's place; the next ones follow."""

    __module__ = "feedline"

    def __init__(self, message: str, index: Any) -> None:
        super().__init__(message)
        self.index = index

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.index), self.__dict__


class WorkerDied(Error, RuntimeError):
    """A worker cannot go on. Like torch's own it is a RuntimeError, which scripts catch."""


class FatalSample(SampleError, WorkerDied):
    """The sample would have ended one of torch's workers."""


class JobError(Error):
    """No other sample would fare better, so on_error does not pass over it."""


class NoDeviceError(JobError, RuntimeError):
    """Like torch's own it is a RuntimeError, which code that probes for a GPU catches."""


class SnapshotError(Error):
    """The dataset's code needs an object that cannot be sent to executors."""

    __module__ = "feedline"
