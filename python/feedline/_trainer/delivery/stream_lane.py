"""The batches of one lane of a stream. If it loses its executor, it goes on in another.

A stream's own state may leave out rows that wait in a buffer, so no place is taken on trust: the
lane goes back to an earlier one, reads on from there, and checks that the batches were the same.
"""

import collections
import contextlib
import time
from typing import Any, NamedTuple

from feedline._batch import stream_lane
from feedline._batch.results import BatchResult
from feedline._batch.stream_task import Diverged, StreamPosition, StreamStart, StreamTask
from feedline._errors import Error, WorkerDied
from feedline._trainer import log
from feedline._trainer.delivery.epoch import Ready, accept
from feedline._trainer.delivery.lane import Lane
from feedline._trainer.runners.runner import Answer, Queue, Runner

# Up to this age a pass is simply read again, which is surer than any use of the stream's state.
_YOUNG_SECONDS = 60.0


class Bookmark(NamedTuple):
    """A place, with the one before it, by which the stream's own state can be checked."""

    place: StreamPosition = StreamPosition()
    before: StreamPosition | None = None


class StreamLane(Lane):
    def __init__(self, number: int, *common: Any) -> None:
        super().__init__(number, *common)
        self.place = StreamPosition()  # After its last batch delivered,
        self.before: StreamPosition | None = None  # and the one before.
        self.state = StreamPosition()  # The last place delivered that had the stream's own state.
        self.ahead = 0  # The batches that have been asked for and not delivered.
        self._pass = StreamStart(0, number)
        self._earlier: list[StreamStart] = []  # Its executor's passes, each with where it stopped.
        self._has_begun = self._has_history = False
        self._has_opened = False  # Whether the executor has been sent the pass's opening.
        self._origins: list[StreamPosition] = []  # To try in turn, if the pass's own fails.
        self._tasks: collections.deque[tuple[int, bool]] = collections.deque()  # Unanswered.
        self._unsent: Error | None = None
        self._young_until = 0.0
        self._carried = StreamPosition()  # The global generators as the last pass left them.

    @property
    def shares_with_trainer(self) -> bool:
        return self._runner.shares_with_trainer

    def begin(self, opening: StreamStart, before: StreamPosition | None = None) -> None:
        """Starts a pass, on the last one's executor if there is one. It must have settled."""
        if self._has_history:
            self._earlier.append(self._pass._replace(start=_bare(self.place)))
        opening = opening._replace(is_first=not self._has_begun)
        self._has_begun = self._has_history = True
        self.place, self.before, self.state = opening.start, before, opening.start
        self._young_until = time.monotonic() + _YOUNG_SECONDS
        if opening.start.state is None:
            origins = [StreamPosition() if self._earlier else self._carried]
        elif before is None:
            origins = [opening.start]
        elif self._context.executors:
            origins = [before, StreamPosition(), opening.start]
        else:  # The dataset is the trainer's own, which cannot be had afresh for a second try.
            origins = [StreamPosition(), opening.start]
        self._choose(opening, origins)

    def ask(self, count: int, wants_state: bool = True) -> None:
        """For so many more batches, in one task. With 0, for the place that it has reached."""
        self._tasks.append((count, wants_state))
        self.ahead += count or 1
        self._send(count, wants_state)

    def peek(self, wait: bool) -> Ready | None:
        """Raises if the job could not start."""
        while not self._ready and self._tasks and self.queue is not None:
            answer = self.queue.peek(self.describe if wait and not self._unsent else None)
            if answer is None and self._unsent is None:
                break
            if answer is None:
                self._fail(self._unsent)
            elif not isinstance(answer, str):
                self._receive(answer, self.queue)
            elif self._is_new:
                self._give_up(f"lane {self.number} has ended, because {answer}")
            else:
                self._recover({})
        return self._ready[0] if self._ready else None

    def next_result(self, wait: bool) -> BatchResult | None:
        """The next batch if it has simply come. Unlike peek(), it acts on no failure."""
        if self._ready or self.queue is None:
            return self._ready[0][0] if self._ready else None
        answer = self.queue.peek(self.describe if wait else None)
        if answer is None or isinstance(answer, str):
            return None
        return next(iter(answer.reply.results), None)

    def advance(self) -> None:
        place: StreamPosition = self._ready.popleft()[0].bookmark
        self.before, self.place = self.place, place
        if place.state is not None:
            self.state = place
        self.ahead = 0 if place.ended else self.ahead - 1

    def drain(self) -> int:
        """Waits for all that was asked for, and drops it. Gives the number of samples in that."""
        samples = 0
        while found := self.peek(wait=True):
            samples += found[0].samples or 0
            self.advance()
        return samples

    def settle(self) -> None:
        """Like one of torch's persistent workers, it first makes what it was asked for."""
        self.drain()
        if self.queue is not None and self.place.random is None:
            self.ask(0, wants_state=False)
            self.drain()
        self._carried = StreamPosition(random=self.place.random)

    def move_to(self, runner: Runner) -> None:
        """Goes on with another snapshot. Only the global generators run on from the last one."""
        with contextlib.suppress(Error):
            self.settle()
        self.close()
        self._runner = runner

    def close(self) -> None:
        super().close()
        self.ahead, self._has_history = 0, False
        self._earlier.clear()
        self._tasks.clear()

    def describe(self, step: int | None) -> str:
        return stream_lane.describe_step(step, self.number)

    def _send(self, count: int, wants_state: bool) -> None:
        opening = None if self._has_opened else self._pass
        if self.queue is None:
            self.queue = self._runner.queue(self._stopwatch, self._lanes)
            self._is_new, self._unsent = True, None
            opening = self._pass._replace(earlier=tuple(self._earlier))
        if self._unsent is None:
            try:
                self.queue.supply(StreamTask(opening, count, wants_state), count or 1)
                self._has_opened = True
            except Error as error:
                self._unsent = error

    def _receive(self, answer: Answer, queue: Queue) -> None:
        reply = answer.reply
        if reply.lane_lost is not None:
            self._recover(reply.lane_lost, is_told=reply.needs_fork is not None)
            return
        if reply.setup_error is not None and self._pass.ends_alone:
            self._runner.discard()
            self._fail(reply.setup_error)
            return
        accept(answer, self._runner, self._context)
        if reply.results and isinstance(error := reply.results[0].error, Diverged):
            if self._pass.start.batches < self.place.batches:  # With no workers, after a Ctrl-C.
                self._pass = self._pass._replace(start=self.place)
                self._origins = [self.place] if self.place.state else []
            if self._origins:
                self._go_further_back()
            elif self._earlier:
                self._leave_out_earlier_passes()
            else:
                self._give_up(*error.args)
            return
        self._is_new = False
        self._ready.extend((result, answer.unpacker) for result in reply.results)
        self._tasks.popleft()
        queue.drop()

    def _give_up(self, story: str) -> None:
        self._fail((WorkerDied if self._pass.ends_alone else Error)(story))

    def _fail(self, error: BaseException | None) -> None:
        self.close()
        end = self.place._replace(ended=True)
        self._ready.append((BatchResult(None, None, error, None, end), None))
        self.ahead = 1

    def _recover(self, fatal_steps: dict[int, str], is_told: bool = False) -> None:
        if self.place.ended:
            self.queue = None
            self._tasks.clear()
            return
        origins = [self._pass.origin]
        if self.place.random is not None:  # Its state alone would not bring back its draws.
            if self.before is not None and time.monotonic() > self._young_until:
                origins.insert(0, self.before)
            origins.append(self.place)
        self._young_until = 0
        self._choose(self._pass._replace(start=self.place, fatal_steps=fatal_steps), origins)
        batches = self.place.batches - self._pass.origin.batches
        batches += sum(each.start.batches for each in self._earlier)
        if not is_told:
            log.warn(
                f"lane {self.number} of the stream has lost its executor, and goes on by reading "
                f"{batches} of its batches again"
            )
        self._reopen()

    def _go_further_back(self) -> None:
        self._choose(self._pass, self._origins)
        origin, start = self._pass.origin, self._pass.start
        if origin.batches == start.batches:
            log.warn(
                f"lane {self.number} of the stream gave other samples when it was read again, "
                "so it goes on from its own state, unchecked; rows that the state leaves out, as "
                "in a shuffle buffer, are lost. Seed the stream, so that it can be read again"
            )
        else:
            log.warn(
                f"lane {self.number} of the stream does not go on from its own state as it did "
                f"before, so {start.batches - origin.batches} of its batches are read again"
            )
        self._reopen()

    def _leave_out_earlier_passes(self) -> None:
        """They may have depended on what the trainer has since changed, as set_epoch() does."""
        log.warn(
            f"lane {self.number} of the stream does not give its earlier epochs again, so only "
            "this one is read again; whatever the dataset had kept from those starts afresh"
        )
        self._earlier.clear()
        self._choose(self._pass, [self._carried])
        self._reopen()

    def _choose(self, opening: StreamStart, origins: list[StreamPosition]) -> None:
        origin, *self._origins = {each.batches: each for each in origins}.values()
        self._pass = opening._replace(start=_bare(opening.start), origin=origin)
        self._has_opened = False

    def _reopen(self) -> None:
        self.queue = None
        for count, wants_state in self._tasks:
            self._send(count, wants_state)


def _bare(place: StreamPosition) -> StreamPosition:
    """Enough to know it by."""
    return place._replace(state=None, random=None, tally=None)
