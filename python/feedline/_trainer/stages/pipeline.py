"""Takes a loader's batches through its stages."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from feedline import _native
from feedline._batch import seeding
from feedline._stage import Stage
from feedline._trainer.delivery.epoch import OpenEpoch
from feedline._trainer.delivery.locked_iterator import LockedIterator
from feedline._trainer.devices.placement import Placement
from feedline._trainer.stages.device_run import DeviceRun
from feedline._trainer.stages.item import Item, Take
from feedline._trainer.stages.worker_run import WorkerRun

State = Callable[[], Any]


def first_place(stages: Sequence[Stage], place: Placement) -> Placement:
    """Where batches go before any stage."""
    return Placement() if stages and not stages[0].is_on_device else place


class Stages:
    """One loader's. Stages of one kind that follow one another run together."""

    def __init__(
        self,
        stages: Sequence[Stage],
        context: _native.LoaderContext,
        place: Placement,
        entry: Placement | None = None,
    ) -> None:
        """`entry` stands for `place` where a batch comes to the device for the first time."""
        self._context = context
        self._place = place
        self._runs: list[DeviceRun | WorkerRun] = []
        groups = itertools.groupby(stages, lambda stage: stage.is_on_device)
        for number, (is_on_device, run) in enumerate(groups):
            own = list(run), number
            where = context, entry if entry is not None and number == 0 else place
            self._runs.append(DeviceRun(*own) if is_on_device else WorkerRun(*own, *where))
        # The place before each batch that the newest iterator has begun and not delivered.
        self._undelivered: collections.deque[State] = collections.deque()

    def begin(
        self, source: OpenEpoch, seed: int, shard: tuple[int, int], batch_size: int | None
    ) -> Iterator[Any]:
        self.forget_place()
        inlet = _Inlet(source, seeding.derive(seed, shard[0]), self._undelivered)
        take: Take = inlet.take
        for run in self._runs:
            if isinstance(run, DeviceRun):
                take = run.begin(take)
            else:
                take = run.begin(take, shard, batch_size, source.stopwatch)
        return _Outlet(inlet, take)

    def state(self, own: State) -> Any:
        """As of the last batch delivered. `own` gives that of the source, which may be ahead."""
        return (self._undelivered[0] if self._undelivered else own)()

    def forget_place(self) -> None:
        self._undelivered = collections.deque()

    def report(self, own: Callable[[str], str]) -> str:
        waits = [run for run in self._runs if isinstance(run, WorkerRun)]
        slowest = max(waits, key=lambda run: run.seconds, default=None)
        waited = "feedline_client_wait_seconds_total"
        is_limit = slowest is not None and slowest.seconds > self._context.stats()[waited] / 2
        text = own(slowest.name if slowest and is_limit else "")
        lines = [
            f"{run.name} has taken {run.seconds:.2f} s of the trainer's own time."
            for run in self._runs
            if isinstance(run, DeviceRun)
        ]
        return "\n".join([text, *lines])

    def close(self) -> None:
        """It releases the placement too, with or without stages, since batches end up there."""
        for run in self._runs:
            if isinstance(run, WorkerRun):
                run.close()
        self._place.release()


class _Inlet:
    """After an error it gives nothing until that is delivered, as the next call may repeat it."""

    def __init__(self, source: OpenEpoch, seed: int, undelivered: collections.deque[State]) -> None:
        self._source = source
        self._seed = seed
        self._undelivered = undelivered
        self._has_failed = False

    def take(self) -> Item | None:
        if self._has_failed and self._undelivered:
            return None
        epoch, position, state = self._source.resume_point()
        item = Item(epoch, seeding.derive(self._seed, epoch, position))
        try:
            item = item._replace(batch=next(self._source.batches))
        except StopIteration:
            return None
        except Exception as error:
            item = item._replace(error=error)
        self._has_failed = item.error is not None
        self._undelivered.append(state)
        return item

    def note_delivery(self) -> None:
        self._undelivered.popleft()


class _Outlet(LockedIterator):
    def __init__(self, inlet: _Inlet, take: Take) -> None:
        super().__init__()
        self._inlet = inlet
        self._take = take

    def _next(self) -> Any:
        if (item := self._take()) is None:
            raise StopIteration
        self._inlet.note_delivery()
        if item.error is not None:
            raise item.error
        return item.batch
