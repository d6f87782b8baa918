"""Runs a loader's epochs, whatever its source, and keeps its place in the run."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from feedline import _native, _source_base
from feedline._batch import host_arrays
from feedline._batch.job import DatasetJob, KeyedJob, StreamJob
from feedline._errors import Error
from feedline._mix.mix import has_blocks
from feedline._trainer import log
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.delivery.epoch import Cursor, Epoch, OpenEpoch, ResumePoint
from feedline._trainer.delivery.prefetch import Prefetcher
from feedline._trainer.devices.placement import NumpyOnHost, Placement
from feedline._trainer.orders.blocks import BlockOrder
from feedline._trainer.orders.buckets import BucketOrder
from feedline._trainer.orders.index import IndexOrder
from feedline._trainer.orders.mixture import MixtureOrder
from feedline._trainer.orders.order import Order
from feedline._trainer.orders.sampler import SamplerOrder
from feedline._trainer.orders.stream import CheckedLanes, StreamOrder
from feedline._trainer.runners import jobs, runner
from feedline._trainer.runners.native_runner import NativeRunner

_JOB_FIELDS = "dataset", "collate_fn", "worker_init_fn", "batch_size", "on_error", "seed", "native"
_NO_PASS = 0, lambda: None


class Engine:
    def __init__(self, spec: DatasetSpec, options: _native.Options, place: Placement) -> None:
        self._spec = spec
        self._place = place
        is_numpy = type(place) in (Placement, NumpyOnHost)
        source = self._native_source()
        if is_numpy and source is not None and "bfloat16" in source._native_source().dtypes():
            host_arrays.require_numpy_type("bfloat16")
        self.context = _native.LoaderContext(options, spec.is_stream)
        self._order = self._new_order()
        self._lock = threading.RLock()
        self._next_epoch = 0
        self._reached = Cursor(0)  # The newest iterator moves it.
        self._may_be_spent = False  # A loaded state may have been saved before its end was known.
        self._is_just_loaded = False
        self._newest_pass: tuple[int, Callable[[], Epoch | None]] = _NO_PASS
        self._is_closed = False
        self._runners = jobs.Runners(self.context, place)
        self._native_runner: NativeRunner | None = None

    def __len__(self) -> int:
        """Buckets may give one epoch more batches than another."""
        number, newest = self._newest_pass
        is_running = (batches := newest()) is not None and not batches.has_ended
        return self._order.batches_in(number if is_running else self._next_epoch)

    @property
    def carries_over(self) -> bool:
        return self._order.carries_over

    def start_epoch(self) -> OpenEpoch:
        with self._lock:
            if self._is_closed:
                raise Error("the loader is closed")
            opened = self._open_runner()
            cursor = self._next_start()
            stopwatch = _native.Stopwatch(self.context, runner.STALL_WARNING_SECONDS)
            batches = self._order.begin(cursor, opened, stopwatch)
            is_resumed, self._may_be_spent = self._may_be_spent, False
            if is_resumed and isinstance(batches, CheckedLanes) and batches.has_nothing_left():
                self._next_epoch += 1
                cursor = Cursor(self._next_epoch)
                batches = self._order.begin(cursor, opened, stopwatch)
            self._reached, self._is_just_loaded, number = cursor, False, self._next_epoch
            self._next_epoch += 1
        if self._place.is_sent:
            batches = Prefetcher(batches, self.context)
        resume_point = functools.partial(_resume_point, self._order, cursor)
        epoch = Epoch(batches, self.context, stopwatch, self._place)
        self._newest_pass = number, weakref.ref(epoch)
        return OpenEpoch(epoch, stopwatch, resume_point)

    def set_epoch(self, epoch: int) -> None:
        with self._lock:
            if self._is_just_loaded and epoch < self._next_epoch:
                self._reached = self._order.go_back(self._reached, epoch)
            else:
                self._reached = self._next_start() if epoch == self._next_epoch else Cursor(epoch)
            self._next_epoch, self._may_be_spent = epoch, False
            self._is_just_loaded, self._newest_pass = False, _NO_PASS

    def state(self) -> dict[str, Any]:
        self._reached.refresh()
        return self._order.write(self._reached)

    def load_state(self, state: Mapping[str, Any], is_repeated: bool = False) -> None:
        """If another engine has loaded it, a sampler has its part, and may have moved on since."""
        with self._lock:
            self._count_as(state)
            reached = self._order.read(state)
            if isinstance(self._order, SamplerOrder) and not is_repeated:
                self._order.restore_sampler(state)
            self._reached = reached
            self._next_epoch = self._reached.epoch
            self._is_just_loaded, self._newest_pass = True, _NO_PASS
            place = self._reached.place
            self._may_be_spent = place is not None and self._order.position(place) > 0

    def report(self, slowest_stage: str) -> str:
        source = self._spec.seeded_source if self._spec.collate_fn is None else None
        is_native = source is not None and not source._has_callables()
        return self.context.report(is_native, self._spec.is_stream, slowest_stage)

    def close(self) -> None:
        self._is_closed = True
        self.context.close()
        with self._lock:
            self._order.close()
            self._runners.close()
            if self._native_runner is not None:
                self._native_runner.close()

    def _native_source(self) -> _source_base.BatchSource | None:
        """The dataset, if executors with no interpreter can make its batches."""
        source = self._spec.seeded_source if self._spec.collate_fn is None else None
        return None if source is None or source._native_source() is None else source

    def _count_as(self, state: Mapping[str, Any]) -> None:
        """A state that was saved while a folder's "._" files were samples goes on with them."""
        source = self._spec.dataset
        if not isinstance(source, _source_base.BatchSource) or self._spec.lengths is not None:
            return
        if (counted := source._as_counted(state.get("size"))) is not source:
            if len(counted) > len(source):
                log.warn(
                    'this state was saved while the folder\'s "._" files were samples and any '
                    "__MACOSX was a class, so the loader goes on with those samples and labels"
                )
            self._spec = dataclasses.replace(self._spec, dataset=counted)
            self._order, self._native_runner = self._new_order(), None

    def _new_order(self) -> Order:
        if self._spec.is_stream:
            return StreamOrder(self._spec, self.context)
        if self._spec.user_order is not None:
            return SamplerOrder(self._spec, self.context)
        if self._spec.lengths is not None:
            return BucketOrder(self._spec, self.context)
        if self._spec.is_mixed:
            return MixtureOrder(self._spec, self.context)
        kind = IndexOrder if self._spec.stored_blocks is None else BlockOrder
        return kind(self._spec, self.context)

    def _open_runner(self) -> runner.Runner:
        if (source := self._native_source()) is None:
            return self._runners.open(self._describe())
        if self._native_runner is None or self._native_runner.is_stale():  # As in a forked child.
            is_batched = self._spec.batch_size is not None
            self._native_runner = NativeRunner(source, self.context, self._place, is_batched)
        return self._native_runner

    def _next_start(self) -> Cursor:
        """The place reached counts only if it lies in the next epoch, so not after a `break`."""
        is_next = self._reached.epoch == self._next_epoch
        return Cursor(self._next_epoch, self._reached.place if is_next else None)

    def _describe(self) -> DatasetJob:
        spec = self._spec
        fields = {name: getattr(spec, name) for name in _JOB_FIELDS}
        where = self.context, self._place, spec.shard
        if spec.is_stream:
            drop_last = spec.drop_last and spec.batch_size is not None
            return jobs.describe(StreamJob, *where, drop_last=drop_last, **fields)
        source = spec.seeded_source if spec.collate_fn is None else None
        is_self_contained = source is not None and source._is_self_contained()
        is_own_order = spec.user_order is None and spec.worker_init_fn is None
        needs_watching = not (has_blocks(spec.dataset) or is_self_contained)
        is_watched = self.context.executors > 0 and needs_watching
        fields |= {"is_mixed": spec.is_mixed, "is_self_contained": is_self_contained}
        return jobs.describe(KeyedJob, *where, may_run_ahead=is_own_order and is_watched, **fields)


def _resume_point(order: Order, cursor: Cursor) -> ResumePoint:
    epoch, place = cursor.epoch, cursor.place
    position = 0 if place is None else order.position(place)
    return ResumePoint(epoch, position, functools.partial(order.write, Cursor(epoch, place)))
