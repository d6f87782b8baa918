"""Takes the place of the iterator by which a torch DataLoader would start its workers.

It builds on torch's base iterator, so that seeds are drawn and samplers started as torch does it.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
import warnings
from collections import abc
from typing import Any

import torch
from torch.utils import data
from torch.utils.data import dataloader
from torch.utils.data._utils import worker

from feedline import _native
from feedline._batch.job import DatasetJob, KeyedJob, StreamJob
from feedline._batch.stream_task import StreamStart
from feedline._errors import Error
from feedline._routing_options import Options
from feedline._trainer import log
from feedline._trainer.delivery.epoch import Batches, Cursor, Epoch, OpenEpoch, ResumePoint
from feedline._trainer.delivery.keyed_batches import KeyedBatches, Replacements
from feedline._trainer.delivery.keyed_lane import KeyedLane
from feedline._trainer.delivery.prefetch import Prefetcher
from feedline._trainer.delivery.stream_batches import StreamBatches
from feedline._trainer.delivery.stream_lane import StreamLane
from feedline._trainer.drop_in.extra_prefetch import ExtraPrefetch
from feedline._trainer.drop_in.lane_batches import LaneBatches
from feedline._trainer.drop_in.own_thread import OwnThread
from feedline._trainer.drop_in.pinning import Pinner
from feedline._trainer.drop_in.repeats import Repeats
from feedline._trainer.drop_in.sampler_reader import SamplerKeys, SamplerReader
from feedline._trainer.drop_in.session import Session
from feedline._trainer.drop_in.torch_members import TorchMembers, Weak
from feedline._trainer.runners import runner as runners
from feedline._trainer.runners.runner import Runner
from feedline._trainer.shard import resolve as resolve_shard

# In torch's words, which scripts' warning filters match.
_OUTRUN = (
    "Length of IterableDataset {} was reported to be {}(when accessing len(dataloader)), but {} "
    "samples have been fetched. For multiprocessing data-loading, this could be caused by not "
    "properly configuring the IterableDataset replica at each worker. Please see "
    "https://pytorch.org/docs/stable/data.html#torch.utils.data.IterableDataset for examples."
)


def open_iterator(loader: Any, options: Options) -> "Iterator | None":
    """None leaves the loader to torch, on the training thread."""
    if not is_routed(loader, options):
        return None
    iterator = Iterator(loader, options)
    iterator._reset(loader, first_iter=True)
    return iterator


def is_routed(loader: Any, options: Options) -> bool:
    """With no workers, torch's own draws, and a stream's, are those of torch's own iterator."""
    if loader.num_workers:
        return True
    if not isinstance(loader.dataset, data.IterableDataset):
        return options.seeding == "batch" or options.needs_routing()
    if options.needs_routing():
        raise ValueError(
            "with num_workers=0, an iterable dataset leaves the work to torch, "
            "which has no `device`, `stages` or `on_error`; leave those out, or pass num_workers=1"
        )
    return False


def _context_of(loader: Any) -> Any:
    context = loader.multiprocessing_context
    return getattr(context, "feedline_replaced", context) or multiprocessing


def _would_fork(loader: Any) -> bool:
    context = _context_of(loader)
    method = context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method == "fork" and not multiprocessing.current_process().daemon


