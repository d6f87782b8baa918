"""How a loader's `shard` fits a `device` that joins the batches of several processes."""

from collections.abc import Sequence
from typing import NamedTuple

from feedline import _stage
from feedline._trainer import host_parts, shard
from feedline._trainer.dataset_spec import DatasetSpec

_AXIS_DOUBT = (
    'shard="auto" takes the later axis that `device` splits among hosts for the batch axis, so '
    "those hosts load different samples. If the first axis is the batch axis, pass shard=device; "
    "if not, pass a sharding whose first axis is split as the batch axis is"
)
_REPLICA_DOUBT = (
    "`device` gives some processes the same part of the global array, but with shard={!r} their "
    'samples or random draws may differ, and JAX does not check; pass shard="auto"'
)


class GlobalBatch(NamedTuple):
    shard: tuple[int, int] | None = None  # What "auto" means, if the device decides that.
    # If a process loads whole rows, and keeps its part of any later axis: how many shares of
    # rows there are. Otherwise all that it loads is its part.
    row_shares: int | None = None
    doubt: str = ""


def fit(
    given: object, device: object, spec: DatasetSpec, stages: Sequence[_stage.Stage]
) -> GlobalBatch:
    """`given` is the loader's `shard` argument."""
    if (parts := host_parts.across_hosts(device)) is None:
        return GlobalBatch()
    if given == "auto":
        is_shaped_by_user = (
            spec.collate_fn is not None
            or spec.batch_size is None
            or (bool(stages) and not stages[0].is_on_device)
        )
        return _follow(parts, is_shaped_by_user)
    if host_parts.is_sharding(given):
        return _match(parts, host_parts.HostParts.of(given))
    # The dataset may see to it that replicas agree, which cannot be told from here.
    ranks = len(parts.pieces) if spec.shard is None else min(spec.shard[1], len(parts.pieces))
    if len(parts.peers()) < ranks and spec.user_order is None:
        return GlobalBatch(doubt=_REPLICA_DOUBT.format(spec.shard))
    return GlobalBatch()


def _follow(parts: host_parts.HostParts, is_shaped_by_user: bool) -> GlobalBatch:
    rank, count = parts.rows().shard()
    found = GlobalBatch((rank, count), row_shares=count)
    # The user's code may have put the batch axis second, after one of time or of micro-batches.
    if is_shaped_by_user and count == 1 < len(parts.peers()):
        rank, count = parts.shard()
        found = GlobalBatch((rank, count), doubt=_AXIS_DOUBT)
    # Where no two processes share rows any numbering is right, and saved states hold the job's.
    is_one_each = count == len(parts.pieces) == shard.find().shard[1]
    return found._replace(shard=None) if is_one_each else found


def _match(parts: host_parts.HostParts, given: host_parts.HostParts) -> GlobalBatch:
    peers, by_rows = set(given.rows().peers()), set(parts.rows().peers())
    if peers == by_rows:
        return GlobalBatch(row_shares=len(peers))
    if len(by_rows) == 1 and peers == set(parts.peers()):  # The batch axis is a later one.
        return GlobalBatch()
    raise ValueError(
        "shard and device disagree about which processes hold the same rows; pass one sharding as "
        'both, or shard="auto"'
    )
