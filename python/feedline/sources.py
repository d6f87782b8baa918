"""Sources: datasets that feedline reads and decodes itself, a batch at a time."""

import copy as _copy
import functools as _functools
import os as _os
import typing as _typing
from collections import abc as _abc

from feedline import _arguments, _columns, _native, _source_base, _storage
from feedline import decode as _decode
from feedline._records import blocks as _record_blocks
from feedline._records import decoding as _decoding
from feedline._records import fields as _record_fields
from feedline._records import file_rows as _file_rows
from feedline._records import files as _files
from feedline._records import image_folder as _image_folder
from feedline._records import lines as _lines
from feedline._records import media as _media
from feedline._records import padding as _padding
from feedline._records import parquet as _parquet
from feedline._records import tables as _tables
from feedline._records import tar as _tar
from feedline._records.readers import _Loaders
from feedline._records.source import Source as _Source
from feedline._tokens.source import Tokens

__all__ = ["ImageFolder", "ImageList", "JsonLines", "Parquet", "Table", "Tar", "Tokens"]

_Path = str | bytes | _os.PathLike[str] | _os.PathLike[bytes]
_Folder = str | _os.PathLike[str] | None
_Options = _abc.Mapping[str, _typing.Any] | None
_Fields = _abc.Mapping[str, _decode._Decoder] | None


class _ImageSource(_Source):
    _with_sidecars: _native.Source | None = None

    def __init__(self, transform: _decode._Transform, layout: str, cache_bytes: int) -> None:
        """Listing can take minutes, so the arguments are checked first."""
        self._image = _decode.Image("", transform, layout=layout)
        self._cache_bytes = _arguments.whole("cache_bytes", cache_bytes, range(2**46))
        self._callables = self._image._callables
        self._loaders = _Loaders()

    def _of_local(self, listing: _native.Listing) -> _native.Source:
        outputs = [self._image._output(0, ""), _decode.Int("")._output(0, "")]
        return _native.Source([listing], outputs, self._cache_bytes)

    def _refuse_cache(self) -> None:
        if self._cache_bytes:
            raise ValueError("cache_bytes is for local files; to keep remote ones, give cache_dir")

    @_functools.cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each (path, label). It is a copy: to load other files, make an ImageList."""
        return self._samples()

    @_functools.cached_property
    def targets(self) -> list[int]:
        """Each label. It is a copy, like `samples`."""
        return [label for _, label in self._samples()]

    def _samples(self) -> list[tuple[str, int]]:
        return self._source_reader().paths_and_labels()

    def _sample(self, index: int) -> tuple[_typing.Any, _typing.Any]:
        image, label = super()._sample(index)
        return _apply(self._callables, image), label

    def _has_callables(self) -> bool:
        return bool(self._callables)

    def _as_counted(self, size: object) -> "_ImageSource":
        if self._with_sidecars is None or size != len(self._with_sidecars):
            return self
        other = _copy.copy(self)
        other._source, other._with_sidecars = self._with_sidecars, self._native_source()
        other._loaders = _Loaders()
        return other


def _apply(steps: _abc.Iterable[_decode._Step], value: _typing.Any) -> _typing.Any:
    for step in steps:
        value = step(value)
    return value


class ImageList(_ImageSource):
    """Image files, by path or URL, with an integer label each.

    Images are RGB, uint8 unless `transform` ends with Normalize, and in `layout` "HWC" or "CHW".
    Callables may follow the ops, and the first gets that image as a NumPy array. Each host keeps up
    to `cache_bytes` of the images decoded.
    """

    def __init__(
        self,
        paths: _abc.Iterable[_Path],
        labels: _abc.Iterable[int],
        transform: _decode._Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
        storage_options: _Options = None,
        cache_dir: _Folder = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        for name, values in (("paths", paths), ("labels", labels)):
            if isinstance(values, str | bytes) or not isinstance(values, _abc.Iterable):
                raise TypeError(f"{name} must be a sequence, one for each sample, got {values!r}")
        super().__init__(transform, layout, cache_bytes)
        storage = _storage.Storage(storage_options, cache_dir, cache_dir_bytes)
        encoded = [_columns.encode_path(f"paths[{i}]", it) for i, it in enumerate(paths)]
        numbers = [_columns.label(f"labels[{i}]", it) for i, it in enumerate(labels)]
        if _tables.has_urls(encoded):
            self._refuse_cache()
            self._source = _tables.open_image_list(encoded, numbers, self._image, storage)
        else:
            self._source = self._of_local(_native.list_files(encoded, numbers))


class ImageFolder(_ImageSource):
    """Like ImageList, for the images under `root`/CLASS/, in torchvision's classes and order."""

    classes: list[str]
    class_to_idx: dict[str, int]

    def __init__(
        self,
        root: _Path,
        transform: _decode._Transform = None,
        *,
        layout: str = "HWC",
        cache_bytes: int = 0,
        storage_options: _Options = None,
        cache_dir: _Folder = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        super().__init__(transform, layout, cache_bytes)
        storage = _storage.Storage(storage_options, cache_dir, cache_dir_bytes)
        text = _os.fsdecode(_columns.encode_path("root", root))
        if _storage.is_url(text):
            self._refuse_cache()
            self.classes, files, labels = _image_folder.list_folder(storage, text)
            self._source = _tables.open_images(files, labels, self._image, storage)
        else:
            is_file_url = text.startswith("file://")
            path = _storage.urls.local_path(text) if is_file_url else _os.path.expanduser(text)
            self.classes, listing, with_sidecars = _native.list_folder(_os.fsencode(path))
            self._source = self._of_local(listing)
            self._with_sidecars = None if with_sidecars is None else self._of_local(with_sidecars)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}


