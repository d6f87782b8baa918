"""Reads the examples of any dataset that is to be packed, and checks their tokens."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline import _columns, _native, _source_base
from feedline._imports import imported

Integers = NDArray[np.integer]

_KEYS = ("input_ids", "labels", "attention_mask")


class Example(NamedTuple):
    input_ids: Integers
    labels: Integers
    padding: int  # How many tokens its attention_mask has taken out.


class BadExample(Exception):
    """Its text follows the example's name."""


def tokens_of(example: object) -> Example:
    if not isinstance(example, Mapping) or example.get("input_ids") is None:
        found = list(example) if isinstance(example, Mapping) else example
        raise BadExample(
            f'must be a mapping with "input_ids", got {_columns.brief(found)}; tokenize it first'
        )
    input_ids = labels = _integers(example, "input_ids")
    if example.get("labels") is not None:
        labels = _integers(example, "labels", len(input_ids))
    if example.get("attention_mask") is not None:
        mask = _integers(example, "attention_mask", len(input_ids))
        if padding := len(mask) - int(np.count_nonzero(mask)):
            return Example(input_ids[mask != 0], labels[mask != 0], padding)
    return Example(input_ids, labels, 0)


def _integers(example: Mapping[str, Any], key: str, size: int | None = None) -> Integers:
    value = example[key]
    if type(value) is not list or not _native.copy_integers(
        value, array := np.empty(len(value), np.int64)
    ):
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadExample(f"has {key!r} that is no list of integers: {error}") from None
        kinds = "biuf" if key == "attention_mask" else "iu"
        if array.ndim != 1 or (array.dtype.kind not in kinds and array.size):
            raise BadExample(
                f"has {key!r} of shape {array.shape} and type {array.dtype}; it must be one row of "
                "integers, with one for each token"
            )
    if size is not None and len(array) != size:
        raise BadExample(
            f"has {size} 'input_ids' and {len(array)} {key!r}; it must have one for each token"
        )
    return array if array.size else np.empty(0, np.int64)


class ExampleReader:
    """Asks for several in one call, where the dataset has one."""

    def __init__(self, dataset: Any) -> None:
        columns = _as_arrow(dataset)
        self._is_arrow = columns is not None
        self.dataset = dataset if columns is None else columns

    def read(self, indices: list[int]) -> list[Any]:
        """What the dataset raises has a note that names the example."""
        if self._is_arrow:
            return _examples_in(self.dataset[indices])
        if _source_base.fetches_in_bulk(self.dataset):
            try:
                examples = self.dataset.__getitems__(indices)
            except Exception:
                examples = None  # One at a time, then, to learn which is to blame.
            if isinstance(examples, Sequence) and len(examples) == len(indices):
                return list(examples)
        return list(map(self._one, indices))

    def _one(self, index: int) -> Any:
        try:
            return self.dataset[index]
        except Exception as error:
            name_in(error, index)
            raise


def name_in(error: BaseException, index: int) -> None:
    error.add_note(f"While reading example {index} of the dataset that is packed.")


def _as_arrow(dataset: Any) -> Any:
    """A Hugging Face dataset's lists of tokens as they are stored, if indexing only converts them.

    It would otherwise make a Python int of each token, and decode the other columns.
    """
    datasets = imported("datasets")
    if type(dataset) is not getattr(datasets, "Dataset", None):
        return None
    import pyarrow as pa

    form, schema = dataset.format, dataset.data.schema
    shown = dataset.column_names if form["output_all_columns"] else form["columns"]
    keys = [key for key in _KEYS if key in shown]
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    if form["type"] == "custom" or "input_ids" not in keys:
        return None
    if not all(isinstance(schema.field(key).type, lists) for key in keys):
        return None
    return dataset.with_format("arrow", columns=keys)


def _examples_in(table: Any) -> list[dict[str, Any]]:
    keys = [key for key in _KEYS if key in table.column_names]
    columns = [
        [it.values.to_numpy(zero_copy_only=False) if it.is_valid else None for it in table[key]]
        for key in keys
    ]
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]
