"""What a trainer asks of a stream's lane, and how the lane says where it is."""

from typing import Any, NamedTuple

from feedline._errors import Error


class StreamPosition(NamedTuple):
    """A place in a lane's pass, after one of its batches."""

    batches: int = 0
    samples: int = 0
    ended: bool = False
    digest: int = 0  # Of the batches so far,
    first: int = 0  # and of the first, by which a replay that cannot succeed is given up early.
    state: Any = None  # That of the "dataset" and its "iterator", where they have one,
    random: Any = None  # and the global generators'.
    fatal_steps: dict[int, str] | None = None  # The samples that are not run, having killed others.
    only_computes: bool = False  # Nothing outside the lane can tell how far it has been read.
    tally: Any = None  # What its samples add up to, for comparison with another lane's.
    doubt: str | None = None  # Why its samples may be repeated elsewhere.


class StreamStart(NamedTuple):
    """Begins a pass. The lane loads `origin`, and reads on from there to `start`, with a check."""

    epoch: int
    lane: int
    start: StreamPosition = StreamPosition()
    origin: StreamPosition = StreamPosition()
    pipe_seed: int | None = None  # For a DataPipe's shuffles.
    must_split_ranks: bool = False
    ends_alone: bool = False  # If it cannot start, the others go on, as torch's workers do.
    is_first: bool = True  # Of its lane's passes.
    fatal_steps: dict[int, str] | None = None  # From the executor that the lane has lost,
    earlier: tuple["StreamStart", ...] = ()  # whose earlier passes are read again first.


class StreamTask(NamedTuple):
    """One for no batch is answered with the stream's state, or else with the global generators'."""

    start: StreamStart | None  # If it is its pass's first.
    batches: int
    wants_state: bool  # Whether each batch is to bring the stream's own.


class Diverged(Error):
    """Read again, the lane gave other batches."""
