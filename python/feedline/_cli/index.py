"""`feedline index`: indexes files ahead of time, and says what it did."""

import argparse
import json
import sys
from typing import Any

from feedline._errors import Error

_MOST_NAMED = 20  # Damaged files.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILES", help="paths, URLs, folders, globs or brace ranges"
    )
    parser.add_argument(
        "--storage-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an entry of storage_options, such as anon=true; may be repeated",
    )
    parser.set_defaults(run=_run)


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        # The text is not shown, since it may be a secret.
        raise ValueError("--storage-option takes KEY=VALUE, such as anon=true")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    if value.startswith("{"):
        try:
            return key, json.loads(value)
        except ValueError:
            raise ValueError(f"--storage-option {key!r} starts with {{ but is not JSON") from None
    return key, value


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _run(arguments: argparse.Namespace) -> None:
    from feedline._records import index_ahead, index_store
    from feedline._records.tape import quoted
    from feedline._storage import Storage

    storage = Storage(dict(map(_option, arguments.storage_option)))
    try:
        outcome = index_ahead.run(storage, arguments.files)
    except FileNotFoundError as error:
        raise Error(f"{error.strerror}: {error.filename!r}" if error.filename else error) from None
    indexes = outcome.indexes
    records = sum(index.records - (index.damage is not None) for index in indexes.values())
    print(f"{_count(len(indexes), 'file')}, {_count(records, 'record')}")
    if outcome.current:
        print(f"{_count(len(outcome.current), 'file')}: already indexed")
    if outcome.written:
        print(f"{_count(len(outcome.written), 'file')}: index written beside, in .feedline/")
    if outcome.cached:
        print(
            f"{_count(len(outcome.cached), 'file')}: index kept only in "
            f"{str(index_store.cache_folder())!r}, as it cannot be written beside "
            f"({outcome.refusal})"
        )
    flawed = [
        f"{quoted(file)} is damaged after {_count(index.records - 1, 'record')}: {index.damage}"
        if index.damage is not None
        else f"{quoted(file)} {index.notes['warning']}"
        for file, index in indexes.items()
        if index.damage is not None or "warning" in index.notes
    ]
    for line in flawed[:_MOST_NAMED]:
        print("feedline:", line, file=sys.stderr)
    if len(flawed) > _MOST_NAMED:
        print(f"feedline: and {_count(len(flawed) - _MOST_NAMED, 'more file')}", file=sys.stderr)
    if outcome.lost:
        cause = (
            f"it cannot be written beside ({outcome.refusal}) or in the cache folder"
            if outcome.lost[0].version
            else "the store gives no version, such as an ETag, by which to tell when it is stale"
        )
        raise Error(
            f"no index was kept for {_count(len(outcome.lost), 'file')}, "
            f"such as {quoted(outcome.lost[0])}: {cause}"
        )
