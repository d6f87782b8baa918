"""The lengths of the examples that are to be packed: those given, or else found by reading."""

import contextlib
import secrets
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from feedline import _source_base
from feedline._records import file_rows
from feedline._records.blocks import Plan
from feedline._records.progress import progress_bar
from feedline._tokens.pack_examples import BadExample, ExampleReader, name_in, tokens_of
from feedline._tokens.pack_plan import Lengths

_READ_TOGETHER = 256
_BLOCKS_FETCHED = 4


def checked(given: Any, size: int, length: int) -> Lengths:
    """A copy of its own."""
    # NumPy would ask a Hugging Face column for its values one by one.
    is_lazy = hasattr(given, "__iter__") and not hasattr(given, "__array__")
    lengths = np.asarray(list(given) if is_lazy else given)
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise TypeError(
            "lengths must be a sequence of integers, one for each example, got "
            f"{type(given).__name__} of shape {lengths.shape} and type {lengths.dtype}"
        )
    if len(lengths) != size:
        raise ValueError(f"lengths has {len(lengths)} entries, but the dataset has {size} examples")
    if lengths[shortest := int(lengths.argmin())] < 0:
        raise ValueError(f"lengths[{shortest}] is {lengths[shortest]}, but none may be negative")
    if int(lengths.max()) > length:
        long = np.flatnonzero(lengths > length)
        others = f", as have {len(long) - 1:,} others, up to {lengths.max()}" * (len(long) > 1)
        raise _too_long(int(long[0]), int(lengths[long[0]]), length, others)
    return lengths.astype(np.int32)


def find(reader: ExampleReader, length: int) -> Lengths:
    lengths = np.empty(len(reader.dataset), np.int32)
    bar = progress_bar("finding lengths to pack", total=len(lengths), unit=" examples")
    with bar, contextlib.closing(_stretches(reader)) as stretches:
        for indices, plan in stretches:
            for index, example in zip(indices, _read(reader, indices, plan), strict=True):
                try:
                    count = len(tokens_of(example).input_ids)
                except BadExample as fault:
                    raise ValueError(f"example {index} {fault}") from None
                if count > length:
                    raise _too_long(index, count, length)
                lengths[index] = count
            bar.update(len(indices))
    return lengths


def _too_long(index: int, count: int, length: int, others: str = "") -> ValueError:
    return ValueError(
        f"example {index} has {count} tokens, which is more than a row's {length}{others}; Pack "
        "never cuts an example, so truncate, split or filter out the long ones, or raise length"
    )


def _read(reader: ExampleReader, indices: list[int], plan: Any) -> list[Any]:
    dataset = reader.dataset
    if isinstance(dataset, _source_base.BatchSource):
        dataset._expect(indices, plan)
    if (source := _source_base.plain(dataset)) is None:
        return reader.read(indices)
    examples = source._read(indices, source._seeds(indices, (0, 0, 0)), lambda _: None)
    for index, example in zip(indices, examples, strict=True):
        if isinstance(example, BaseException):
            name_in(example, index)
            example.add_note(
                "on_error applies only once Pack has the lengths, which it can be given."
            )
            raise example
    return examples


def _stretches(reader: ExampleReader) -> Generator[tuple[list[int], Any], None, None]:
    """Indices in their stored order, each with a plan that fetches a few blocks ahead."""
    dataset = reader.dataset
    stored = _source_base.blocks_of(dataset)
    if stored is None:
        yield from ((indices, None) for indices in _cut(0, len(dataset)))
        return
    blocks, name = stored.blocks(1, stored.is_ordered_by_counts), secrets.token_hex(8)
    every = [tuple(blocks.holding(first)) for first in blocks.starts[:-1].tolist()]
    # Blocks go in the order in which they came, which may be any among those fetched together.
    budget = 2 * _BLOCKS_FETCHED * int(blocks.costs.max())
    try:
        for number, (first, count, _) in enumerate(every):
            plan = Plan(every[number : number + _BLOCKS_FETCHED], 0, name, budget, False, False)
            yield from ((indices, tuple(plan)) for indices in _cut(first, first + count))
    finally:
        file_rows.forget(name)


def _cut(start: int, stop: int) -> Iterator[list[int]]:
    for first in range(start, stop, _READ_TOGETHER):
        yield list(range(first, min(first + _READ_TOGETHER, stop)))
