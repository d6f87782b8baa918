"""A loader's engine and stages, made for one rank of one job and for one device."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedline import _native
from feedline._stage import Stage
from feedline._trainer import log, placement, shard
from feedline._trainer.native_engine import NativeEngine, is_native
from feedline._trainer.python_jobs.engine import PythonEngine
from feedline._trainer.python_jobs.request import Request
from feedline._trainer.stages.pipeline import Stages, first_place


class Arguments(NamedTuple):
    request: Request
    is_shard_auto: bool  # Then the request's shard is only what was found at first.
    options: Mapping[str, Any]  # Those of _native.Options that the request lacks.
    device: object
    framework: str | None
    stages: Sequence[Stage]


class Ranks(NamedTuple):
    shard: tuple[int, int] | None
    on_this_host: int
    source: str

    @classmethod
    def now(cls, arguments: Arguments) -> "Ranks":
        own, source = shard.find() if arguments.is_shard_auto else (arguments.request.shard, "")
        return cls(own, _native.Launch(own[1] if own else 1).local_ranks, source)

    def are_like(self, others: "Ranks") -> bool:
        return (self.shard, self.on_this_host) == (others.shard, others.on_this_host)


class PlacedLoader:
    def __init__(self, arguments: Arguments, ranks: Ranks) -> None:
        self.ranks = ranks
        self._arguments = arguments
        self._request = request = dataclasses.replace(arguments.request, shard=ranks.shard)
        self._last_place = placement.choose(arguments.device, arguments.framework)
        self._device: Hashable = None  # Until its first pass.
        place = first_place(arguments.stages, self._last_place)
        has_one_lane = arguments.options["num_workers"] is None and request.is_stream
        options = _native.Options(
            batch_size=1 if request.batch_size is None else request.batch_size,
            shuffle=request.shuffle,
            seed=request.seed,
            drop_last=request.drop_last,
            shard=_native.Shard(*(request.shard or (0, 1))),
            on_error=_native.OnError[request.on_error],
            **{**arguments.options, **({"num_workers": 1} if has_one_lane else {})},
        )
        parts = request.user_order, request.collate_fn, request.worker_init_fn
        self.engine = (
            NativeEngine(request.dataset, options, place, request.batch_size is not None)
            if is_native(request.dataset) and all(part is None for part in parts)
            else PythonEngine(request, options, place)
        )
        desk = self.engine.desk
        self.stages = Stages(
            arguments.stages,
            desk.with_executors(desk.cpus) if has_one_lane else desk,
            self._last_place,
        )

    def has_lost_its_device(self) -> bool:
        """Whether the `device` argument means another than in its first pass."""
        return self._device is not None and self._device != self._last_place.target()

    def start_pass(self) -> tuple[Iterator[Any], int]:
        """The batches, and the number of their epoch."""
        if self._device is None:
            self._device = self._last_place.target()
            self._log_shard()
        request, begun = self._request, self.engine.start_pass()
        epoch = begun.mark().epoch
        if not self._arguments.stages:
            return begun.batches, epoch
        own = request.shard or shard.resolve("auto")
        return self.stages.begin(begun, request.seed, own, request.batch_size), epoch

    def close(self) -> None:
        self.stages.close()
        self.engine.close()

    def _log_shard(self) -> None:
        own, on_this_host, source = self.ranks
        if own is None or not self._arguments.is_shard_auto:
            return
        log.inform(
            f'shard="auto" is rank {own[0]} of {own[1]}, from {source}, with {on_this_host} on '
            "this host"
            if source
            else 'shard="auto" is rank 0 of 1, since no launcher or process group was found'
        )
