"""Makes samples and batches of the records that Python reads."""

import contextlib
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import xxhash

from feedline import _columns, _source_base, _storage, decode
from feedline._batch.collate import collate
from feedline._errors import SampleError
from feedline._records import images, values
from feedline._records.files import Damage, Record, alternatives
from feedline._records.rows import Rows
from feedline._source_base import Form

Keys = tuple[Hashable, ...]  # The first that a record has a value for is used.


class Field(NamedTuple):
    decoder: decode._Decoder
    keys: Keys

    @classmethod
    def of(cls, decoder: decode._Decoder) -> "Field":
        return cls(decoder, alternatives(decoder._key))


class _Named(NamedTuple):
    """An image file that a record names, on its way."""

    url: str
    content: Future[bytes]


class _Read(NamedTuple):
    record: Record
    sample: dict[str, Any] | Damage  # Its images are yet to be decoded.
    images: list[bytes | _Named]  # For each image column.


class _State(threading.local):
    def __init__(self) -> None:
        self.expected: dict[int, list[_Read]] = {}  # A batch may have an index twice.
        self.decoders: images.Decoders | None = None
        self.has_followed_paths = False


_states: "weakref.WeakKeyDictionary[Decoding, _State]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_states.clear)


class Decoding:
    def __init__(self, rows: Rows, fields: Mapping[str, Field] | None) -> None:
        """With no `fields`, a sample is the record."""
        self.rows = rows
        self._fields = fields
        pictures = {name: it for name, it in (fields or {}).items() if it.decoder._KIND == "image"}
        self._views = list(pictures)
        # Views of one key share a column, and so a decode.
        self._columns = list({it.keys: it for it in pictures.values()}.values())
        keys = [it.keys for it in self._columns]
        self._outputs = [it.decoder._output(keys.index(it.keys), "") for it in pictures.values()]
        self._constant_stamps = [0] * len(keys)
        self._name = secrets.token_hex(8)  # By which a host's executors share JPEGs' indexes.

    def expect(self, indices: Sequence[int], plan: Any) -> None:
        self._state.expected = expected = dict[int, list[_Read]]()
        for index, read in zip(indices, self._read(indices, plan), strict=True):
            expected.setdefault(index, []).append(read)

    def samples(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form,
    ) -> Iterator[dict[str, Any] | SampleError]:
        state = self._state
        reads = [it.pop() if (it := state.expected.get(index)) else None for index in indices]
        lacking = [index for index, read in zip(indices, reads, strict=True) if read is None]
        others = iter(self._read(lacking, None) if lacking else ())
        batch = None
        if self._outputs:
            if state.decoders is None:
                state.decoders = images.Decoders(self._outputs, self._name, len(self.rows))
            batch = state.decoders.begin(len(indices), form)
        for row, (index, seed) in enumerate(zip(indices, seeds, strict=True)):
            read = reads[row] or next(others)
            begin_row(row)
            try:
                yield self._sample(read, batch, row, index, seed)
            except Damage as damage:
                yield self._refusal(index, read.record, damage)
            except _storage.StorageError as error:
                error.add_note(f"It is named by {self._name_of(index, read.record)}.")
                raise

    def collate(self, samples: list[Any], *, is_as_decoded: bool) -> Any:
        """As the default does, but parsed JSON stays whole, and images may be stacked already."""
        if self._fields is None and is_as_decoded:
            return _collate_stored(samples)
        kinds, fields = set(map(type, samples)), self._fields or {}
        if kinds == {tuple} and images.Row in map(type, samples[0]):  # An image and its label.
            named = [dict(zip(fields, sample, strict=True)) for sample in samples]
            return tuple(self.collate(named, is_as_decoded=True).values())
        if kinds != {dict}:
            return collate(samples)
        done: dict[str, Any] = {}
        for name, field in fields.items():
            if all(name in sample for sample in samples):
                column = [sample[name] for sample in samples]
                # A transform may have made a number or an array of it.
                is_json = is_as_decoded or any(isinstance(it, dict | list | None) for it in column)
                if field.decoder._KIND == "json" and is_json:
                    done[name] = column
                elif type(column[0]) is images.Row and len({it.shape for it in column}) == 1:
                    done[name] = images.stack(column)
        rest = collate([{key: it[key] for key in it if key not in done} for it in samples]) | done
        return {key: rest[key] for key in samples[0]}

    @property
    def views(self) -> object:
        """The names and recipes of its images."""
        return self._views, self._outputs

    @property
    def has_followed_paths(self) -> bool:
        """Whether this thread has met a record that names a file."""
        return self._state.has_followed_paths

    @property
    def _state(self) -> _State:
        return _states.get(self) or _states.setdefault(self, _State())

    def _read(self, indices: Sequence[int], plan: Any) -> list[_Read]:
        with _reading():
            records = self.rows.read(indices, plan)
        return list(map(self._prepare, indices, records))

    def _prepare(self, index: int, record: Record) -> _Read:
        if isinstance(record, Damage) or self._fields is None:
            return _Read(record, record, [])
        try:
            sample = {
                name: None if field.decoder._KIND == "image" else self._convert(record, field)
                for name, field in self._fields.items()
            }
            return _Read(record, sample, [self._image(index, record, it) for it in self._columns])
        except Damage as damage:
            return _Read(record, damage, [])

    def _image(self, index: int, record: dict[str, Any], field: Field) -> bytes | _Named:
        value = _columns.unwrap_image(_value(record, field))
        if isinstance(value, bytes):
            return value
        if isinstance(value, _storage.File | str) and value:
            url = value if isinstance(value, str) else value.url
            self._state.has_followed_paths = True
            return _Named(url, self.rows.fetch(index, value))
        cause = f"it must be a path or an image file's bytes, got {_columns.brief(value)}"
        raise _fault(field, cause)

    def _sample(
        self, read: _Read, batch: images.Batch | None, row: int, index: int, seed: int
    ) -> dict[str, Any]:
        if isinstance(sample := read.sample, Damage):
            raise sample
        if batch is not None:
            contents: Any = read.images
            stamps = self._constant_stamps
            # A record never changes, but a file that it names may.
            if _Named in map(type, contents):
                contents = list(map(_content, contents))
                stamps = list(map(xxhash.xxh3_64_intdigest, contents))
            decoded = batch.decode(row, index, contents, stamps, seed)
            if isinstance(decoded, tuple):
                column, cause = decoded
                if isinstance(named := read.images[column], _Named):
                    raise Damage(f"{_storage.shown(named.url)!r}: {cause}")
                raise _fault(self._columns[column], cause)
            sample.update(zip(self._views, decoded, strict=True))
        return sample

    def _convert(self, record: dict[str, Any], field: Field) -> Any:
        kind, value = field.decoder._KIND, _value(record, field)
        if kind == "json" and self.rows.is_parsed and isinstance(value, str):
            return value
        try:
            return values.CONVERTERS[kind](value)
        except (TypeError, ValueError) as error:
            raise _fault(field, str(error)) from None

    def _name_of(self, index: int, record: Record) -> str:
        parts = [f"sample {index}", self.rows.describe(index)]
        if isinstance(record, dict) and "__key__" in record:
            parts.append(f"named {_columns.brief(record['__key__'])}")
        return ", ".join(filter(None, parts))

    def _refusal(self, index: int, record: Record, damage: Damage) -> SampleError:
        error = SampleError(f"{self._name_of(index, record)}: {damage}", index)
        error.add_note('Mend or remove the record, or set on_error to "skip" or "replace".')
        if isinstance(cause := damage.__cause__, FileNotFoundError):
            error.__cause__ = cause  # By which the trainer tells a worker that lacks the data.
        return error


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    start = time.perf_counter()
    try:
        with _source_base.awaiting_storage():
            yield
    finally:
        _source_base.count(_source_base.FileWork(time.perf_counter() - start))


