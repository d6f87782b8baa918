"""Makes a table's columns into a native source, or into rows for Python where that will not do."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from feedline import _columns, _native, _storage, decode
from feedline._records.decoding import Decoding
from feedline._records.fields import Field
from feedline._records.rows import ColumnRows

_PATH_MAX = 4096


def open_table(
    table: Any, fields: Mapping[str, decode._Decoder], storage: _storage.Storage
) -> _native.Source | Decoding:
    """Decoders of one kind that have one key share a column."""
    every = _columns.names_of(table)
    found = {(it._KIND, it._key): _columns.find(it._key, every) for it in fields.values()}
    stored = _columns.take(table, dict.fromkeys(name for it in found.values() for name in it))
    chosen = {it: _columns.choose(it[0], [stored[name] for name in found[it]]) for it in found}
    cells = {it: _columns.cells(*it, chosen[it]) for it in found if it[0] in _columns.NATIVE_KINDS}
    if len(cells) == len(found) and not any(has_urls(texts) for texts, _ in cells.values()):
        outputs = [
            it._output(list(found).index((it._KIND, it._key)), repr(it._key))
            for it in fields.values()
        ]
        return _native.Source([_native.list_cells(*it) for it in cells.values()], outputs, 0)
    columns: dict[Hashable, Sequence[Any]] = {
        it: file_values(cells[it][0]) if it[0] == "image" else chosen[it] for it in found
    }
    for kind, key in found:
        if kind in ("audio", "video"):
            columns[kind, key] = _media_values(kind, key, chosen[kind, key])
    own = {name: Field(it, ((it._KIND, it._key),)) for name, it in fields.items()}
    return Decoding(ColumnRows(columns, storage), own)


def open_images(
    files: Any, labels: Sequence[int], image: decode.Image, storage: _storage.Storage
) -> Decoding:
    fields = {"image": Field(image, ("image",)), "label": Field(decode.Int(""), ("label",))}
    return Decoding(ColumnRows({"image": files, "label": labels}, storage), fields)


def open_image_list(
    paths: Sequence[bytes], labels: Sequence[int], image: decode.Image, storage: _storage.Storage
) -> Decoding:
    """It refuses what a native listing does."""
    for number, path in enumerate(paths):
        if len(path) >= _PATH_MAX:
            start = _storage.shown(os.fsdecode(path))[:200]
            raise ValueError(f"paths[{number}] must be under {_PATH_MAX} bytes, got {start!r}")
    if len(paths) != len(labels):
        raise ValueError(
            "paths and labels must be equally long and not empty, got "
            f"{len(paths)} paths and {len(labels)} labels"
        )
    return open_images(file_values(paths), labels, image, storage)


def samples_of(images: Decoding) -> list[tuple[str, int]]:
    """Each path and label of what open_images() gave."""
    assert isinstance(images.rows, ColumnRows)
    pairs = zip(*images.rows.columns.values(), strict=True)
    return [(getattr(file, "url", file), label) for file, label in pairs]


def has_urls(cells: Iterable[bytes]) -> bool:
    return any(it[:1] != b"\0" and b"://" in it and _is_url(os.fsdecode(it)) for it in cells)


def file_values(cells: Iterable[bytes]) -> list[bytes | str | None]:
    return list(map(_file_value, cells))


def _file_value(cell: bytes) -> bytes | str | None:
    """Its content, absolute path or URL."""
    if cell[:1] in (b"", b"\0"):
        return cell[1:] or None
    text = os.fsdecode(cell)
    return text if _is_url(text) or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _media_values(kind: str, key: Hashable, values: Sequence[Any]) -> list[Any]:
    return [
        it
        if kind == "audio" and _columns.is_decoded_audio(it)
        else _file_value(_columns.file_cell(kind, f"row {row} of column {key!r}", it))
        for row, it in enumerate(values)
    ]


def _is_url(text: str) -> bool:
    return _storage.is_url(text) or text.startswith("file://")
