"""The trainer's open files have the same descriptor numbers in its executors.

A pipe, or a file that is open for writing, is the trainer's own, with one position for all. A file
that is open for reading is opened again. Sockets, devices and feedline's own descriptors stay
behind, and their numbers are blocked, so that none comes to mean another file.
"""

import contextlib
import fcntl
import itertools
import os
import resource
import stat
import weakref
from collections.abc import Iterable
from os import listdir  # Bound now, since the script may patch it.
from typing import NamedTuple

import xxhash

from feedline._errors import SnapshotError
from feedline._snapshot import lending

_VARIABLE = "FEEDLINE_RESERVED_DESCRIPTORS"
_FIRST = 3
_ROOM = 128  # For an executor's own, above the reserved numbers.
# Descriptors on loan count against a limit for all of the user's processes.
_MOST_LENT_UNREACHED = 256
# No script has these numbers, and there may be thousands of them.
_ROUNDING = 64
_UNSEEN = ("/memfd:feedline", "/dev/shm/sem.", "/dev/shm/torch_")
_ONLY_FOR_OPENING = os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_NOFOLLOW | os.O_TMPFILE

# In the trainer:
_highest = 0  # That any job has passed. It never falls, so that jobs can share a template.
_counter = itertools.count(1)
_serials: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()
# In an executor:
_reserved: set[int] = set()
_placed: set[int] = set()
_shared: set[int] = set()


class _Entry(NamedTuple):
    number: int
    identity: tuple[int, int]
    path: str
    flags: int
    position: int
    is_inheritable: bool
    is_pipe: bool
    is_lent: bool
    serial: int  # Tells apart two openings of one file. It is 0 where that does not matter.
    may_stay_open: bool  # No one could tell for how long a copy of it does.


class Described(NamedTuple):
    trainer: int
    entries: list[_Entry]
    blocked: list[int]
    ticket: lending.Ticket | None
    limit: int  # The trainer's, on its open files.


