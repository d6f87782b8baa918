"""The same for torchdata's StatefulDataLoader. Its states are in torchdata's own format."""

import itertools
from typing import Any

from torch.utils.data import dataloader

from feedline._batch.job import Bookmark
from feedline._batch.own_state import is_stateful
from feedline._patch.options import Options
from feedline._trainer import log
from feedline._trainer.drop_in import torch_iterator
from feedline._trainer.stages.pipeline import Mark

State = dict[str, Any]

# Our one addition: how many epochs persistent workers had begun, from which batches are seeded.
_EPOCH = "_feedline_epoch"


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
    if next_iter_state is None:
        iterator._reset(loader, first_iter=True)
    else:
        iterator._resume(loader, next_iter_state)
    return iterator


class Iterator(torch_iterator.Iterator):
    _asks_state = True
    _finished = False
    _first_turn = 0, 0  # The lane whose turn it was at the start, and the position.

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._finished, self._first_turn = False, (0, 0)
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

    def _mark(self) -> Mark:
        state = self._own_state()
        return super()._mark()._replace(state=lambda: state)

    def _own_state(self) -> State:
        main = self._cursor.place or self._capture(self._num_yielded)
        if self._in_lanes:
            last_lane = self._last_lane if self._turns is None else self._turns.last_lane
            marks = [lane.place() for lane in self._lanes]
        else:
            first_lane, first_position = self._first_turn
            turns = main["_sampler_iter_yielded"] - first_position
            last_lane = (first_lane + turns - 1) % self._num_workers
            marks = [Bookmark()] * self._num_workers
        return {
            "_snapshot": {
                "_snapshot_step": self._num_yielded,
                "_last_yielded_worker_id": last_lane,
                "_main_snapshot": main,
                "_worker_snapshots": {
                    f"worker_{number}": self._write_lane(number, mark)
                    for number, mark in enumerate(marks)
                },
            },
            "_steps_since_snapshot": 0,
            "_iterator_finished": self._finished,
        }

    def _shutdown_workers(self) -> None:
        if self._turns is not None:
            self._last_lane = self._turns.last_lane
        super()._shutdown_workers()

    def _has_state_in_lanes(self) -> bool:
        return is_stateful(self._dataset)

    def _capture(self, position: int) -> State:
        return {
            "_num_workers": self._num_workers,
            "_sampler_iter_state": _state_of(self._sampler_iter),
            "_index_sampler_state": _state_of(self._index_sampler),
            "_sampler_iter_yielded": position,
            "_IterableDataset_len_called": self._IterableDataset_len_called,
            "_shared_seed": self._shared_seed,
            "_base_seed": self._base_seed,
            _EPOCH: self._epoch,
        }

    def _write_lane(self, number: int, mark: Bookmark) -> State:
        own = mark.state or {}
        fetcher = {"dataset_iter_state": own.get("iterator"), "fetcher_ended": mark.ended}
        return {
            "worker_id": number,
            "fetcher_state": fetcher if self._is_stream else None,
            "dataset_state": own.get("dataset"),
        }

    def _resume(self, loader: Any, state: State) -> None:
        snapshot = state.get("_snapshot")
        saved_workers = snapshot["_main_snapshot"]["_num_workers"] if snapshot else 0
        if snapshot is None or saved_workers != self._num_workers:
            raise ValueError(
                f"the state was saved with num_workers={saved_workers}, and this loader has "
                f"{self._num_workers}; make them equal"
            )
        main, steps = snapshot["_main_snapshot"], snapshot["_snapshot_step"]
        dataloader._BaseDataLoaderIter._reset(self, loader, True)
        self._restore_main(main)
        lanes = snapshot["_worker_snapshots"]
        starts = [_read_lane(lanes[f"worker_{number}"]) for number in range(self._num_workers)]
        if self._is_stream and steps and not any(start.state for start in starts):
            log.warn(
                f"the stream has no state_dict(), so its first {steps} batches are read again and "
                "left out; give it state_dict() and load_state_dict() to resume at once"
            )
            self._begin(loader, starts, 0, 0)
            self._skip(steps)
        else:
            first_lane = (snapshot["_last_yielded_worker_id"] + 1) % self._num_workers
            self._first_turn = first_lane, main["_sampler_iter_yielded"]
            self._begin(loader, starts, *self._first_turn)
            self._num_yielded = steps
        self._skip(state["_steps_since_snapshot"])
        self._finished = state["_iterator_finished"]

    def _restore_main(self, main: State) -> None:
        self._base_seed, self._shared_seed = main["_base_seed"], main["_shared_seed"]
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


def _state_of(holder: Any) -> Any:
    return holder.state_dict() if is_stateful(holder) else None


def _read_lane(saved: State | None) -> Bookmark:
    fetcher = (saved or {}).get("fetcher_state") or {}
    parts = {
        "dataset": (saved or {}).get("dataset_state"),
        "iterator": fetcher.get("dataset_iter_state"),
    }
    return Bookmark(state={name: it for name, it in parts.items() if it is not None} or None)
