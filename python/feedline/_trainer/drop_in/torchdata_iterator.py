"""The same for torchdata's StatefulDataLoader. Its states are in torchdata's own format.

A state is the last snapshot, taken as every n-th batch is delivered, and the steps since then. A
snapshot has the sampler's state just after it drew that batch, and each worker's after its last.
"""

import dataclasses
import itertools
import logging
from collections import abc
from typing import Any, NamedTuple

from torch.utils.data import dataloader
from torchdata.stateful_dataloader import stateful_dataloader

from feedline._batch.job import DatasetJob
from feedline._batch.own_state import is_stateful
from feedline._routing_options import Options
from feedline._trainer import log
from feedline._trainer.delivery.epoch import ResumePoint
from feedline._trainer.drop_in import torch_iterator
from feedline._trainer.drop_in.recorded_keys import RecordedKeys
from feedline._trainer.drop_in.torch_members import Weak

State = dict[str, Any]

# Our additions. How many epochs persistent workers had begun, from which batches may be seeded.
_EPOCH = "_feedline_epoch"
# With in_order=False: the later draws that have been delivered, or how many batches each lane of a
# stream has given.
_DELIVERED = "_feedline_delivered"

_torchdatas_log = logging.getLogger(stateful_dataloader.__name__)


def open_iterator(loader: Any, options: Options, next_iter_state: State | None = None) -> Any:
    """With no workers, the dataset's state must be the trainer's, so torchdata does the work."""
    if not loader.num_workers:
        if options.needs_routing():
            raise ValueError(
                "a StatefulDataLoader with num_workers=0 leaves the work to torchdata, which has "
                "no `device`, `stages` or `on_error`; leave those out, or pass num_workers=1"
            )
        return None
    iterator = Iterator(loader, options)
    try:
        if next_iter_state is None:
            iterator._reset(loader, first_iter=True)
        else:
            iterator._resume(loader, next_iter_state)
    except Exception:
        iterator._shutdown_workers()
        raise
    return iterator


class _Worker(NamedTuple):
    state: State | None = None  # That of the "dataset" and its "iterator".
    ended: bool = False


class _Snapshot(NamedTuple):
    step: int
    last_lane: int
    main: State
    workers: tuple[_Worker, ...]


