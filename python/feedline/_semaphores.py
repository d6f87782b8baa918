"""Keeps a way to reach `multiprocessing`'s locks, which lose their names as they are made."""

import contextlib
import os
import resource
import weakref
from typing import Any

# Of the process's descriptors. A lock past that share works, but cannot follow a dataset.
_SHARE = 1 / 8

descriptors: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def keep_descriptors(module: Any) -> None:
    """`module` is _multiprocessing, which `multiprocessing` asks for each new lock."""
    original = module.SemLock

    class SemLock(original):  # type: ignore[misc, valid-type]
        def __new__(cls, kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
            if not unlink:
                return super().__new__(cls, kind, value, most, name, unlink)
            lock = super().__new__(cls, kind, value, most, name, False)
            lock.is_nameless = True
            try:
                _keep(lock, name)
            finally:
                module.sem_unlink(name)
            return lock

        is_nameless = False

        @property
        def name(self) -> str | None:
            return None if self.is_nameless else super().name

    module.SemLock = SemLock


def _keep(lock: object, name: str) -> None:
    if len(descriptors) < _SHARE * resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
        with contextlib.suppress(OSError):
            descriptors[lock] = os.open(f"/dev/shm/sem.{name.lstrip('/')}", os.O_RDWR)
            weakref.finalize(lock, os.close, descriptors[lock])
