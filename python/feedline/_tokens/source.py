"""Windows of token files, as a dataset."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import _arguments, _source_base, _storage
from feedline._batch import arena
from feedline._errors import SampleError
from feedline._tokens import finding, formats, styles
from feedline._tokens.windows import Corpus, Damage, Windows

_INT64 = np.dtype(np.int64)
_LENGTHS = range(1, 2**31)
_STREAMED_TOKENS = 1 << 14  # A smaller batch is better left in the cache.


class _Expected(threading.local):
    """The samples that a subclass's __getitem__ is about to ask for."""

    def __init__(self) -> None:
        self.samples: dict[int, dict[str, Any] | SampleError] = {}


_expected: "weakref.WeakKeyDictionary[Windows, _Expected]" = weakref.WeakKeyDictionary()


class Tokens(_source_base.BatchSource):
    """Consecutive windows of `length` tokens, from files that are read as if joined.

    `files` are Megatron .bin and .idx pairs, llm.c files, .npy arrays, or raw files of `dtype`.
    Window i starts at token i * length. A sample is a dict of int64 arrays, which `style` chooses:

    - "plain": input_ids, and targets, the token after each.
    - "documents": those, position_ids and segment_ids. A document's last target is -100.
    - "transformers": input_ids, position_ids and labels, batched so that model(**batch) keeps
      attention inside each document.

    Documents end where an .idx says, and after each `eos` token.
    """

    __module__ = "feedline.sources"

    def __init__(
        self,
        files: Any,
        length: int,
        *,
        dtype: Any = None,
        eos: int | None = None,
        style: str = "plain",
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_bytes: int | None = None,
    ) -> None:
        length = _arguments.whole("length", length, _LENGTHS)
        dtype = formats.checked_dtype(dtype)
        eos = _arguments.whole_or_none("eos", eos)
        self._style = styles.checked(style)
        storage = _storage.Storage(storage_options, cache_dir, cache_dir_bytes)
        described = formats.describe(storage, finding.find(storage, files), dtype)
        shards = [it for it in described if it.tokens]
        for shard in shards:
            _check_ends_of_documents(shard, eos, self._style)
        is_shifted = self._style != "transformers"
        self._windows = Windows([Corpus(storage, shards, eos)], length, is_shifted=is_shifted)
        if not self._windows.size:
            others = f" and {len(described) - 1} more" if len(described) > 1 else ""
            raise ValueError(
                f"there are {sum(it.tokens for it in shards)} tokens in "
                f"{_storage.shown(described[0].file.url)!r}{others}, and one window of length "
                f"{length} needs {length + is_shifted}; give more files or a smaller length"
            )

    def __len__(self) -> int:
        return self._windows.size

    def __getitem__(self, index: int) -> dict[str, Any]:
        number = _source_base.checked_index(index, self._windows.size)
        expected = _expected.get(self._windows)
        sample = (expected and expected.samples.pop(number, None)) or self._sample(number)
        if isinstance(sample, SampleError):
            raise sample
        return sample

    def _expect(self, indices: Sequence[int], plan: Any = None) -> None:
        # A subclass with a length of its own has other indices than the windows'.
        if not self._is_plain() and len(self) == self._windows.size:
            samples = dict(zip(indices, self._read(indices, (), lambda _: None), strict=True))
            _expected.setdefault(self._windows, _Expected()).samples = samples

    def _read_batches(self, batches: Sequence[Sequence[int]]) -> list[Any]:
        """Python is slow between two reads, which empty the caches, so they are made in one go."""
        sizes = list(map(len, batches))
        row_bytes = self._windows.length * _INT64.itemsize
        if self._style != "plain" or any(it * row_bytes % arena.ALIGNMENT for it in sizes[:-1]):
            return [self._batch(indices, arena.empty) for indices in batches]
        input_ids, targets = self._batch(list(itertools.chain(*batches)), arena.empty).values()
        return [
            {"input_ids": input_ids[start:stop], "targets": targets[start:stop]}
            for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))
        ]

    def _read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: _source_base.Form = _source_base.Form.SAMPLES,
    ) -> list[Any]:
        try:
            samples: list[Any] = self._samples(indices) if indices else []
        except Damage:
            samples = list(map(self._sample, indices))
        for row in range(len(indices)):
            begin_row(row)
        return samples

    def _sample(self, index: int) -> dict[str, Any] | SampleError:
        try:
            return self._samples([index])[0]
        except Damage as damage:
            return SampleError(f"sample {index}: {damage}", index)

    def _samples(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        with arena.collating_into(None):
            batch = self._batch(indices, np.empty)
        if self._style != "plain":
            return styles.rows(self._style, batch)
        rows = zip(batch["input_ids"], batch["targets"], strict=True)
        return [{"input_ids": ids.copy(), "targets": targets.copy()} for ids, targets in rows]

    def _batch(self, indices: Sequence[int], empty: Callable[..., Any]) -> dict[str, Any]:
        windows = self._windows
        rows, length = shape = len(indices), windows.length
        input_ids, answers = empty(shape, _INT64), empty(shape, _INT64)
        if self._style == "plain":
            # Only a slot, which another process reads, is sure to be cold.
            is_streamed = input_ids.base is not None and rows * length >= _STREAMED_TOKENS
            windows.read(indices, input_ids, answers, None, is_streamed)
            return {"input_ids": input_ids, "targets": answers}
        begins = np.empty((rows, length + 1), bool)
        windows.read(indices, input_ids, answers, begins)
        return styles.finish(self._style, input_ids, answers, begins)

    def _joined(self, others: Sequence[object]) -> "Tokens | None":
        corpora, length = [], self._windows.length
        for it in (self, *others):
            if not isinstance(it, Tokens) or not it._is_plain():
                return None
            if (it._style, it._windows.length) != (self._style, length):
                return None
            corpora += it._windows.corpora
        joined = Tokens.__new__(Tokens)
        joined._style = self._style
        joined._windows = Windows(corpora, length, is_shifted=self._windows.is_shifted)
        return joined

    def _is_plain(self) -> bool:
        return _source_base.indexes_as(self, Tokens)

    def _has_callables(self) -> bool:
        return False

    def _reads_only_versions(self) -> bool:
        return True

    def _is_self_contained(self) -> bool:
        """A store's credentials come from the environment."""
        return type(self) is Tokens and self._windows.is_local

    def _stamp_check(self) -> _source_base.StampCheck:
        unchanged: set[_storage.File] = set()

        def is_unchanged(indices: list[int], *_: object) -> bool:
            if len(unchanged) == self._windows.file_count:
                return True
            for storage, files in self._windows.files_of(indices).items():
                unseen = list(files - unchanged)
                try:
                    if storage.stat_many([it.url for it in unseen]) != unseen:
                        return False
                except (OSError, _storage.StorageError):
                    return False
                unchanged.update(unseen)
            return True

        return is_unchanged


def _check_ends_of_documents(shard: formats.Shard, eos: int | None, style: str) -> None:
    if eos is None:
        if style != "plain" and shard.idx is None:
            raise ValueError(
                f"style={style!r} needs to know where documents end, and "
                f"{_storage.shown(shard.file.url)!r} has no .idx; give eos, the token that ends "
                "each document"
            )
    elif not (limits := np.iinfo(shard.dtype)).min <= eos <= limits.max:
        raise ValueError(
            f"eos={eos} cannot occur in {_storage.shown(shard.file.url)!r}, whose tokens are "
            f"{np.dtype(shard.dtype).name}; give the eos of the tokenizer that wrote it"
        )