class Descriptors:
    """Those of one snapshot."""

    def __init__(self, is_remote: bool) -> None:
        # The job holds a pipe to read, which stays behind. So do those that it holds to write, or
        # a fork that took over would read the replies to an executor's requests.
        self.awaits_replies = False
        self._is_remote = is_remote
        self._reached: dict[int, object] = {}
        self._replaced: set[int] = set()
        self._loan: lending.Loan | None = None

    def add(self, number: int, owner: object) -> None:
        """The job holds `owner`, which will need its descriptor."""
        self._reached[number] = owner

    def leave_out(self, number: int) -> None:
        """Its owner opens one of its own in the executor."""
        self._replaced.add(number)

    def describe(self, include_unreached: bool) -> Described:
        """For the header, once all is pickled.

        Only a job that ends with its epoch, as torch's workers do, may `include_unreached`. Others
        share no pipe and no lock either, since someone would wait for them to close it.
        """
        global _highest
        if self._is_remote:
            return Described(0, [], [], None, 0)
        numbers = sorted(open_numbers() if include_unreached else self._reached)
        entries, blocked, allowance = [], [], _MOST_LENT_UNREACHED
        shares_pipes = include_unreached and not self.awaits_replies
        for number in numbers:
            with contextlib.suppress(OSError):
                owner = self._reached.get(number)
                path = os.readlink(f"/proc/self/fd/{number}")
                if owner is None and (number in self._replaced or path.startswith(_UNSEEN)):
                    continue
                may_lend = owner is not None or allowance > 0
                entry = _examine(number, path, owner, may_lend)
                if entry and entry.is_lent and not include_unreached and _holds_lock(number):
                    entry = _examine(number, path, owner, may_lend=False)
                if entry is None or (entry.is_pipe and not shares_pipes):
                    blocked.append(number)
                else:
                    entries.append(entry)
                    allowance -= entry.is_lent
                    _highest = max(_highest, number)
        if include_unreached and blocked:  # The pool's own come and go, which is to change nothing.
            end = (blocked[-1] + _ROUNDING * 3 // 2) // _ROUNDING * _ROUNDING
            blocked = sorted(set(range(_FIRST, end)) - {entry.number for entry in entries})
        ticket = None
        if lent := [entry for entry in entries if entry.is_lent]:
            digest = xxhash.xxh3_128_digest(repr(lent).encode())
            self._loan, ticket = lending.lend([entry.number for entry in lent], digest)
        self._reached = {}
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return Described(os.getpid(), entries, blocked, ticket, limit)

    def hand_over(self) -> object:
        """What must live as long as the job, and no longer, since it keeps the files open."""
        loan, self._loan = self._loan, None
        return loan


def open_numbers() -> set[int]:
    """Of this process's descriptors, without the standard streams and the listing's own."""
    listed = (number for number in map(int, listdir("/proc/self/fd")) if number >= _FIRST)
    return {number for number in listed if os.path.lexists(f"/proc/self/fd/{number}")}


def _holds_lock(number: int) -> bool:
    """Of the kinds that last until every copy of the descriptor is closed."""
    with open(f"/proc/self/fdinfo/{number}", "rb") as file:
        return any(b"FLOCK" in line or b"OFDLCK" in line for line in file)


def _is_parents_too(number: int, status: os.stat_result) -> bool:
    """As are those that a shell or a launcher has left open."""
    with contextlib.suppress(OSError):
        theirs = os.stat(f"/proc/{os.getppid()}/fd/{number}")
        return os.get_inheritable(number) and os.path.samestat(status, theirs)
    return False


def _examine(number: int, path: str, owner: object, may_lend: bool) -> _Entry | None:
    status, flags = os.fstat(number), fcntl.fcntl(number, fcntl.F_GETFL)
    is_pipe = stat.S_ISFIFO(status.st_mode)
    is_file = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    if path.startswith("anon_inode:") or not (is_file or (is_pipe and may_lend)):
        return None
    access = flags & os.O_ACCMODE
    is_lent = may_lend and (is_pipe or access != os.O_RDONLY or status.st_nlink == 0)
    has_position = is_file and not flags & os.O_PATH and not (is_lent and access == os.O_WRONLY)
    if access == os.O_WRONLY and not is_lent:
        flags |= os.O_APPEND  # With a position of its own, it would overwrite the trainer's lines.
    is_log = is_file and access == os.O_WRONLY and bool(flags & os.O_APPEND)
    may_stay_open = (is_log and not _holds_lock(number)) or _is_parents_too(number, status)
    serial = 0
    if is_lent and not may_stay_open:
        serial = next(_counter) if owner is None else _serials.setdefault(owner, next(_counter))
    return _Entry(
        number,
        (status.st_dev, status.st_ino),
        path,
        flags,
        os.lseek(number, 0, os.SEEK_CUR) if has_position else 0,
        os.get_inheritable(number),
        is_pipe,
        is_lent,
        serial,
        may_stay_open,
    )


def variables() -> dict[str, str]:
    """In the trainer, after describe(): for the environment in which an executor starts."""
    return {_VARIABLE: str(max(512, 1 << _highest.bit_length()))}


def reserve_low_numbers() -> tuple[int, int]:
    """In a new interpreter. Gives the numbers of the task loop's socket and progress cell.

    Whatever the process opens until install() lies above the numbers that the trainer uses.
    """
    if _VARIABLE not in os.environ:
        return _FIRST, _FIRST + 1
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    end = min(int(os.environ.pop(_VARIABLE)), hard - min(_ROOM, hard // 2))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, soft + end), hard))
    socket, cell = (fcntl.fcntl(own, fcntl.F_DUPFD_CLOEXEC, end) for own in (_FIRST, _FIRST + 1))
    os.closerange(_FIRST, _FIRST + 2)
    _reserved.update(_block(range(_FIRST, end)))
    return socket, cell


def _block(numbers: Iterable[int]) -> set[int]:
    """Gives those that were free. Reading or writing one fails as for a closed descriptor."""
    blank, blocked = os.open(os.devnull, os.O_PATH), set()
    for number in numbers:
        with contextlib.suppress(OSError):
            copy = blank if number == blank else fcntl.fcntl(blank, fcntl.F_DUPFD_CLOEXEC, number)
            if copy == number:
                blocked.add(number)
            else:
                os.close(copy)
    if blank not in blocked:
        os.close(blank)
    return blocked


def install(described: Described) -> None:
    """In an executor, before any pickle is loaded."""
    wanted = {entry.number for entry in described.entries}.union(described.blocked)
    if not (wanted or _reserved):
        return  # On a pool.
    # What is opened again here must leave the dataset as much room as it would have in a fork.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = max(described.limit, max(wanted, default=0) + _ROOM) + len(described.entries)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, limit), hard))
    for number in _reserved - wanted:
        os.close(number)
    free = _reserved | _block(wanted - _reserved)
    _reserved.clear()
    borrowed = lending.borrow(described.ticket) if described.ticket else {}
    for entry in described.entries:
        if entry.number not in free:
            raise SnapshotError(
                f"executors cannot give {entry.path!r} the descriptor number {entry.number} that "
                "it has in the trainer, since they use it themselves; raise the limit on open "
                "files with `ulimit -n`"
            )
        _place(entry, borrowed.pop(entry.number, None), described.trainer)


def _place(entry: _Entry, borrowed: int | None, trainer: int) -> None:
    """If the file cannot be had, its number stays blocked."""
    opened = None
    if borrowed is not None and (entry.is_pipe or entry.flags & os.O_ACCMODE != os.O_RDONLY):
        if _identity(borrowed) == entry.identity:
            opened, borrowed = borrowed, None
            _shared.add(entry.number)
    elif not entry.is_pipe and (borrowed is not None or not entry.is_lent):
        own = [] if borrowed is None else [f"/proc/self/fd/{borrowed}"]
        for path in (*own, f"/proc/{trainer}/fd/{entry.number}", entry.path):
            with contextlib.suppress(OSError):
                if opened is None and _identity(path) == entry.identity:
                    opened = _open_again(path, entry.flags, entry.position)
    if opened is not None:
        os.dup2(opened, entry.number, inheritable=entry.is_inheritable)
        _placed.add(entry.number)
    for spare in {opened, borrowed}:
        if spare is not None:
            os.close(spare)


def _identity(file: int | str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _open_again(path: str, flags: int, position: int) -> int:
    opened = os.open(path, flags & ~_ONLY_FOR_OPENING)
    if position:
        os.lseek(opened, position, os.SEEK_SET)
    return opened


def is_placed(number: int) -> bool:
    """In an executor: whether the number means the trainer's file."""
    return number in _placed


def separate_positions() -> None:
    """Gives a forked executor its own place in each file that it reads; a fork shares that."""
    for number in open_numbers():
        if number in _shared or number in _reserved:
            continue
        link = f"/proc/self/fd/{number}"
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(number, fcntl.F_GETFL)
            is_own = number not in _placed and os.readlink(link).startswith("/memfd:")
            if os.path.isfile(link) and flags & os.O_ACCMODE != os.O_WRONLY and not is_own:
                own = _open_again(link, flags, os.lseek(number, 0, os.SEEK_CUR))
                os.dup2(own, number, inheritable=os.get_inheritable(number))
                os.close(own)
