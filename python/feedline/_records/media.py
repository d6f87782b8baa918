"""Makes the audio and video fields of samples."""

import collections
import contextlib
import functools
import importlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from feedline import _columns, _native, _storage, decode
from feedline._batch.arena import Array
from feedline._errors import JobError
from feedline._media.content import FIRST_REQUEST_BYTES, Content, Unreadable
from feedline._records import extents, images
from feedline._records.extents import Extent
from feedline._records.fields import Field, file_fault
from feedline._records.files import alternatives
from feedline._records.rows import Rows
from feedline._source_base import Form

# Remote files up to these sizes are fetched whole, all of a batch's side by side.
_SMALL_BYTES = 1 << 20
_SMALL_IF_ALL_IS_DECODED_BYTES = 8 << 20
_FIRST_BRANCH = 1 << 32  # The ops of a sample's first image have its seed's low branches.


class _Named(NamedTuple):
    """A file that a record names."""

    place: str
    storage: _storage.Storage
    head: Future[tuple[_storage.File, bytes]] | None  # None for a local one.


class _Samples(NamedTuple):
    """Audio that is stored decoded."""

    array: Array
    rate: int


Stored = bytes | Extent | _Named | _Samples


def keys_read_in_part(decoders: Collection[decode._Decoder]) -> list[Hashable]:
    """Those whose values no decoder needs in memory."""
    keys = [(key, type(it)) for it in decoders for key in alternatives(it._key)]
    others = {key for key, kind in keys if not issubclass(kind, decode._Media)}
    return [key for key, _ in keys if key not in others and not str(key).endswith(".gz")]


def find(rows: Rows, index: int, record: dict[str, Any], field: Field) -> Stored:
    """It starts to fetch a remote file."""
    decoder, value = field.decoder, field.value(record)
    if isinstance(decoder, decode.Audio) and _columns.is_decoded_audio(value):
        return _samples(value, field)
    if isinstance(value := _columns.unwrap_file(value), bytes | Extent):
        return value
    if not (isinstance(value, str) and value):
        kind, got = _columns.FILE_KINDS[decoder._KIND], _columns.brief(value)
        raise field.fault(f"it must be a path or {kind} file's bytes, got {got}")
    storage, place = rows.locate(index, value)
    if not _storage.is_url(place):
        return _Named(place, storage, None)
    is_whole = isinstance(decoder, decode.Audio) and decoder._window is None
    small = _SMALL_IF_ALL_IS_DECODED_BYTES if is_whole else _SMALL_BYTES
    return _Named(place, storage, storage.fetch_head(place, FIRST_REQUEST_BYTES, small))


def is_named(stored: Stored) -> bool:
    return isinstance(stored, _Named)


def _samples(value: Mapping[str, Any], field: Field) -> _Samples:
    try:
        array = np.asarray(value["array"])
        rate = _columns.label("its sampling_rate", value["sampling_rate"])
    except (TypeError, ValueError) as error:
        raise field.fault(error) from None
    if array.dtype.kind != "f" or array.ndim not in (1, 2):
        got = f"{array.dtype} of shape {array.shape}"
        raise field.fault(f"its array must be floats, in one row for each channel, got {got}")
    return _Samples(array.astype(np.float32, copy=False), rate)


class Decoders:
    """One thread's."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._clips = functools.cache(functools.partial(_clips_of, fields))
        # A key's first Audio and first Video start at one place, and so on.
        seen, pairs = collections.Counter[Hashable](), []
        for decoder, _ in fields.values():
            pairs.append((decoder._key, seen[decoder._key, decoder._KIND]))
            seen[decoder._key, decoder._KIND] += 1
        self._branches = [
            _FIRST_BRANCH + branch
            for number, pair in enumerate(pairs)
            for branch in (2 * pairs.index(pair), 2 * number + 1)
        ]

    def decode(
        self, stored: list[Stored], seed: int, batch: images.Batch, row: int
    ) -> Iterator[tuple[str, Any]]:
        """The items that its fields add to a sample."""
        seeds = _native.derive_seeds(seed, self._branches)
        each = zip(self._fields.items(), stored, seeds[::2], seeds[1::2], strict=True)
        for (name, field), own, start_seed, ops_seed in each:
            position = (start_seed >> 11) / 2**53
            with _blaming(field, own):
                if isinstance(decoder := field.decoder, decode.Audio):
                    array, length = _audio(decoder, own, position)
                else:
                    array, length = self._video(name, own, position, ops_seed, batch, row)
            yield name, array
            yield decode._length_name(name), np.int64(length)

    def _video(
        self, name: str, stored: Stored, position: float, seed: int, batch: images.Batch, row: int
    ) -> tuple[Array, int]:
        video, clips = self._fields[name].decoder, self._clips(name, False)
        assert isinstance(video, decode.Video)
        if batch.form is Form.LEVELS and images.can_be_levels(clips.formats()):
            clips = self._clips(name, True)
        views = images.Views(name, clips.formats(), [video._channels_first], (video._frames,))
        place = images.Placement(batch, row, views)
        with _opened(stored) as content:
            start = 0.5 if video._is_centred else position
            length = clips.decode(content, start, seed, lambda *size: place([size])[0])
        return place.arrays[0], length


def _clips_of(fields: Mapping[str, Field], name: str, keeps_uint8: bool) -> Any:
    video = fields[name].decoder
    assert isinstance(video, decode.Video)
    return _reader("video").Clips(video._frame_output(), keeps_uint8, video._frames, video._fps)


def _audio(audio: decode.Audio, stored: Stored, position: float) -> tuple[Array, int]:
    wanted = audio._sample_rate, audio._window, position, audio._is_mono
    if isinstance(stored, _Samples):
        array = _reader("audio").convert(*stored, *wanted)
    else:
        with _opened(stored) as content:
            array = _reader("audio").read(content, *wanted)
    length = array.shape[-1]
    if audio._window is not None and length < audio._window:
        array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, audio._window - length)])
    return array, length


@functools.cache
def _reader(kind: str) -> Any:
    try:
        return importlib.import_module(f"feedline._media.{kind}")
    except ImportError as error:
        raise JobError(
            f'decoding {kind} needs a package that this host lacks: pip install "feedline[media]" '
            f"({error})"
        ) from None


@contextlib.contextmanager
def _opened(stored: Stored) -> Iterator[Content]:
    assert not isinstance(stored, _Samples)
    if not isinstance(stored, _Named):
        yield Content.of(stored) if isinstance(stored, bytes) else stored.content(is_timed=True)
        return
    with contextlib.ExitStack() as stack:
        try:
            if stored.head is None:
                content = stack.enter_context(extents.local_content(stored.place))
            else:
                with extents.reading():
                    file, head = stored.head.result()
                content = Extent(stored.storage, file, 0, file.size, head).content(is_timed=True)
        except ValueError as error:  # The path or the URL is malformed.
            raise Unreadable(str(error)) from None
        yield content


@contextlib.contextmanager
def _blaming(field: Field, stored: Stored) -> Iterator[None]:
    try:
        yield
    except (Unreadable, OSError) as error:
        if isinstance(stored, _Named):
            raise file_fault(stored.place, error) from error
        raise field.fault(error) from None
