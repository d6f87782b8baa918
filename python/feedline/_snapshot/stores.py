"""Open databases travel as their paths, and are opened again."""

import contextlib
import importlib
import operator
import os
from collections.abc import Callable
from typing import Any

from feedline._imports import imported

Reduction = tuple[Any, ...]

_NAMED_DATABASES = 128  # LMDB does not say how many an environment was opened for.


def table() -> list[tuple[Any, Callable[[Any], Any]]]:
    found: list[tuple[Any, Callable[[Any], Any]]] = []
    if h5py := imported("h5py"):
        found.append(((h5py.Group, h5py.Dataset), _reduce_hdf5))
    if lmdb := imported("lmdb"):
        stores = _Lmdb()
        found += [(lmdb.Environment, stores.reduce), (lmdb.Transaction, stores.reduce_reading)]
    if sqlite3 := imported("sqlite3"):
        from feedline._snapshot import sqlite

        found += [(sqlite3.Connection, sqlite.reduce), (sqlite3.Cursor, sqlite.reduce_cursor)]
    return found


def _reduce_hdf5(node: Any) -> Any:
    if type(node).__module__.partition(".")[0] != "h5py":
        return node.__reduce_ex__(5)  # Such subclasses exist to be pickled.
    file = node.file
    if file.driver != "sec2" or node.name is None:
        raise TypeError("it is not a named part of an ordinary file")
    _, slots, size, eviction = file.id.get_access_plist().get_cache()
    options = {"rdcc_nslots": slots, "rdcc_nbytes": size, "rdcc_w0": eviction}
    if file.mode != "r":
        file.flush()
        options["locking"] = False
    if file.swmr_mode:
        options["swmr"] = True
    path = os.readlink(f"/proc/self/fd/{file.id.get_vfd_handle()}")
    if not os.path.exists(path):
        raise TypeError("its file has been removed")
    name = None if isinstance(node, type(file)) else node.name
    filters = imported("hdf5plugin")  # Importing it is what registers them.
    return _open_hdf5, (type(file), path, options, name, filters)


def _open_hdf5(kind: Any, path: str, options: dict[str, Any], name: str | None, _: object) -> Any:
    file = kind(path, "r", **options)
    return file if name is None else file[name]


class _Lmdb:
    def __init__(self) -> None:
        self._met: dict[int, Any] = {}

    def reduce(self, store: Any) -> Reduction:
        self._met[id(store)] = store
        info = store.info()
        options = {"map_size": info["map_size"], "max_readers": info["max_readers"]}
        return _open_lmdb, (os.path.abspath(store.path()), store.flags() | options)

    def reduce_reading(self, transaction: Any) -> Reduction:
        stores = [store for store in self._met.values() if _belongs(transaction, store)]
        if len(stores) != 1 or stores[0].stat() != transaction.stat():
            raise TypeError("it must read the main database of an environment held before it")
        if transaction.id() != stores[0].info()["last_txnid"]:
            raise TypeError("it writes, or reads the data as it was before a later write")
        gives_buffers = not isinstance(transaction.cursor().key(), bytes)
        return operator.methodcaller("begin", buffers=gives_buffers), (stores[0],)


def _belongs(transaction: Any, store: Any) -> bool:
    """It has no attribute for its environment, but it refuses the databases of any other."""
    with contextlib.suppress(imported("lmdb").Error):
        return transaction.stat(store.open_db()) is not None
    return False


def _open_lmdb(path: str, options: dict[str, Any]) -> Any:
    kind = importlib.import_module("lmdb").Environment
    return kind(path, create=False, max_dbs=_NAMED_DATABASES, **options)
