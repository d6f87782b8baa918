"""Tar files, whose neighbouring members with one name make a record, as in WebDataset."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedline._records.damage import MOST_RECORD_BYTES, Damage, Record
from feedline._records.extents import Extent
from feedline._records.serial import SerialFiles
from feedline._records.signatures import wrong_format
from feedline._records.tape import Tape
from feedline._records.tar_headers import (
    BLOCK,
    FILE,
    SPARSE,
    ZEROS,
    Sliceable,
    Truncated,
    is_header,
    member_at,
)
from feedline._storage import is_url, threads

# Audio and video in smaller records is quicker to read whole.
_LARGE_LOCAL_BYTES, _LARGE_REMOTE_BYTES = 256 << 10, 4 << 20
_HEAD_BYTES = 96 << 10  # The request for a member's header has brought these.
_MOST_PADDING_BYTES = 2**22  # More zeros than this are a hole that a download left.
_METADATA = re.compile(rb"__[^/]*__($|/)")


def _split(name: bytes) -> tuple[bytes, str] | None:
    """A member's key and field, unless it is passed over."""
    base = name.rfind(b"/") + 1
    dot = name.find(b".", base)
    if dot <= base or (name[0] == 95 and _METADATA.match(name)):
        return None
    return name[:dot], name[dot + 1 :].decode("utf-8", "surrogateescape").lower()


class TarFiles(SerialFiles):
    format = "tar"
    names = re.compile(r"(?i)\.(tar(\.(gz|zst|zstd|bz2|xz))?|tgz|tzst|tbz2?|txz)$")

    def reads_in_part(self, file: int, record_bytes: int) -> bool:
        if not self.keys_in_part:
            return False
        is_remote = is_url(self.files[file].url)
        return record_bytes >= (_LARGE_REMOTE_BYTES if is_remote else _LARGE_LOCAL_BYTES)

    def parse_in_part(self, records: list[Extent]) -> list[Record]:
        if any(is_url(it.file.url) for it in records):
            return threads.for_ranges.map(self._parse_extent, [(it,) for it in records])
        return list(map(self._parse_extent, records))

    def _parse_extent(self, extent: Extent) -> Record:
        content = extent.content(is_timed=False)

        def in_part(start: int, size: int) -> Extent:
            head = content[start : start + min(size, _HEAD_BYTES)] if content.is_remote else b""
            return extent._replace(start=extent.start + start, size=size, head=head)

        return self._parse(content, extent.size, in_part)

    def parse(self, data: memoryview) -> Record:
        return self._parse(data, len(data), None)

    def _parse(
        self, data: Sliceable, end: int, in_part: Callable[[int, int], Extent] | None
    ) -> Record:
        wanted, at = self.wanted, 0
        record: dict[str, Any] = {}
        key, fields = None, {"__key__"}
        try:
            while at < end:
                kind, name, start, size = member_at(data, at)
                at = start + size + -size % BLOCK
                if kind > SPARSE or (parts := _split(name)) is None:
                    continue
                if key is None:
                    key = parts[0]
                    if wanted is None or "__key__" in wanted:
                        record["__key__"] = key.decode("utf-8", "surrogateescape")
                field = parts[1]
                if parts[0] != key or start + size > end:
                    return Damage("its members are not where the file's index says")
                if field in fields:
                    return Damage(f"member {_text(name)!r} repeats the field {field!r}")
                fields.add(field)
                if wanted is None or field in wanted:
                    if kind != FILE:
                        return Damage(f"member {_text(name)!r} is sparse; pack it without --sparse")
                    if in_part is not None and field in self.keys_in_part:
                        record[field] = in_part(start, size)
                    else:
                        record[field] = bytes(data[start : start + size])
        except Damage as damage:
            return Damage(str(damage))
        return record if key is not None else Damage("it is not where the file's index says")

    @staticmethod
    def scan(tape: Tape, notes: dict[str, Any]) -> Iterator[Sequence[int]]:
        if not is_header(head := bytes(tape[0:BLOCK])):
            raise wrong_format(tape.where, "a tar file", head)
        at = end = zeros = 0
        key: bytes | None = None  # Of the record whose end is not known yet.
        fields: set[str] = set()
        usual: set[str] | None = None  # The fields of the record before it.
        try:
            while tape[at : at + BLOCK]:
                kind, name, start, size = member_at(tape, at)
                if kind == ZEROS:
                    zeros += BLOCK
                    if zeros == 2 * BLOCK and key is not None:
                        yield (end,)
                        key = None  # Another archive may follow.
                    if zeros > _MOST_PADDING_BYTES:
                        raise Damage("there are only zeros where members should be")
                elif zeros == BLOCK:
                    raise Damage("a member's header is all zeros")
                else:
                    zeros = 0
                if kind <= SPARSE and (parts := _split(name)) is not None:
                    if parts[0] != key:
                        if key is not None:
                            yield (end,)
                            usual = fields
                        key, fields, first = parts[0], set(), at
                    end = start + size + -size % BLOCK
                    if end - first <= MOST_RECORD_BYTES:
                        fields.add(parts[1])
                at = start + size + -size % BLOCK
            if tape.reached < at:
                raise Truncated
            if tape.damage is not None:
                raise tape.damage
        except Damage as damage:
            # The last record may have lost members. It stands if it has all the usual fields.
            if key is not None and end <= tape.reached and usual is not None and fields >= usual:
                yield (end,)
            if isinstance(damage, Truncated):
                raise tape.damage or damage from None
            raise Damage(
                str(damage)
                if damage is tape.damage
                else f"{damage} at byte {at:,}, and the rest of the file is lost"
            ) from None
        if not zeros:
            if key is not None and usual is not None and fields < usual:
                raise Damage(
                    "the file is truncated: it has no end marker, and its last record lacks "
                    f"{sorted(usual - fields)}"
                )
            notes["warning"] = "has no end marker, so it may have been cut short"
        if key is not None:
            yield (end,)


def _text(name: bytes) -> str:
    return name.decode("utf-8", "replace")
