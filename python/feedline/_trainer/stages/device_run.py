"""Stages that follow one another on the training thread."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from feedline._batch import seeding
from feedline._errors import Error
from feedline._imports import imported
from feedline._stage import Stage
from feedline._trainer.stages.item import Item, Take


class DeviceRun:
    def __init__(self, stages: Sequence[Stage], number: int) -> None:
        self.name = " and ".join(map(repr, stages))
        self.seconds = 0.0
        self._stages = stages
        self._number = number

    def begin(self, upstream: Take) -> Take:
        interrupted: list[Item] = []

        def take() -> Item | None:
            if interrupted:
                return interrupted.pop()
            if (item := upstream()) is None or item.error is not None:
                return item
            try:
                return self._run(item)
            except BaseException:
                # The stage may have changed the batch in place, so it cannot be run again.
                interrupted.append(item.failed(Error("it was interrupted"), self.name))
                raise

        return take

    def _run(self, item: Item) -> Item:
        batch, start = item.batch, time.perf_counter()
        with _seeded(seeding.derive(item.seed, self._number)):
            for stage in self._stages:
                try:
                    batch = stage.function(batch)
                except Exception as failure:
                    return item.failed(failure, repr(stage))
        self.seconds += time.perf_counter() - start
        return item._replace(batch=batch)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Without gradients. The trainer's own generators are afterwards as they were."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeding.kept([]))
        seeding.seed_globals(seed)
        if torch := imported("torch"):
            stack.enter_context(torch.no_grad())
            for generator in torch.cuda.default_generators:
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
