"""Makes a map-style dataset's batches on one executor, as one of torch's workers would."""

import contextlib
import copy
import functools
import io
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedline._batch import digest, seeding
from feedline._batch.failures import FailedSamples
from feedline._batch.job import KeyedJob
from feedline._batch.keyed import KeyedMaker
from feedline._batch.keyed_task import BatchRequest
from feedline._batch.lane_task import Checkpoint, EarlierBatch, LaneStart
from feedline._batch.maker import FETCH_STEP
from feedline._batch.own_state import is_stateful
from feedline._batch.results import BatchResult, CostMeter
from feedline._batch.side_effects import SideEffectWatch
from feedline._batch.state_record import StateRecord
from feedline._batch.worker_draws import DrawTrace, WorkerDraws
from feedline._imports import imported
from feedline._snapshot.class_table import ClassTable

# The generators are saved once the batches since the last time have taken this many times as long.
_WORK_PER_SAVE = 100
_CHEAP_SAVE_SECONDS = 0.001
_DIGEST_SECONDS = 2.0  # Of work, between the batches by which a replacement can check itself.


def _takes_all_keys(dataset: Any) -> bool:
    """As torch decides it. Its Subset only passes keys on, and single ones are easier to blame."""
    data = imported("torch.utils.data")
    bulk = getattr(dataset, "__getitems__", None)
    if data is not None and getattr(bulk, "__func__", None) is data.Subset.__getitems__:
        inner = bulk.__self__  # type: ignore[union-attr]
        return inner is not dataset or _takes_all_keys(inner.dataset)
    return bool(bulk)


