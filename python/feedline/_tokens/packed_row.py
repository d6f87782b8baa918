"""A sample of the "transformers" style, which every default collation makes a safe batch of."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from feedline._batch.collate import collate
from feedline._imports import when_whole
from feedline._tokens import attention


class PackedRow(dict[str, Any]):
    """Its batch has fields that no stacking gives: flash attention's lengths."""

    @staticmethod
    def _collate(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Fields that other code has added to the samples are collated too."""
        batch: dict[str, Any] = collate(_stackable(samples))
        return batch | attention.fields_for_positions(batch["position_ids"])


class _NoCache(str):
    """A row's `use_cache`, which is still collated to False if the row is copied to a plain dict.

    False itself would be stacked, and models refuse an array there. It is an empty string because
    that is false, and because Trainer, which turns the cache off itself, leaves strings out.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return "False"

    @staticmethod
    def _collate(values: Sequence[object], *, collate_fn_map: Any = None) -> bool:
        return False


NO_CACHE = _NoCache()


def collate_to_tensors(
    samples: Sequence[Mapping[str, Any]], *, collate_fn_map: Any = None
) -> dict[str, Any]:
    import torch

    if "position_ids" not in samples[0]:
        raise ValueError(
            f"these rows have {list(samples[0])}, and no position_ids to keep documents apart; "
            'they need style="transformers", and Trainer needs a model that takes position_ids'
        )
    batch: dict[str, Any] = torch.utils.data.default_collate(_stackable(samples))
    for name, value in attention.fields_for_positions(batch["position_ids"].numpy()).items():
        batch[name] = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
    return batch


def _stackable(samples: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{name: sample[name] for name in sample if name != "use_cache"} for sample in samples]


def _teach(collation: ModuleType) -> None:
    collation.default_collate_fn_map[PackedRow] = collate_to_tensors
    collation.default_collate_fn_map[_NoCache] = _NoCache._collate


when_whole("torch.utils.data._utils.collate", _teach)
