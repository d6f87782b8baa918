"""JSON Lines, in which each line that is not blank is a record."""

import bisect
import json
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._errors import JobError
from feedline._records.damage import Buffer, Damage, Record
from feedline._records.serial import SerialFiles
from feedline._records.signatures import known_kind, wrong_format
from feedline._records.tape import Tape, quoted
from feedline._storage import File, Storage

_HEAD_BYTES = 2**16
_MOST_SHIFTS = 64  # Runs of blank lines whose places an index keeps, to give lines' numbers.
_MARK = "\ufeff"
# A byte-order mark's bytes count as blank on any line, since files get joined with `cat`.
_BLANK = b" \t\r\n" + _MARK.encode()
_IS_TEXT = np.ones(256, bool)
_IS_TEXT[list(_BLANK)] = False
_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class LineFiles(SerialFiles):
    format = "lines"
    names = re.compile(
        r"(?i)\.((jsonl|ndjson|jsonlines)(\.(gz|zst|zstd|bz2|xz))?|json\.(gz|zst|zstd|bz2|xz))$"
    )

    @classmethod
    def find(cls, storage: Storage, files: object) -> list[File]:
        try:
            return super().find(storage, files)
        except FileNotFoundError:
            # Beside other records, a .json file usually only describes them.
            return storage.find(
                files, lambda name: name.endswith(".json") or bool(cls.names.search(name))
            )

    def describe(self, index: int) -> str:
        file = self.file_of(index)
        row, where = index - int(self.starts[file]), quoted(self.files[file])
        shifts = self._notes.get(file, {}).get("shifts", [])
        passed = bisect.bisect_right(shifts, row, key=lambda shift: shift[0])
        if file in self._counted or passed == _MOST_SHIFTS:
            return f"line {row + 1} (not counting blank ones) of {where}"
        return f"line {row + 1 + (shifts[passed - 1][1] if passed else 0)} of {where}"

    def parse(self, data: memoryview) -> Record:
        try:
            text = str(data, "utf-8").lstrip(" \t\r\n" + _MARK).rstrip("\r\n")
            record = json.loads(text)
        except UnicodeDecodeError as error:
            bad = error.object[error.start : error.end]
            return Damage(f"it is not UTF-8, as it holds {bad!r}; save the file as UTF-8")
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 20, 0) : error.pos + 20]
            return Damage(f"it is not JSON: {error.msg}: column {error.pos + 1}, near {near!r}")
        except (ValueError, RecursionError) as error:
            return Damage(f"its JSON cannot be parsed: {error}")
        if type(record) is not dict:
            return Damage(f"it is {_KINDS.get(type(record), 'a number')}, not a JSON object")
        if self.wanted is None:
            return record
        return {key: record[key] for key in self.wanted if key in record}

    @staticmethod
    def scan(tape: Tape, notes: dict[str, Any]) -> Iterator[Sequence[int]]:
        _check_head(bytes(tape[0:_HEAD_BYTES]), tape.where)
        at = records = lines = 0
        has_text = False  # Whether the line that is under way has.
        shifts: list[list[int]] = []  # A record, and the number of blank lines before it.
        for chunk in tape.chunks():
            ends, is_record, has_text = _lines_in(chunk, has_text)
            if len(shifts) < _MOST_SHIFTS and not is_record.all():
                blanks = np.flatnonzero(~is_record)
                _note_blanks(shifts, records + blanks - np.arange(len(blanks)), lines - records)
                notes["shifts"] = shifts
            lines += len(ends)
            ends = ends[is_record] + at
            records, at = records + len(ends), at + len(chunk)
            yield array("q", ends.tobytes())
        if shifts and shifts[-1][0] == records and not has_text and tape.damage is None:
            shifts.pop()  # Blank lines at the end move no record.
        if not shifts:
            notes.pop("shifts", None)
        if tape.damage is not None:
            raise tape.damage
        if has_text:
            yield (at,)


def _lines_in(chunk: Buffer, had_text: bool) -> tuple[NDArray[np.int64], NDArray[np.bool_], bool]:
    """Where lines end, which of them are not blank, and whether the unfinished one is not."""
    data = np.frombuffer(chunk, np.uint8)
    ends = np.flatnonzero(data == 10) + 1
    starts = np.concatenate(([0], ends))
    has_text = np.zeros(len(starts), bool)
    if len(starts := starts[starts < len(data)]):
        told = has_text[: len(starts)]
        # A line's first byte nearly always tells.
        told[:] = _IS_TEXT[data[starts]]
        has_text[0] |= had_text
        unsure = np.flatnonzero(~told)
        if len(unsure) > 200:
            told |= np.logical_or.reduceat(_IS_TEXT.take(data), starts)
        else:
            for line in unsure.tolist():
                stop = ends[line] if line < len(ends) else len(data)
                told[line] = bool(data[starts[line] : stop].tobytes().lstrip(_BLANK))
    else:
        has_text[0] = had_text
    return ends, has_text[:-1], bool(has_text[-1])


def _note_blanks(shifts: list[list[int]], following: NDArray[np.int64], earlier: int) -> None:
    """`following` has the record that comes after each new blank line."""
    records = np.unique(following)[:_MOST_SHIFTS]
    totals = earlier + np.searchsorted(following, records, "right")
    if shifts and shifts[-1][0] == records[0]:
        shifts.pop()
    shifts += np.stack([records, totals], axis=1).tolist()
    del shifts[_MOST_SHIFTS:]


def _value(line: bytes) -> object:
    try:
        return json.loads(line.decode("utf-8", "replace"))
    except (ValueError, RecursionError):
        return None


def _check_head(head: bytes, where: str) -> None:
    """Refuses a file of another kind. One whose first lines are merely bad is let through."""
    first, *others = head.lstrip(_BLANK).split(b"\n")
    others = [line for line in others if line.strip()]
    if not first or isinstance(value := _value(first), dict):
        return
    if known_kind(head):
        raise wrong_format(where, "JSON Lines", head)
    start = f"{where} is not JSON Lines:"
    if re.search(rb"\}\s*\r\s*\{", first):
        raise JobError(f"{start} its lines end with CR alone; convert it with `tr '\\r' '\\n'`")
    if re.match(rb"\[\s*([\[\]{\"]|$)", first) and (value is None or not others):
        raise JobError(f"{start} it is one JSON array; convert it with `jq -c '.[]'`")
    if any(line[:1] == b"{" and isinstance(_value(line), dict) for line in others):
        return
    if first[:1] != b"{":
        raise JobError(f"{start} each line must be an object, and it starts with {first[:32]!r}")
    if others and (others[0].lstrip()[:1] in b'"}' or others[0][:1].isspace()):
        raise JobError(f"{start} its objects span several lines; convert it with `jq -c .`")
