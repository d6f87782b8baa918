"""Fetches wanted blocks into the host's memory, on threads of whichever executor claims them."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Sequence

from feedline._records.block_memory import BlockMemory
from feedline._records.blocks import Block
from feedline._records.files import RecordFiles, Stream
from feedline._storage import patience, threads

_threads = threads.Threads(8)

_POLL_SECONDS = 0.002
_ASK_AGAIN_SECONDS = 0.1  # Whoever had claimed a block may have died.
_WATCH_SECONDS = 0.02
_MOST_STREAMS = 80
# At one time, so that they fit in the memory's table, however many a large batch needs.
_MOST_REQUESTED, _MOST_AWAITED = 2048, 256


class Fetcher:
    """A file that is read forwards is claimed whole, and this process then serves the others."""

    def __init__(self, files: RecordFiles, memory: BlockMemory) -> None:
        self.memory = memory
        self.abandoned = threading.Event()  # Its threads keep it alive, so its owner must say so.
        self._files = files
        self._lock = threading.Lock()
        self._busy: set[int] = set()  # The claims for which a thread has been asked.
        self._failures: dict[int, BaseException] = {}
        # By claim, each with the record that it has come to. The one that was used last is last.
        self._streams: dict[int, tuple[Stream, int]] = {}
        self._is_watching = False
        self._next_asking = 0.0
        weakref.finalize(self, _release, memory, self._streams, os.getpid()).atexit = False

    def request(self, blocks: Sequence[Block], epoch: int, first: Collection[Block]) -> list[Block]:
        """Begins on those that no one has, `first` first. Gives those of an earlier epoch."""
        blocks = blocks[:_MOST_REQUESTED]
        stayed = self.memory.want(blocks, epoch)
        missing = {block[:2] for block in self.memory.missing()}
        self._begin([block for block in (*first, *blocks) if block[:2] in missing])
        return stayed

    def wait(self, needed: Iterable[Block], epoch: int, changes: int) -> None:
        """Returns once the memory has had other `changes`. Raises if one cannot be fetched."""
        blocks = list(itertools.islice(needed, _MOST_AWAITED))
        while self.memory.changes() == changes:
            self._raise_failure(blocks)
            if self.memory.lacks(blocks):
                self.memory.want(blocks, epoch)
                self._next_asking = 0.0
            if (now := time.monotonic()) >= self._next_asking:
                self._next_asking = now + _ASK_AGAIN_SECONDS
                self._begin(blocks)
            while self.memory.changes() == changes and time.monotonic() < self._next_asking:
                time.sleep(_POLL_SECONDS)

    def _raise_failure(self, blocks: Sequence[Block]) -> None:
        for block in blocks if self._failures else ():
            if failure := self._failures.pop(self._claim_of(block), None):
                raise failure

    def _claim_of(self, block: Block) -> int:
        file = self._files.file_of(block.first)
        return 2 * file + 1 if self._files.access(file) == "forward" else 2 * block.first

    def _begin(self, blocks: Sequence[Block]) -> None:
        with self._lock:
            for block in blocks:
                if (claim := self._claim_of(block)) not in self._busy:
                    self._failures.pop(claim, None)
                    try:
                        self._busy.add(claim)
                        _threads.submit(self._serve, claim, block)
                    except BaseException:  # Such as Ctrl-C.
                        self._busy.discard(claim)
                        raise

    def _serve(self, claim: int, block: Block) -> None:
        patience.abandoned.set(self.abandoned)
        try:
            if not self.abandoned.is_set():
                (self._serve_stream if claim % 2 else self._serve_block)(claim, block)
        except BaseException as failure:
            self._failures[claim] = failure
        finally:
            self._busy.discard(claim)

    def _serve_block(self, claim: int, block: Block) -> None:
        if self.memory.claim(claim):
            try:
                if any(block[:2] == it[:2] for it in self.memory.missing()):
                    self.memory.put(block, self._files.read_block(block.first, block.records))
            finally:
                self.memory.release(claim)

    def _serve_stream(self, claim: int, _: Block) -> None:
        start, stop = self._files.starts[claim // 2 :][:2].tolist()
        with self._lock:
            stream, at = self._streams.pop(claim, (None, start))
        if stream is None and not self.memory.claim(claim):
            return
        with contextlib.ExitStack() as ending:
            ending.callback(self.memory.release, claim)
            stream = stream or self._files.open_stream(claim // 2)
            ending.callback(stream.close)
            while wanted := [it for it in self.memory.missing() if start <= it.first < stop]:
                for block in sorted([it for it in wanted if it.first >= at] or wanted):
                    self.memory.put(block, stream.read_block(block.first, block.records))
                    at = block.first + block.records
            if start < at < stop:
                ending.pop_all()
                self._keep(claim, stream, at)

    def _keep(self, claim: int, stream: Stream, at: int) -> None:
        with self._lock:
            self._streams[claim] = stream, at
            if len(self._streams) > _MOST_STREAMS:
                oldest = next(iter(self._streams))
                self._streams.pop(oldest)[0].close()
                self.memory.release(oldest)
            if not self._is_watching:
                self._is_watching = True
                arguments = (weakref.ref(self),)
                threading.Thread(None, _watch, "feedline-streams", arguments, daemon=True).start()

    def serve_others(self) -> bool:
        """Begins on what is wanted of its streams. False once it has none."""
        with self._lock:
            self._is_watching = bool(self._streams)
            if not self._is_watching:
                return False
        with contextlib.suppress(RuntimeError):  # No thread could start. Others depend on this one.
            self._begin([it for it in self.memory.missing() if self._claim_of(it) in self._streams])
        return True


def _watch(reference: "weakref.ref[Fetcher]") -> None:
    while (fetcher := reference()) is not None and fetcher.serve_others():
        del fetcher
        time.sleep(_WATCH_SECONDS)


def _release(memory: BlockMemory, streams: dict[int, tuple[Stream, int]], pid: int) -> None:
    for claim, (stream, _) in streams.items() if pid == os.getpid() else ():
        stream.close()
        memory.release(claim)