class _DictSource(_Source):
    def __init__(self, fields: _Fields, transform: _decode._Step | None) -> None:
        if isinstance(transform, _abc.Sequence):
            raise TypeError(
                f"transform must be callable, got {transform!r}; ops go in decode.Image(key, ops)"
            )
        self._transform = _arguments.function_or_none("transform", transform)
        checked = {} if fields is None else _decode._checked(fields)
        self._callables = {name: it._callables for name, it in checked.items()}  # For every field.
        self._audio = [name for name, it in checked.items() if isinstance(it, _decode.Audio)]
        self._time_axes = {
            name: it._TIME_AXIS for name, it in checked.items() if isinstance(it, _decode._Media)
        }

    def collate_fn(self, samples: _abc.Sequence[_typing.Any]) -> _typing.Any:
        """torch's default collation, after padding the audio. It is for torch's DataLoader."""
        from torch.utils.data import default_collate

        return default_collate(_padding.padded(samples, self._audio))

    def _has_callables(self) -> bool:
        return self._transform is not None or any(self._callables.values())

    def _finish(self, sample: dict[_typing.Any, _typing.Any]) -> _typing.Any:
        if not self._has_callables():
            return sample
        return _padding.keeping_lengths(self._transformed, sample, self._time_axes)

    def _transformed(self, sample: dict[_typing.Any, _typing.Any]) -> _typing.Any:
        for name, steps in self._callables.items():
            sample[name] = _apply(steps, sample[name])
        return sample if self._transform is None else self._transform(sample)

    def _names(self) -> tuple[str, ...]:
        return tuple(self._callables)


