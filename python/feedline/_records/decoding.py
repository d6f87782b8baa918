"""Makes samples and batches of the records that Python reads."""

import os
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import xxhash

from feedline import _columns, _storage, decode
from feedline._batch.collate import collate
from feedline._errors import SampleError
from feedline._records import images, media, padding, values
from feedline._records.extents import reading
from feedline._records.fields import Field, file_fault
from feedline._records.files import Damage, Record
from feedline._records.rows import MOST_FILE_BYTES, Rows
from feedline._source_base import Form


class _Named(NamedTuple):
    """An image file that a record names, on its way."""

    url: str
    content: Future[bytes]


class _Read(NamedTuple):
    record: Record
    sample: dict[str, Any] | Damage  # Its images, audio and video are yet to be decoded.
    images: list[bytes | _Named]  # For each image column.
    media: list[media.Stored]  # For each field of audio or video.


class _State(threading.local):
    def __init__(self) -> None:
        self.expected: dict[int, list[_Read]] = {}  # A batch may have an index twice.
        self.decoders: images.Decoders | None = None
        self.media_decoders: media.Decoders | None = None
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
        self._media = {
            name: it for name, it in (fields or {}).items() if isinstance(it.decoder, decode._Media)
        }
        self._keys = decode._sample_keys({name: it.decoder for name, it in (fields or {}).items()})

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
        if self._outputs and state.decoders is None:
            state.decoders = images.Decoders(self._outputs, self._name, len(self.rows))
        if self._media and state.media_decoders is None:
            state.media_decoders = media.Decoders(self._media)
        batch = images.Batch(len(indices), form)
        for row, (index, seed) in enumerate(zip(indices, seeds, strict=True)):
            read = reads[row] or next(others)
            begin_row(row)
            try:
                yield self._sample(read, state, batch, row, index, seed)
            except Damage as damage:
                yield self._refusal(index, read.record, damage)
            except _storage.StorageError as error:
                error.add_note(f"It is named by {self._name_of(index, read.record)}.")
                raise

    def collate(self, samples: list[Any], *, is_as_decoded: bool) -> Any:
        """As the default does, but audio is padded, JSON stays whole, and images may be stacked."""
        if self._fields is None and is_as_decoded:
            return _collate_stored(samples)
        kinds, fields = set(map(type, samples)), self._fields or {}
        if kinds == {tuple} and images.Row in map(type, samples[0]):  # An image and its label.
            named = [dict(zip(fields, sample, strict=True)) for sample in samples]
            return tuple(self.collate(named, is_as_decoded=True).values())
        if kinds != {dict}:
            return collate(samples)
        audio = [name for name, it in self._media.items() if it.decoder._KIND == "audio"]
        samples = padding.padded(samples, audio)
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
        """The names and recipes of its images and videos."""
        videos = [(name, it.decoder) for name, it in self._media.items()]
        recipes = [
            (name, it._frames, it._frame_output())
            for name, it in videos
            if type(it) is decode.Video
        ]
        return self._views, self._outputs, recipes

    @property
    def has_followed_paths(self) -> bool:
        """Whether this thread has met a record that names a file."""
        return self._state.has_followed_paths

    @property
    def _state(self) -> _State:
        return _states.get(self) or _states.setdefault(self, _State())

    def _read(self, indices: Sequence[int], plan: Any) -> list[_Read]:
        with reading():
            records = self.rows.read(indices, plan)
        return list(map(self._prepare, indices, records))

    def _prepare(self, index: int, record: Record) -> _Read:
        if isinstance(record, Damage) or self._fields is None:
            return _Read(record, record, [], [])
        try:
            sample = dict.fromkeys(self._keys)
            for name, field in self._fields.items():
                if field.decoder._KIND in values.CONVERTERS:
                    sample[name] = self._convert(record, field)
            pictures = [self._image(index, record, it) for it in self._columns]
            stored = [media.find(self.rows, index, record, it) for it in self._media.values()]
        except Damage as damage:
            return _Read(record, damage, [], [])
        if any(map(media.is_named, stored)):
            self._state.has_followed_paths = True
        return _Read(record, sample, pictures, stored)

    def _image(self, index: int, record: dict[str, Any], field: Field) -> bytes | _Named:
        value = _columns.unwrap_file(field.value(record))
        if isinstance(value, bytes):
            return value
        if isinstance(value, _storage.File | str) and value:
            url = value if isinstance(value, str) else value.url
            self._state.has_followed_paths = True
            storage, place = self.rows.locate(index, url)
            wanted = place if isinstance(value, str) else value
            return _Named(url, storage.fetch(wanted, MOST_FILE_BYTES))
        raise field.fault(
            f"it must be a path or an image file's bytes, got {_columns.brief(value)}"
        )

    def _sample(
        self, read: _Read, state: _State, batch: images.Batch, row: int, index: int, seed: int
    ) -> dict[str, Any]:
        if isinstance(sample := read.sample, Damage):
            raise sample
        if state.decoders is not None:
            contents: Any = read.images
            stamps = self._constant_stamps
            # A record never changes, but a file that it names may.
            if _Named in map(type, contents):
                contents = list(map(_content, contents))
                stamps = list(map(xxhash.xxh3_64_intdigest, contents))
            decoded = state.decoders.decode(index, contents, stamps, seed, batch, row)
            if isinstance(decoded, tuple):
                column, cause = decoded
                if isinstance(named := read.images[column], _Named):
                    raise file_fault(named.url, cause)
                raise self._columns[column].fault(cause)
            sample.update(zip(self._views, decoded, strict=True))
        if state.media_decoders is not None:
            sample.update(state.media_decoders.decode(read.media, seed, batch, row))
        return sample

    def _convert(self, record: dict[str, Any], field: Field) -> Any:
        kind, value = field.decoder._KIND, field.value(record)
        if kind == "json" and self.rows.is_parsed and isinstance(value, str):
            return value
        try:
            return values.CONVERTERS[kind](value)
        except (TypeError, ValueError) as error:
            raise field.fault(str(error)) from None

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


def _content(image: bytes | _Named) -> bytes:
    if isinstance(image, bytes):
        return image
    try:
        with reading():
            return image.content.result()
    except (OSError, ValueError) as error:
        raise file_fault(image.url, error) from error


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