class KeyedLaneMaker(KeyedMaker):
    def __init__(
        self,
        job: KeyedJob,
        progress: Any,
        announce: Callable[[], None],
        generators: Sequence[Any],
        class_table: ClassTable,
        opening: LaneStart,
    ) -> None:
        super().__init__(job, progress, announce, generators)
        self.traces: list[DrawTrace] = []  # From the last batch.
        self._held = generators
        self._class_table = class_table
        self._opening = opening
        self._epoch = opening.epoch
        self._draws: WorkerDraws | None = None  # Unless each batch is seeded.
        self._lane_effects = SideEffectWatch(is_possible=not opening.sees_trainer, is_strict=True)
        self._noted: StateRecord | None = None
        self._batches = 0
        self._save_seconds = self._unsaved_seconds = 0.0
        self._undigested_seconds = _DIGEST_SECONDS if opening.sees_trainer else 0.0

    @property
    def only_computes(self) -> bool:
        return self._lane_effects.is_proven

    def initialise(self, worker: int) -> None:
        with self._lane_effects.following(is_batch=False):
            super().initialise(worker)

    def open(self) -> None:
        """Seeds the worker, calls worker_init_fn and loads the dataset's state."""
        job, lane = self._job, self._opening.lane
        if job.lane_seeds is None:
            self.start(lane, self._epoch)
            self.initialise(lane)
        else:
            self._enter(lane, self._epoch, job.lane_seeds[lane][0])
            seeding.seed_globals(*job.lane_seeds[lane])
            prepare = job.worker_init_fn and functools.partial(self.initialise, lane)
            self._draws = WorkerDraws(self._held, prepare)
            self._in_bulk = job.batch_size is not None and _takes_all_keys(job.dataset)
        first = job.first_states[lane] if job.first_states else None
        self._load(Checkpoint(self._opening.state or first or None))

    def catch_up(self) -> bool:
        """Repeats what the lane's earlier executors did. False if a batch came out otherwise."""
        with self._unseen():
            for step in self._opening.replay:
                if isinstance(step, Checkpoint):
                    self._load(step)
                elif not self._make_again(step):
                    return False
        return True

    def make_next(self, pickled: bytes) -> BatchResult:
        start = time.perf_counter()
        with self._lane_effects.counting(1), self._lane_effects.following(is_batch=True):
            result, position = self._serve(pickled)
        every = self._job.state_every
        is_due = every and position % every + self._job.num_workers >= every
        checkpoint = Checkpoint(self.state() if is_due else None)
        if self._draws is not None:
            checkpoint = self._record(self._draws, checkpoint, result, time.perf_counter() - start)
        is_empty = all(part is None for part in checkpoint)
        return result if is_empty else result._replace(bookmark=checkpoint)

    def state(self) -> dict[str, Any] | None:
        job = self._job
        if job.asks_state and is_stateful(job.dataset):
            return {"dataset": copy.deepcopy(job.dataset.state_dict())}
        return None

    def _serve(self, pickled: bytes) -> tuple[BatchResult, int]:
        job, lane = self._job, self._opening.lane
        epoch, (request,), _ = self._class_table.loads(pickled)
        if job.lane_seeds is None:
            return self.make(lane, epoch, 0, request), request.position
        if epoch != self._epoch:
            self._epoch = epoch
            self._enter(lane, epoch, job.lane_seeds[lane][0])
        return self.make_unseeded(epoch, request), request.position

    def _fetch_all(
        self, request: BatchRequest, step: int, seed: int, failed: FailedSamples
    ) -> tuple[Any, int]:
        """To learn which sample is to blame, they would be fetched again, which moves the draws."""
        if self._draws is None or self._job.on_error != "raise" or self.fatal_steps:
            return super()._fetch_all(request, step, seed, failed)
        try:
            return self._fetch_together(request.keys, step + FETCH_STEP), len(request.keys)
        except Exception as failure:
            raise self._blame(failure, request.keys)  # noqa: B904  It is that failure, or names it.

    def _record(
        self, draws: WorkerDraws, checkpoint: Checkpoint, result: BatchResult, seconds: float
    ) -> Checkpoint:
        """Adds what a replacement for this executor would need, as often as that is cheap."""
        follows_save = not self._unsaved_seconds
        self._batches += 1
        self._unsaved_seconds += seconds
        self._undigested_seconds += seconds
        if follows_save and result.samples and self._undigested_seconds >= _DIGEST_SECONDS:
            self._undigested_seconds = 0.0
            checkpoint = checkpoint._replace(
                digest=digest.extend(0, result.value), keeps_state=self._has_changed()
            )
        is_cheap = self._opening.sees_trainer and self._save_seconds < _CHEAP_SAVE_SECONDS
        if is_cheap or self._unsaved_seconds >= _WORK_PER_SAVE * self._save_seconds:
            start = time.thread_time()
            checkpoint = checkpoint._replace(draws=draws.save())
            self._save_seconds, self._unsaved_seconds = time.thread_time() - start, 0.0
        if self._opening.looks_for_repeats:
            roots = {"dataset": self._job.dataset, "collate_fn": self._job.collate_fn}
            self.traces = draws.review(self._batches, roots)
        return checkpoint

    def _has_changed(self) -> bool:
        """Since the first look, by which time what is set up on first use is in place."""
        if self._noted is None:
            self._noted = StateRecord(self._job, copies=False)
            self._noted.let_go()
        try:
            return bool(self._noted.changes(self._noted.places))
        except RuntimeError:  # One of the dataset's threads is changing it just now.
            return True

    def _load(self, checkpoint: Checkpoint) -> None:
        if checkpoint.state is not None:
            self._job.dataset.load_state_dict(checkpoint.state["dataset"])
        if checkpoint.draws is not None and self._draws is not None:
            self._draws.load(checkpoint.draws)

    def _make_again(self, earlier: EarlierBatch) -> bool:
        self.cost, self.fatal_steps = CostMeter(), earlier.fatal_steps or {}
        result, _ = self._serve(earlier.pickled)
        return earlier.digest is None or earlier.digest == digest.extend(0, result.value)

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        """What is done again is not printed twice, nor blamed on the batch that is due."""
        if not self._opening.replay:
            yield
            return
        progress, self.progress = self.progress, [0, 0]
        level = logging.root.manager.disable
        logging.disable()
        try:
            with contextlib.redirect_stdout(_nowhere()), contextlib.redirect_stderr(_nowhere()):
                yield
        finally:
            logging.disable(level)
            self.progress = progress


def _nowhere() -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
