"""Takes the place of the enqueuer by which Keras would start a PyDataset's workers."""

import collections
import dataclasses
import itertools
import multiprocessing
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from feedline import _native
from feedline._batch import seeding
from feedline._batch.inherited_generators import InheritedGenerators
from feedline._batch.job import KeyedJob
from feedline._batch.keyed_task import BatchRequest
from feedline._routing_options import Options
from feedline._trainer.delivery.epoch import Batches, Cursor, Epoch, Ready
from feedline._trainer.delivery.keyed_batches import Draw, End, KeyedBatches
from feedline._trainer.delivery.keyed_lane import KeyedLane
from feedline._trainer.devices.placement import NumpyOnHost
from feedline._trainer.drop_in.session import Session
from feedline._trainer.runners import runner as runners
from feedline._trainer.runners.runner import Runner

_ADAPTER = "keras.src.trainers.data_adapters.py_dataset_adapter"


class Enqueuer:
    def __init__(
        self,
        options: Options,
        py_dataset: Any,
        workers: int = 1,
        use_multiprocessing: bool = True,
        max_queue_size: int = 10,
        shuffle: bool = False,
        num_data_shards: int = 1,
        data_shard_id: int = 0,
    ) -> None:
        self.py_dataset = py_dataset
        workers = options.workers or workers
        # With several, Keras leaves it to chance which makes a batch, and so what it draws.
        self._is_alone = workers == 1 and options.seeding == "torch"
        self._session = Session.of(py_dataset, options, workers, self._is_alone)
        self._session.place = NumpyOnHost()  # Keras takes those under every backend.
        self._ahead_per_executor = max(-(-max_queue_size // workers), 2)
        self._shuffle = shuffle
        self._shard = data_shard_id, num_data_shards
        self._seed = _seeds.take()
        self._may_fork = not options.broker and _would_fork()
        self._delivered = 0  # An endless dataset goes on from there in the next epoch.
        self._epoch: int | None = None  # While it is running.
        self._is_told_epoch = True
        self._starts = itertools.count()
        self._runner: Runner | None = None
        self._batches: Epoch | None = None

    def is_running(self) -> bool:
        return self._epoch is not None

    def start(self, epoch: int | None = None) -> None:
        """Older releases of Keras give no epoch, and shuffle by the global generator."""
        if not self.is_running():
            self._is_told_epoch = epoch is not None
            self._epoch = next(self._starts) if epoch is None else epoch

    def stop(self, drain_queue_and_join: bool = True) -> None:
        if self._runner is not None and drain_queue_and_join:
            self._runner.wind_down()
        self._epoch = self._runner = self._batches = None

    def get(self) -> Iterator[Any]:
        """With steps_per_epoch, Keras reads one of these across epochs, and it keeps its place."""
        indices, self._batches = self._indices(self._epoch or 0), None
        for taken in itertools.count():
            if self._epoch is None:
                raise ValueError("the iterator was used outside on_epoch_begin and on_epoch_end")
            try:
                self._batches = self._batches or self._open(self._epoch, indices[taken:])
                batch = next(self._batches)
            except StopIteration:
                self.stop()
                return
            except Exception:
                self.stop()
                raise
            self._delivered += 1
            if batch is not None:
                yield batch

    def _open(self, epoch: int, indices: Sequence[int]) -> Epoch:
        session, context = self._session, self._session.context
        job = session.describe(
            KeyedJob,
            dataset=self.py_dataset,
            batch_size=None,
            seed=self._seed,
            may_fork=self._may_fork,
            in_lanes=self._is_alone,
        )
        if self._is_alone:
            seed = seeding.derive(self._seed, epoch)
            job = dataclasses.replace(
                job,
                lane_seeds=((seed, [0]),),
                worker_init_fn=InheritedGenerators(job, seed),
                asks_state=False,
            )
        self._runner = runner = session.open(job)
        stopwatch = _native.Stopwatch(context, runners.STALL_WARNING_SECONDS)
        ahead = self._ahead_per_executor
        batches: Batches
        if self._is_alone:
            lane = KeyedLane(0, 1, runner, context, stopwatch, is_seeded_once=True, compare=None)
            batches = _InOneLane(lane, epoch, indices, ahead)
        else:
            draws = _draws(indices)
            batches = KeyedBatches(draws, Cursor(epoch), runner, context, stopwatch, ahead, None)
        return Epoch(batches, context, stopwatch, self._session.place)

    def _indices(self, epoch: int) -> Sequence[int]:
        """In Keras's own order."""
        shard, shards = self._shard
        if (count := self.py_dataset.num_batches) is None:
            return range(shard + shards * self._delivered, sys.maxsize, shards)
        indices = list(range(count))
        if self._shuffle:
            (random.Random(epoch) if self._is_told_epoch else random).shuffle(indices)
        return indices[shard::shards]


class _InOneLane(Batches):
    def __init__(self, lane: KeyedLane, epoch: int, indices: Iterable[int], ahead: int) -> None:
        self._lane, self._indices = lane, iter(indices)
        lane.begin(epoch)
        self._ask(ahead)

    def peek(self, wait: bool = True) -> Ready | None:
        return self._lane.peek(wait)

    def advance(self) -> None:
        self._lane.advance()
        self._ask(1)

    def _ask(self, count: int) -> None:
        for index in itertools.islice(self._indices, count):
            self._lane.ask(BatchRequest(index, [index]))


def _draws(indices: Iterable[int]) -> Iterator[Draw | End]:
    for index in indices:
        yield Draw(BatchRequest(index, [index]))
    yield End(None)


def _would_fork() -> bool:
    """Older releases of Keras always use the default context."""
    choose = getattr(sys.modules[_ADAPTER], "_get_mp_context", multiprocessing.get_context)
    return choose().get_start_method() == "fork" and not multiprocessing.current_process().daemon


class _Seeds:
    """They follow from `random`, which keras.utils.set_random_seed() seeds, and leave it as it is.

    Each fit() gets another, until the seed is set again. That shows in Keras's global generator,
    which is then None where it was unset or made.
    """

    def __init__(self) -> None:
        self._generator: object = None
        self._uses: collections.Counter[int] = collections.Counter()

    def take(self) -> int:
        generator = seeding.swap_keras_global()
        if generator is not self._generator:
            self._uses.clear()
        self._generator = seeding.UNSET if generator is None else generator
        seeding.swap_keras_global(self._generator)
        twin = random.Random()
        twin.setstate(random.getstate())
        uses = self._uses[bits := twin.getrandbits(64)]
        self._uses[bits] += 1
        return seeding.derive(bits, uses) if uses else seeding.derive(bits)


_seeds = _Seeds()