class Iterator(TorchMembers):
    _asks_state = False
    _state_every = 1

    def __init__(self, loader: Any, options: Options) -> None:
        super().__init__(loader, options.workers)
        self._is_stream = self._dataset_kind == dataloader._DatasetKind.Iterable
        self._seeds_lanes = self._is_stream or options.seeding == "torch"
        self._in_lanes = bool(self._num_workers) and (
            self._seeds_lanes or not self._in_order or self._has_state_in_lanes()
        )
        self._session = Session.of(loader, options, self._num_workers, self._in_lanes)
        self._may_fork = bool(self._num_workers) and not options.broker and _would_fork(loader)
        self._has_stages = bool(options.stages)
        self._pins = self._pin_memory and options.device is None and not self._has_stages
        self._stopwatch = _native.Stopwatch(self._session.context, runners.STALL_WARNING_SECONDS)
        self._epoch = -1
        self._reader: SamplerReader | None = None
        self._pipe_seed = self._shared_seed  # torch's workers start before _reset() draws another.
        self._has_new_executors = False
        may_go_ahead = self._seeds_lanes and self._in_order and not self._asks_state
        self._extra_prefetch = ExtraPrefetch() if may_go_ahead else None
        self._lane_batches: LaneBatches | StreamBatches | None = None
        self._batches: Epoch | None = None
        self._staged: abc.Iterator[Any] | None = None

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """torch calls it for each later epoch of persistent workers."""
        if first_iter and self._num_workers:
            self._start_executors(loader)  # As torch does, before the sampler is started again.
        last = self._lane_batches
        if isinstance(last, LaneBatches) and len(last) and self._pid == os.getpid():
            last.recall()
            self._extra_prefetch = None
        super()._reset(loader, first_iter)
        if not first_iter:
            self._pipe_seed = self._shared_seed
        self._begin(loader, 0, 0)

    def __next__(self) -> Any:
        if torch._C._autograd._profiler_enabled():
            with torch.autograd.profiler.record_function(self._profile_name):
                return next(self._staged) if self._staged else self._next_collated()
        return next(self._staged) if self._staged else self._next_collated()

    def _next_data(self) -> Any:
        if self._batches is None:
            raise StopIteration
        try:
            return next(self._batches)
        except StopIteration as stop:
            if stop.args:
                log.warn("the dataset has raised StopIteration, which ends a loop over its loader")
            elif not self._persistent_workers:
                self._shutdown_workers()
            raise

    def _next_collated(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        length = self._IterableDataset_len_called
        if length is not None and self._num_yielded > length:
            warnings.warn(_OUTRUN.format(self._dataset, length, self._num_yielded), stacklevel=3)
        return batch

    def _shutdown_workers(self) -> None:
        super()._shutdown_workers()
        self._batches = self._lane_batches = self._reader = None
        self._session.last_place.release()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._runner is not None and not is_finalizing():
            self._shutdown_workers()

    def _count_due(self) -> int:
        if isinstance(self._lane_batches, LaneBatches):
            return self._lane_batches.due
        if self._reader is not None:
            return self._reader.due
        return sum(min(lane.ahead, self._prefetch_factor) for lane in self._streams)

    def _count_ready(self) -> int:
        stats = self._session.context.stats()
        return int(stats['feedline_client_queue_depth{queue="ready"}'])

    def _has_state_in_lanes(self) -> bool:
        return False

    def _on_lanes_begun(self) -> None:
        """Each lane has been told of the pass, and none has been asked for a batch."""

    def _wants_state(self, ahead: int) -> bool:
        """Whether a stream's batch, so far `ahead` in its lane, is to bring the stream's state."""
        return False

    def _resume_point(self) -> ResumePoint:
        return ResumePoint(self._epoch, self._num_yielded, dict)

    def _begin(self, loader: Any, first_lane: int, position: int) -> None:
        self._epoch += 1
        self._batches = self._lane_batches = self._staged = None
        context = self._session.context
        replacements = Replacements() if self._session.on_error == "replace" else None
        batches: Batches
        if self._seeds_lanes and not self._num_workers:
            job = self._describe(loader)
            batches = OwnThread(job, self._sampler_iter, self._session, self._epoch, replacements)
        else:
            batches = self._ask_executors(loader, first_lane, position, replacements)
        if self._pins:
            batches = Prefetcher(batches, context, Pinner(self._pin_memory_device).start, 1)
        elif self._session.place.is_sent:
            batches = Prefetcher(batches, context)
        self._batches = Epoch(batches, context, self._stopwatch, self._session.place)
        if self._has_stages:
            source = OpenEpoch(Weak(self._next_collated), self._stopwatch, Weak(self._resume_point))
            seed, shard = int(self._base_seed), resolve_shard("auto")
            self._staged = self._session.stages.begin(source, seed, shard, loader.batch_size)

    def _ask_executors(
        self, loader: Any, first_lane: int, position: int, replacements: Replacements | None
    ) -> Batches:
        context = self._session.context
        runner = self._keep_executors() or self._start_executors(loader)
        self._has_new_executors = False
        if self._is_stream:
            return self._ask_streams(loader, first_lane)
        if self._in_lanes:
            for lane in self._lanes:
                lane.begin(self._epoch)
            self._on_lanes_begun()
            # To take persistent workers back is costly, so an epoch must first have been whole.
            is_unproven = self._persistent_workers and not self._epoch
            self._lane_batches = LaneBatches(
                self._lanes,
                SamplerKeys(loader, self._sampler_iter, position),
                replacements,
                first=first_lane,
                depth=loader.prefetch_factor,
                in_order=self._in_order,
                extra_prefetch=None if is_unproven else self._extra_prefetch,
            )
            return self._lane_batches
        is_unseen = self._num_workers and not self._asks_state and not runner.shares_with_trainer
        keys = SamplerKeys(loader, self._sampler_iter, position)
        executors = context.pool_executors if is_unseen else None
        self._reader = reader = SamplerReader(loader, keys, self._num_workers, executors)
        ahead = reader.ahead_per_executor or loader.prefetch_factor or 1
        common = reader, Cursor(self._epoch), runner, context, self._stopwatch
        return KeyedBatches(*common, ahead, replacements, on_delivery=reader.deliver)

    def _ask_streams(self, loader: Any, first_lane: int) -> Batches:
        for lane in self._streams:
            lane.begin(
                StreamStart(self._epoch, lane.number, pipe_seed=self._pipe_seed, ends_alone=True)
            )
        self._on_lanes_begun()
        self._lane_batches = StreamBatches(
            self._streams,
            first_lane,
            loader.prefetch_factor,
            # After a `break`, the next epoch would show how far a persistent worker had read.
            None if self._persistent_workers else self._session.context,
            in_order=self._in_order,
            wants_state=Weak(self._wants_state),
        )
        return self._lane_batches

    def _keep_executors(self) -> Runner | None:
        """Like torch's workers, lanes first make what they were asked for."""
        if self._runner is None or self._pid != os.getpid():
            return None
        if self._has_new_executors:
            return self._runner
        for lane in self._lanes:
            lane.drain()
        if not self._runner.is_stale():
            with contextlib.suppress(Error):
                for stream in self._streams:
                    stream.settle()
        return None if self._runner.is_stale() else self._runner

    def _start_executors(self, loader: Any) -> Runner:
        goes_on = self._runner is not None and self._pid == os.getpid()
        session, self._pid = self._session, os.getpid()
        self._runner = runner = session.open(self._describe(loader), self._timeout)
        self._has_new_executors = True
        numbers = range(self._num_workers if self._in_lanes else 0)
        common = self._num_workers, runner, session.context, self._stopwatch
        if goes_on:
            for lane in self._feeds():
                lane.move_to(runner)
        elif self._is_stream:
            self._streams = [StreamLane(number, *common) for number in numbers]
        else:
            compare = Repeats().compare if self._num_workers > 1 else None
            self._lanes = [
                KeyedLane(number, *common, is_seeded_once=self._seeds_lanes, compare=compare)
                for number in numbers
            ]
        return runner

    def _describe(self, loader: Any) -> DatasetJob:
        prepare, seed = loader.worker_init_fn, int(self._base_seed)
        if isinstance(self._dataset, data.IterDataPipe | data.MapDataPipe):
            prepare = functools.partial(
                dataloader._sharding_worker_init_fn, prepare, self._world_size, self._rank
            )
        lane_seeds = tuple(
            (seed + lane, worker._generate_state(seed, lane))  # type: ignore[no-untyped-call]
            for lane in range(self._num_workers)
        )
        # They are never started, but take the names and numbers that torch's would have.
        processes = [_context_of(loader).Process() for _ in range(self._num_workers)]
        for handle, process in zip(self._workers, processes, strict=True):
            handle.name = process.name
        own = {"in_lanes": self._in_lanes, "state_every": self._state_every}
        return self._session.describe(
            StreamJob if self._is_stream else KeyedJob,
            **({"drop_last": self._drop_last} if self._is_stream else own),
            dataset=self._dataset,
            collate_fn=self._collate_fn,
            worker_init_fn=prepare,
            batch_size=(loader.batch_size or 1) if self._auto_collation else None,
            seed=seed,
            lane_seeds=lane_seeds if self._seeds_lanes else None,
            asks_state=self._asks_state,
            torch_workers=tuple((each.name, each._identity) for each in processes),
            trainer_pid=0 if self._session.context.is_remote else os.getpid(),
            framework=worker.WorkerInfo,
            may_fork=self._may_fork,
        )
