"""Whole examples, packed into rows of one length."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedline import _arguments, _native, _source_base
from feedline._errors import SampleError
from feedline._tokens import pack_lengths, styles
from feedline._tokens.pack_blocks import PackedBlocks
from feedline._tokens.pack_examples import BadExample, Example, ExampleReader, name_in, tokens_of
from feedline._tokens.pack_plan import Lengths, plan_freely

_MOST_LENGTH = 1 << 30


class Pack(_source_base.BatchSource):
    """A map-style dataset of rows of `length` tokens, each of whole examples and then padding.

    An example is a mapping with `input_ids`, and perhaps unshifted `labels`. Tokens where it has an
    `attention_mask` of 0 are left out. Each example is in exactly one row, except that an empty one
    is in none. Rows follow from `lengths`, which are found by reading the dataset if not given.
    """

    __module__ = "feedline"

    def __init__(
        self,
        dataset: Any,
        length: int,
        *,
        lengths: ArrayLike | None = None,
        pad_id: int = 0,
        style: str = "transformers",
    ) -> None:
        self._length = _arguments.whole("length", length, range(1, _MOST_LENGTH + 1))
        self._pad_id = _arguments.whole("pad_id", pad_id, range(2**63))
        self._style = styles.checked(style)
        _require_examples(dataset)
        self._reader = ExampleReader(dataset)
        if lengths is None:
            self._lengths = pack_lengths.find(self._reader, self._length)
        else:
            self._lengths = pack_lengths.checked(lengths, len(dataset), self._length)
        if not self._lengths.any():
            raise ValueError(f"there is nothing to pack: all {len(dataset)} examples are empty")
        stored = _source_base.blocks_of(dataset)
        self._stored = None if stored is None else PackedBlocks(stored, self._lengths, self._length)
        self._plan = (
            plan_freely(self._lengths, self._length) if self._stored is None else self._stored.plan
        )
        self._plan_digest = self._plan.digest()

    @property
    def lengths(self) -> Lengths:
        """Each example's count of tokens. Save it, and pass it as `lengths` the next time."""
        view = self._lengths.view()
        view.flags.writeable = False
        return view

    @property
    def fill(self) -> float:
        """The share of the rows' tokens that are not padding."""
        return int(self._lengths.sum(dtype=np.int64)) / (self._plan.rows * self._length)

    def __len__(self) -> int:
        return self._plan.rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = _source_base.checked_index(index, self._plan.rows)
        if _source_base.plain(self._reader.dataset) is None:
            indices = self._plan.examples_of(row)
            return self._row(row, indices, self._reader.read(indices))
        (sample,) = self._read([row], self._seeds([row], None), lambda _: None)
        if isinstance(sample, BaseException):
            raise sample
        return sample  # type: ignore[no-any-return]

    @staticmethod
    def collate_fn(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Makes torch tensors of "transformers" rows. It is for Trainer's `data_collator`."""
        from feedline._tokens.packed_row import collate_to_tensors

        return collate_to_tensors(rows)

    def _is_plain(self) -> bool:
        """Over any other dataset, each row runs the user's code, and so is loaded as a sample."""
        is_own = _source_base.indexes_as(self, Pack)
        return is_own and _source_base.plain(self._reader.dataset) is not None

    def _has_callables(self) -> bool:
        return not self._is_plain() or self._reader.dataset._has_callables()

    def _reads_only_versions(self) -> bool:
        return self._is_plain() and self._reader.dataset._reads_only_versions()

    def _blocks(self) -> PackedBlocks | None:
        return self._stored if len(self) == self._plan.rows else None

    def _digest(self) -> str:
        return self._plan_digest

    def _seeds(self, indices: Sequence[int], places: tuple[int, int, int] | None) -> list[int]:
        if places is None:
            return [random.getrandbits(64) for _ in indices]
        return _native.derive_seeds(places[0], indices)

    def _expect(self, indices: Sequence[int], plan: Any = None) -> None:
        source = self._reader.dataset
        if isinstance(source, _source_base.BatchSource) and len(self) == self._plan.rows:
            examples = [example for row in indices for example in self._plan.examples_of(row)]
            own = None if plan is None or self._stored is None else self._stored.translate(plan)
            source._expect(examples, own)

    def _replacement(self, index: int, attempt: int, failed: int) -> int:
        """A row of the blocks at hand, if the source would choose a record of those."""
        if self._stored is None:
            return index
        drawn = self._plan.examples_of(index)[0]
        near = self._reader.dataset._replacement(drawn, attempt, self._plan.examples_of(failed)[0])
        rows = self._stored.rows_near(near)
        return index if near == drawn else rows[index % len(rows)]

    def _read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: _source_base.Form = _source_base.Form.SAMPLES,
    ) -> list[Any]:
        members = list(map(self._plan.examples_of, indices))
        starts = [0, *itertools.accumulate(map(len, members))]
        own_seeds = itertools.chain.from_iterable(map(_native.derive_seeds, seeds, members))
        row_at = dict(zip(starts, range(len(indices)), strict=False))

        def begin_example(place: int) -> None:
            if (row := row_at.get(place)) is not None:
                begin_row(row)

        wanted = list(itertools.chain.from_iterable(members))
        read = self._reader.dataset._read(wanted, list(own_seeds), begin_example)
        rows = list[Any]()
        for row, own, start in zip(indices, members, starts, strict=False):
            examples = read[start : start + len(own)]
            try:
                rows.append(_failure_among(own, examples) or self._row(row, own, examples))
            except SampleError as error:
                rows.append(error)
        return rows

    def _row(self, row: int, indices: list[int], examples: list[Any]) -> dict[str, Any]:
        input_ids, answers = np.empty(self._length, np.int64), np.empty(self._length, np.int64)
        begins = np.zeros(self._length + 1, bool)
        shift, start = int(self._style != "transformers"), 0
        for index, example in zip(indices, examples, strict=True):
            try:
                tokens = tokens_of(example)
                if len(tokens.input_ids) != (count := self._lengths.item(index)):
                    raise _unforeseen(tokens, count)
            except BadExample as fault:
                raise SampleError(f"sample {row}: example {index} {fault}", row) from None
            stop = start + count
            input_ids[start:stop] = tokens.input_ids
            answers[start : stop - shift] = tokens.labels[shift:]
            begins[stop] = True
            start = stop
        input_ids[start:] = self._pad_id
        return styles.finish_row(self._style, input_ids, answers, begins, start)


def _require_examples(dataset: Any) -> None:
    kind = type(dataset)
    if not _source_base.is_indexed(dataset):
        is_splits = isinstance(dataset, Mapping)
        raise TypeError(
            "Pack needs a dataset that has __getitem__ and __len__ and is no stream, got "
            f"{kind.__module__}.{kind.__qualname__}" + "; pass one of its splits" * is_splits
        )
    if not len(dataset):
        raise ValueError("there is nothing to pack: the dataset has no examples")


def _failure_among(indices: list[int], examples: list[Any]) -> BaseException | None:
    for index, example in zip(indices, examples, strict=True):
        if isinstance(example, BaseException):
            name_in(example, index)
            return example
    return None


def _unforeseen(example: Example, count: int) -> BadExample:
    padding = f" besides {example.padding} that its attention_mask hides" * bool(example.padding)
    return BadExample(
        f"has {len(example.input_ids)} tokens{padding}, but its row was planned for {count}; "
        "lengths must be exact, and an example must have the same length each time it is read"
    )
