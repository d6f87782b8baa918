"""The fields that a batch of token rows has, in each of the styles that models take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline import _native
from feedline._batch import arena
from feedline._tokens import attention

Tokens = NDArray[np.int64]

IGNORED = -100
_FIELDS = {
    "plain": ("input_ids", "targets"),
    "documents": ("input_ids", "targets", "position_ids", "segment_ids"),
    "transformers": ("input_ids", "labels", "position_ids"),
}


def checked(style: object) -> str:
    if not isinstance(style, str) or style not in _FIELDS:
        raise ValueError(f'style must be "plain", "documents" or "transformers", not {style!r}')
    return style


def finish(
    style: str,
    input_ids: Tokens,
    answers: Tokens,
    begins: NDArray[np.bool_] | None,
    filled: ArrayLike | None = None,
) -> dict[str, Any]:
    """The batch of these rows, in which no answer lies in another document than its question.

    `answers` are the unshifted labels for "transformers", and otherwise the token after each. They
    are changed in place. `begins` marks each document's first token, and has a last column for the
    token after the row. `filled` counts each row's tokens before its padding.
    """
    count, length = input_ids.shape
    fields = _FIELDS[style]
    arrays = [
        input_ids,
        answers,
        *(arena.empty((count, length), answers.dtype) for _ in fields[2:]),
    ]
    batch: dict[str, Any] = dict(zip(fields, arrays, strict=True))
    lengths = _native.mark_documents(
        np.zeros((count, length + 1), bool) if begins is None else begins,
        np.full(count, length, np.int64) if filled is None else np.asarray(filled, np.int64),
        answers,
        batch.get("position_ids"),
        batch.get("segment_ids"),
        style == "transformers",
    )
    return batch | attention.fields_for_lengths(lengths) if style == "transformers" else batch


def finish_row(
    style: str, input_ids: Tokens, answers: Tokens, begins: NDArray[np.bool_], filled: int
) -> dict[str, Any]:
    """As finish(), for one row. It gives a sample, which keeps these arrays."""
    fields = _FIELDS[style]
    numbers = [np.empty(len(input_ids), np.int64) for _ in fields[2:]]
    positions, segments, *_ = *(it[None] for it in numbers), None, None
    counts, are_labels = np.array([filled], np.int64), style == "transformers"
    _native.mark_documents(begins[None], counts, answers[None], positions, segments, are_labels)
    return _sample(style, [input_ids, answers, *numbers])


def rows(style: str, batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The batch's samples, each with arrays of its own."""
    columns = [batch[name] for name in _FIELDS[style]]
    return [_sample(style, [it.copy() for it in row]) for row in zip(*columns, strict=True)]


def _sample(style: str, arrays: list[Tokens]) -> dict[str, Any]:
    fields = zip(_FIELDS[style], arrays, strict=True)
    if style != "transformers":
        return dict(fields)
    # Importing it adds to torch's collation, which only a process with such rows should see.
    from feedline._tokens.packed_row import NO_CACHE, PackedRow

    return PackedRow(fields, use_cache=NO_CACHE)