class Table(_DictSource):
    """The rows of a dict of sequences, or of a pandas or Arrow table. Each sample is a dict.

    `fields` maps each name in a sample to one of feedline.decode, and only their columns are read.
    With none, a sample is the row as it is stored. `transform` is a function of the sample.
    """

    def __init__(
        self,
        columns: _typing.Any,
        fields: _Fields = None,
        *,
        transform: _decode._Step | None = None,
        storage_options: _Options = None,
        cache_dir: _Folder = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        super().__init__(fields, transform)
        storage = _storage.Storage(storage_options, cache_dir, cache_dir_bytes)
        self._stored: dict[_abc.Hashable, _typing.Any] | None = None
        self._loaders = _Loaders()
        if fields is None:
            self._stored = _columns.take(columns, _columns.names_of(columns))
        else:
            self._source = _tables.open_table(columns, fields, storage)

    def _size(self) -> int:
        return super()._size() if self._stored is None else len(next(iter(self._stored.values())))

    def _sample(self, index: int) -> _typing.Any:
        if self._stored is None:
            return self._finish(super()._sample(index))
        return self._finish({key: _columns.own_copy(it[index]) for key, it in self._stored.items()})

    def _adds_to_read(self) -> bool:
        return self._has_callables() or self._stored is not None

    def _expect(self, indices: _abc.Sequence[int], plan: _typing.Any = None) -> None:
        if self._stored is None:
            super()._expect(indices)

    def _collation(self) -> _abc.Callable[[list[_typing.Any]], _typing.Any] | None:
        return super()._collation() if self._stored is None else None


class _FileSource(_DictSource):
    _FILES: _typing.ClassVar[type[_files.RecordFiles]]
    _NAMING_KEYS: _typing.ClassVar[tuple[str, ...]] = ()  # By which an error names a record.
    _source: _decoding.Decoding

    def __init__(
        self,
        files: _Path | _abc.Sequence[_Path],
        fields: _Fields = None,
        *,
        transform: _decode._Step | None = None,
        shuffle_bytes: int = 2**29,
        storage_options: _Options = None,
        cache_dir: _Folder = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        """`files` is a path or URL, a folder, a glob, a brace range, or a list of them.

        `fields` maps each name in a sample to one of feedline.decode. With none, a sample is the
        record as it is stored. `transform` is a function of the sample. A loader shuffles records
        within windows of `shuffle_bytes`, which are made of blocks from all over the files.
        """
        super().__init__(fields, transform)
        shuffle_bytes = _arguments.whole("shuffle_bytes", shuffle_bytes, range(1, 2**42))
        storage = _storage.Storage(storage_options, cache_dir, cache_dir_bytes)
        keys = [*(it._key for it in fields.values()), *self._NAMING_KEYS] if fields else None
        stored = _record_blocks.Stored(self._FILES(storage, files, keys), shuffle_bytes)
        stored.files.keys_in_part = _media.keys_read_in_part(list((fields or {}).values()))
        self._rows = _file_rows.FileRows(stored, is_lines=isinstance(self, JsonLines))
        own = {name: _record_fields.Field.of(it) for name, it in (fields or {}).items()}
        self._source = _decoding.Decoding(self._rows, own or None)

    def _read(
        self,
        indices: _abc.Sequence[int],
        seeds: _abc.Sequence[int],
        begin_row: _abc.Callable[[int], None],
        form: _source_base.Form = _source_base.Form.SAMPLES,
    ) -> list[_typing.Any]:
        if not self._has_callables():
            return list(self._source.samples(indices, seeds, begin_row, form))
        rows = []
        for row in self._source.samples(indices, seeds, begin_row, _source_base.Form.SAMPLES):
            try:
                rows.append(row if isinstance(row, Exception) else self._finish(row))
            except KeyboardInterrupt:
                raise
            except BaseException as failure:
                rows.append(failure)
        return rows

    def _adds_to_read(self) -> bool:
        return False

    def _seeds(self, indices: _abc.Sequence[int], places: tuple[int, int, int] | None) -> list[int]:
        """A record's place in the block order depends on the ranks, so its index stands in."""
        if places is None:
            return super()._seeds(indices, None)
        return _native.derive_seeds(places[0], indices)

    def _reads_only_versions(self) -> bool:
        return not self._has_callables() and not self._source.has_followed_paths

    def _replacement(self, index: int, attempt: int, failed: int) -> int:
        return self._rows.replacement(index, attempt)

    def _blocks(self) -> _record_blocks.Stored | None:
        """A subclass with a length of its own has other indices than the records'."""
        return self._rows.stored if len(self) == len(self._rows) else None


class Tar(_FileSource):
    """WebDataset's shards. A record is the neighbouring members that share a name, by extension."""

    _FILES = _tar.TarFiles
    _NAMING_KEYS = ("__key__",)


class Parquet(_FileSource):
    """A record is a row, and only the columns that `fields` name are read."""

    _FILES = _parquet.ParquetFiles


class JsonLines(_FileSource):
    """A record is a line, which holds a JSON object."""

    _FILES = _lines.LineFiles