def _value(record: dict[str, Any], field: Field) -> Any:
    kind, is_null = field.decoder._KIND, False
    for key in field.keys:
        if (value := record.get(key)) is None:  # type: ignore[call-overload]
            is_null |= key in record
        elif type(value) is bytes and kind != "bytes" and str(key).endswith(".gz"):
            try:
                return values.gunzipped(value)
            except ValueError as error:
                raise _fault(field, str(error)) from None
        else:
            return value
    if not is_null:
        raise Damage(f"it has no {field.decoder._key!r}; a source with no fields shows every key")
    if kind not in ("float", "json"):
        raise _fault(field, "it has no value")
    return None


def _content(image: bytes | _Named) -> bytes:
    if isinstance(image, bytes):
        return image
    try:
        with _reading():
            return image.content.result()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Damage(f"{_storage.shown(image.url)!r}: {cause}") from error


def _fault(field: Field, cause: str) -> Damage:
    return Damage(f"{field.decoder._key!r}: {cause}")


def _collate_stored(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Stored values may be absent, null or lists of any length, so only numbers are stacked."""
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: [record.get(key) for record in records] for key in keys}
    return {key: collate(it) if _are_numbers(it) else it for key, it in columns.items()}


def _are_numbers(column: list[Any]) -> bool:
    """Such as one array holds exactly."""
    kinds = set(map(type, column))
    if kinds == {int, float}:
        return all(type(it) is float or abs(it) <= 2**53 for it in column)
    if kinds == {int}:
        return all(-(2**63) <= it < 2**63 for it in column)
    return kinds in ({float}, {bool})
