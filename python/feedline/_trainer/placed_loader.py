"""A loader's engine and stages, made for one rank of one job and for one device."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedline import _native
from feedline._stage import Stage
from feedline._trainer import log, shard
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.devices import placement
from feedline._trainer.engine import Engine
from feedline._trainer.global_batch import GlobalBatch
from feedline._trainer.stages.pipeline import Stages, first_place


class Arguments(NamedTuple):
    spec: DatasetSpec
    is_shard_auto: bool  # Then the request's shard is only what was found at first.
    options: Mapping[str, Any]  # Those of _native.Options that the request lacks.
    device: object
    framework: str | None
    stages: Sequence[Stage]
    global_batch: GlobalBatch


class Ranks(NamedTuple):
    shard: tuple[int, int] | None
    source: str
    on_this_host: int | None = None  # Counting them may be slow, so only a pass does.
    is_assumed: bool = False

    @classmethod
    def now(cls, arguments: Arguments) -> "Ranks":
        if arguments.global_batch.shard is not None:
            return cls(arguments.global_batch.shard, "the device's sharding")
        return cls(*shard.find()) if arguments.is_shard_auto else cls(arguments.spec.shard, "")

    def counted(self) -> "Ranks":
        launch = _native.Launch.detect(self.shard[1] if self.shard else 1)
        return self._replace(on_this_host=launch.local_ranks)


def assumed_ranks(arguments: Arguments, state: Mapping[str, Any]) -> Ranks | None:
    """A stream's state is one rank's own, and may be loaded before the ranks have started."""
    if not (arguments.is_shard_auto and arguments.spec.is_stream) or shard.find().source:
        return None
    match state:
        case {"rank": int(rank), "world_size": int(size)} if size > 1 and 0 <= rank < size:
            return Ranks((rank, size), "", is_assumed=True)
    return None


class PlacedLoader:
    def __init__(self, arguments: Arguments, ranks: Ranks) -> None:
        self.ranks = ranks.counted()
        self._arguments = arguments
        self._spec = spec = dataclasses.replace(arguments.spec, shard=ranks.shard)
        self._last_place = placement.choose(arguments.device, arguments.framework)
        self._device: Hashable = None  # Until its first pass.
        entry = self._last_place
        if (shares := arguments.global_batch.row_shares) is not None:
            entry = entry.for_whole_rows(shares)
        place = first_place(arguments.stages, entry)
        has_one_lane = arguments.options["num_workers"] is None and spec.is_stream
        options = _native.Options(
            batch_size=1 if spec.batch_size is None else spec.batch_size,
            shuffle=spec.shuffle,
            seed=spec.seed,
            drop_last=spec.drop_last,
            shard=_native.Shard(*(spec.shard or (0, 1))),
            on_error=_native.OnError[spec.on_error],
            **{**arguments.options, **({"num_workers": 1} if has_one_lane else {})},
        )
        self.engine = Engine(spec, options, place)
        context = self.engine.context
        self.stages = Stages(
            arguments.stages,
            context.with_executors(context.cpus) if has_one_lane else context,
            self._last_place,
            entry,
        )

    @property
    def has_begun(self) -> bool:
        return self._device is not None

    def suits(self, ranks: Ranks) -> bool:
        """Until a pass begins, ranks that were assumed may yet start."""
        return ranks.shard == self.ranks.shard or (self.ranks.is_assumed and not ranks.source)

    def suits_a_pass(self, ranks: Ranks) -> bool:
        """Only a pass may ask for the current device, which is a thread's own."""
        return (
            (ranks.shard, ranks.counted().on_this_host)
            == (self.ranks.shard, self.ranks.on_this_host)
            and not self.ranks.is_assumed
            and (not self.has_begun or self._device == self._last_place.target())
        )

    def start_pass(self) -> tuple[Iterator[Any], int]:
        """The batches, and the number of their epoch."""
        if not self.has_begun:
            self._device = self._last_place.target()
            self._log_shard()
        spec, begun = self._spec, self.engine.start_epoch()
        epoch = begun.resume_point().epoch
        if not self._arguments.stages:
            return begun.batches, epoch
        own = spec.shard or shard.resolve("auto")
        return self.stages.begin(begun, spec.seed, own, spec.batch_size), epoch

    def close(self) -> None:
        self.stages.close()
        self.engine.close()

    def _log_shard(self) -> None:
        if doubt := self._arguments.global_batch.doubt:
            log.warn(doubt)
        own, source, on_this_host, _ = self.ranks
        if own is None or not self._arguments.is_shard_auto:
            return
        log.inform(
            f'shard="auto" is rank {own[0]} of {own[1]}, from {source}, with {on_this_host} on '
            "this host"
            if source
            else 'shard="auto" is rank 0 of 1, since no launcher or process group was found'
        )