class Iterator(torch_iterator.Iterator):
    _asks_state = True
    _finished = False
    _stands_for = stateful_dataloader._StatefulMultiProcessingDataLoaderIter

    def __init__(self, loader: Any, options: Options) -> None:
        super().__init__(loader, options)
        # Batches that overtake each other cannot be counted off again from an earlier snapshot.
        self._state_every = (loader.snapshot_every_n_steps or 0) if self._in_order else 1
        self._first_states: tuple[State, ...] = ()
        self._to_drop: list[int] = []  # Of each lane of a stream, as it resumes.
        self._is_resumed_past_end = False

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if self._is_resumed_past_end:
            self._warn_of_rewound_lanes()
        self._finished = self._is_resumed_past_end = False
        self._drawn, self._skipped = 0, ()
        super()._reset(loader, first_iter)

    def __next__(self) -> Any:
        try:
            return super().__next__()
        except StopIteration:
            self._finished = True
            raise

    def state_dict(self) -> State:
        state: State = self._session.stages.state(self._own_state)
        return state

    def _resume_point(self) -> ResumePoint:
        state = self._own_state()
        return super()._resume_point()._replace(state=lambda: state)

    def _has_state_in_lanes(self) -> bool:
        return True

    def _describe(self, loader: Any) -> DatasetJob:
        return dataclasses.replace(super()._describe(loader), first_states=self._first_states)

    def _begin(self, loader: Any, first_lane: int, position: int) -> None:
        self._own_keys = self._sampler_iter
        self._keys = RecordedKeys(
            self._own_keys, self._drawn, self._skipped, self._state_every, Weak(self._main_state)
        )
        self._sampler_iter = self._keys
        self._last_lane = (first_lane - 1) % self._num_workers
        super()._begin(loader, first_lane, position)

    def _on_lanes_begun(self) -> None:
        """As torchdata does, it waits for each worker to start and to say where it is."""
        if self._is_stream:
            self._start_streams()
            self._workers_now = [_Worker(lane.state.state) for lane in self._streams]
        else:
            for lane in self._lanes:
                lane.ask(None)
            self._workers_now = [_Worker(lane.start().state) for lane in self._lanes]
        self._take_snapshot(self._main_state(self._drawn))

    def _start_streams(self) -> None:
        for lane in self._streams:
            lane.ask(0)
        for lane in self._streams:
            if (found := lane.peek(wait=True)) and found[0].error is not None:
                raise found[0].error
            lane.advance()
        counts, self._to_drop = self._to_drop, []
        for step in range(max(counts, default=0)):
            for lane, count in zip(self._streams, counts, strict=True):
                if step < count and not lane.place.ended:
                    lane.ask(1)
            for lane in self._streams:
                lane.drain()

    def _wants_state(self, ahead: int) -> bool:
        """Whether the batch may be its lane's last before a snapshot."""
        every, latest = self._state_every, 1 + self._num_workers * (ahead + 1)
        return bool(every) and self._num_yielded % every + latest >= every

    def _next_collated(self) -> Any:
        batch = super()._next_collated()
        turns: Any = self._lane_batches
        self._last_lane = turns.last_lane
        if self._is_stream:
            next(self._keys)
            main = self._keys.deliver(self._keys.given - 1, True)
            if main is not None:
                self._workers_now = [
                    _Worker(lane.state.state, lane.place.ended) for lane in self._streams
                ]
        else:
            if (state := self._lanes[self._last_lane].bookmark.state) is not None:
                self._workers_now[self._last_lane] = _Worker(state)
            main = self._keys.deliver(turns.last_position - self._drawn, self._in_order)
        if main is not None or not self._in_order:
            self._take_snapshot(main or self._snapshot.main)
        return batch

    def _take_snapshot(self, main: State) -> None:
        workers = tuple(self._workers_now)
        self._snapshot = _Snapshot(self._num_yielded, self._last_lane, main, workers)

    def _main_state(self, drawn: int) -> State:
        return {
            "_num_workers": self._num_workers,
            "_sampler_iter_state": _state_of(self._own_keys),
            "_index_sampler_state": _state_of(self._index_sampler),
            "_sampler_iter_yielded": drawn,
            "_IterableDataset_len_called": self._IterableDataset_len_called,
            "_shared_seed": self._shared_seed,
            "_base_seed": self._base_seed,
        }

    def _own_state(self) -> State:
        step, last_lane, main, workers = self._snapshot
        ours: State = {}
        if not self._seeds_lanes:
            ours[_EPOCH] = self._epoch
        if not self._in_order:
            counts = [lane.place.batches for lane in self._streams]
            ours[_DELIVERED] = counts if self._is_stream else self._keys.overtakers()
        return {
            "_snapshot": {
                "_snapshot_step": step,
                "_last_yielded_worker_id": last_lane,
                "_main_snapshot": main | ours,
                "_worker_snapshots": {
                    f"worker_{number}": self._write_worker(number, worker)
                    for number, worker in enumerate(workers)
                },
            },
            "_steps_since_snapshot": self._num_yielded - step,
            "_iterator_finished": self._finished,
        }

    def _write_worker(self, number: int, worker: _Worker) -> State:
        own = worker.state or {}
        fetcher = {
            "fetcher_ended": worker.ended and self._auto_collation,
            "dataset_iter_state": own.get("iterator"),
        }
        return {
            "worker_id": number,
            "dataset_state": own.get("dataset"),
            "fetcher_state": fetcher if self._is_stream else None,
        }

    def _resume(self, loader: Any, state: State) -> None:
        snapshot = state.get("_snapshot")
        saved_workers = snapshot["_main_snapshot"]["_num_workers"] if snapshot else 0
        if snapshot is None or saved_workers != self._num_workers:
            raise AssertionError(  # The type by which torchdata refuses it.
                f"the state was saved with num_workers={saved_workers}, and this loader has "
                f"{self._num_workers}; make them equal"
            )
        main, steps = snapshot["_main_snapshot"], snapshot["_snapshot_step"]
        last_lane, workers = snapshot["_last_yielded_worker_id"], snapshot["_worker_snapshots"]
        self._first_states = tuple(
            _read_worker(workers.get(f"worker_{number}")) for number in range(self._num_workers)
        )
        self._base_seed, self._pipe_seed = main["_base_seed"], main["_shared_seed"]
        self._start_executors(loader)
        dataloader._BaseDataLoaderIter._reset(self, loader, True)
        self._restore_main(main)
        is_read_again = self._is_stream and not any(self._first_states)
        if is_read_again and steps:
            _torchdatas_log.warning(
                "Neither dataset nor iter(dataset) defines state_dict/load_state_dict so we are "
                "naively fast-forwarding your dataset by %d steps. For more efficient resumes, "
                "please implement `state_dict` and `load_state_dict` in your IterableDataset "
                "and/or iterator.",
                steps,
            )
        self._drawn, self._skipped = main["_sampler_iter_yielded"], main.get(_DELIVERED, ())
        if self._is_stream:
            self._drawn, self._skipped = steps, ()
        if is_read_again and _DELIVERED not in main:
            self._drawn = 0
            self._sampler_iter = iter(self._index_sampler)
            self._begin(loader, 0, 0)
            self._skip(steps)
            if self._in_order and self._last_lane != last_lane:
                raise ValueError(
                    "last_yielded_worker_id does not match, the dataset may have changed"
                )
        else:
            self._num_yielded = steps
            self._to_drop = main[_DELIVERED] if is_read_again else []
            self._begin(loader, (last_lane + 1) % self._num_workers, self._drawn)
            self._take_snapshot({key: it for key, it in main.items() if key != _DELIVERED})
        self._first_states = ()
        self._skip(state["_steps_since_snapshot"])
        self._finished = self._is_resumed_past_end = state["_iterator_finished"]

    def _restore_main(self, main: State) -> None:
        self._shared_seed = main["_shared_seed"]
        self._IterableDataset_len_called = main["_IterableDataset_len_called"]
        self._epoch = main.get(_EPOCH, 0) - 1
        sampler = self._index_sampler
        if is_stateful(sampler) or is_stateful(self._sampler_iter):
            if is_stateful(sampler):
                sampler.load_state_dict(main["_index_sampler_state"])
            keys = self._sampler_iter = iter(sampler)
            if main["_sampler_iter_state"] is not None and is_stateful(keys):
                keys.load_state_dict(main["_sampler_iter_state"])
        elif not self._is_stream:
            self._sampler_iter = itertools.islice(sampler, main["_sampler_iter_yielded"], None)

    def _skip(self, batches: int) -> None:
        if sum(1 for _ in itertools.islice(self, batches)) < batches:
            raise ValueError(
                "the loader's state lies past the end of its epoch, so the dataset has changed; "
                "load it with the dataset that it was saved from"
            )

    def _warn_of_rewound_lanes(self) -> None:
        """torchdata has its workers read ahead in the finished epoch, and drops those batches."""
        if rows := sum(lane.drain() for lane in self._streams):
            log.warn(
                f"the loader's state was saved after its epoch, yet the stream gave {rows} more "
                "rows from it, which torchdata drops. If the stream goes on from there, this epoch "
                "lacks them; have it go back to its start as it begins, not as it ends"
            )


def _state_of(holder: Any) -> Any:
    return holder.state_dict() if is_stateful(holder) else None


def _read_worker(saved: abc.Mapping[str, Any] | None) -> State:
    saved = saved or {}
    parts = {
        "dataset": saved.get("dataset_state"),
        "iterator": (saved.get("fetcher_state") or {}).get("dataset_iter_state"),
    }
    return {name: it for name, it in parts.items() if it is not None}
