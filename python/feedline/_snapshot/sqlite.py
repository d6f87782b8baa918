"""An SQLite connection is opened again with its settings. One that has more is left behind."""

import contextlib
import ctypes
import functools
import gc
import os
import sqlite3
import types
from pathlib import Path
from typing import Any

from feedline._snapshot import attributes

# Those that belong to a connection, and not to its file. The last must be set last.
_PRAGMAS = """analysis_limit automatic_index busy_timeout cache_size cell_size_check foreign_keys
    full_column_names ignore_check_constraints legacy_alter_table mmap_size read_uncommitted
    recursive_triggers reverse_unordered_selects short_column_names synchronous temp_store
    trusted_schema query_only"""
_ADDITIONS = (
    "SELECT name, narg FROM pragma_function_list WHERE NOT builtin AND name != 'like'",
    "SELECT name FROM pragma_collation_list",
    "SELECT name FROM pragma_module_list WHERE name NOT GLOB 'pragma_*' AND name NOT GLOB 'json*'",
)
_ATTRIBUTES = "isolation_level", "row_factory", "text_factory", "autocommit"
_DETECT_TYPES = object.__basicsize__ + 2 * ctypes.sizeof(ctypes.c_void_p)  # No attribute tells it.


def reduce(connection: sqlite3.Connection) -> Any:
    # The context of each callback holds the module, and nothing else in a connection does.
    if any(isinstance(part, types.ModuleType) for part in gc.get_referents(connection)):
        raise TypeError("it has an authorizer, or a callback for progress or tracing")
    (_, _, path), *others = _ask(connection, "PRAGMA database_list")
    if any(name != b"temp" or _has_temporaries(connection) for _, name, _ in others):
        raise TypeError("it has attached databases or temporary tables")
    if path and connection.in_transaction:
        raise TypeError("it has changes that are not committed")
    if path and not os.path.exists(path):
        raise TypeError("its file has been removed")
    if _additions(connection) != _usual_additions():
        raise TypeError("it has functions, collations or extensions of its own")
    pragmas = {
        name: rows[0][0]
        for name in _PRAGMAS.split()
        if (rows := _ask(connection, f"PRAGMA {name}"))
    }
    [likes] = _ask(connection, "SELECT 'a' LIKE 'A', 'é' LIKE 'É', 'a' LIKE 'a'")
    if likes[1:] != (0, 1):
        raise TypeError("it has a LIKE function of its own")
    source: str | bytes = b""
    if path:
        source = Path(os.fsdecode(path)).as_uri()
    elif _ask(connection, "PRAGMA page_count") != [(0,)]:
        source = connection.serialize()
    settings = {
        name: getattr(connection, name) for name in _ATTRIBUTES if hasattr(connection, name)
    }
    pragmas = pragmas if likes[0] else {"case_sensitive_like": 1, **pragmas}
    arguments = type(connection), source, _detect_types(connection), pragmas
    return _connect, arguments, (attributes.read(connection), settings), None, None, _set


def _ask(connection: sqlite3.Connection, query: str) -> list[Any]:
    """Text comes as bytes, whatever the script's factories are."""
    factory, connection.text_factory = connection.text_factory, bytes
    try:
        return sqlite3.Cursor(connection).execute(query).fetchall()
    finally:
        connection.text_factory = factory


def _has_temporaries(connection: sqlite3.Connection) -> bool:
    return bool(_ask(connection, "SELECT 1 FROM sqlite_temp_master"))


def _additions(connection: sqlite3.Connection) -> list[list[Any]]:
    return [sorted(_ask(connection, query)) for query in _ADDITIONS]


@functools.cache
def _usual_additions() -> list[list[Any]]:
    flags = sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES
    with contextlib.closing(sqlite3.connect(":memory:", detect_types=flags)) as fresh:
        if _detect_types(fresh) != flags:
            raise TypeError("this Python does not show a connection's detect_types")
        return _additions(fresh)


def _detect_types(connection: sqlite3.Connection) -> int:
    return ctypes.c_int.from_address(id(connection) + _DETECT_TYPES).value


def _connect(kind: Any, source: str | bytes, detect_types: int, pragmas: dict[str, int]) -> Any:
    connection = sqlite3.Connection.__new__(kind)
    address = f"{source}?mode=rw" if isinstance(source, str) else ":memory:"
    sqlite3.Connection.__init__(
        connection, address, detect_types=detect_types, check_same_thread=False, uri=True
    )
    if source and isinstance(source, bytes):
        connection.deserialize(source)
    for name, value in pragmas.items():
        _ask(connection, f"PRAGMA {name} = {value}")
    return connection


def reduce_cursor(cursor: sqlite3.Cursor) -> Any:
    reduce(cursor.connection)  # It raises if the cursor would have nothing to belong to.
    has_statement = any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor))
    if has_statement and cursor.description:
        raise TypeError("it has rows that have not been fetched")
    settings = {"row_factory": cursor.row_factory, "arraysize": cursor.arraysize}
    state = attributes.read(cursor), settings
    start = type(cursor), sqlite3.Cursor, cursor.connection
    return attributes.construct, start, state, None, None, _set


def _set(target: Any, state: tuple[Any, dict[str, Any]]) -> None:
    attributes.write(target, state[0])
    for name, value in state[1].items():
        setattr(target, name, value)
