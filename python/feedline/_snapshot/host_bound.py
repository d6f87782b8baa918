"""The kinds of object that would pickle, but mean nothing on another host."""

import os
from typing import Any, NoReturn

from feedline._imports import imported
from feedline._snapshot import files
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.placeholder import HostBoundError
from feedline._snapshot.reducers import Kinds, Reducer

_CLASSES = {
    "multiprocessing.shared_memory": ("SharedMemory", "ShareableList"),
    "multiprocessing.managers": ("BaseProxy",),
    "multiprocessing.connection": ("Connection",),
    "multiprocessing.queues": ("Queue", "SimpleQueue"),
    "multiprocessing.sharedctypes": ("SynchronizedBase",),
    "multiprocessing.synchronize": ("SemLock", "Condition", "Event", "Barrier"),
}


def table() -> list[tuple[Kinds, Reducer]]:
    """These go before the usual reducers."""
    kinds = tuple(
        getattr(module, name)
        for module_name, names in _CLASSES.items()
        if (module := imported(module_name))
        for name in names
    )
    return [(kinds, _refuse), (files.FILE_TYPES, _reduce_file)]


def _refuse(_: object) -> NoReturn:
    raise HostBoundError("it is shared only within one host")


def _reduce_file(file: Any) -> files.Reduction:
    reduction = files.reduce(Mappings(True), file)
    # stdout and stderr come back to the trainer.
    if not (files.standard_stream(file) or file.closed or files.is_alike_everywhere(file)):
        if os.fstat(file.fileno()).st_nlink == 0:
            raise HostBoundError("its file has no name")
        if not file.readable():
            raise HostBoundError("it is open for writing")
    return reduction
