"""Lends the trainer's open files to its executors, which then share them as a fork would.

A loan is a message of descriptors that lies unread in a socket. That keeps the files open though
the script closes them. Copies made with dup() would too, but closing one would drop the trainer's
POSIX locks on that file, such as SQLite's. An executor asks a thread of the trainer for the socket,
and peeks at the message.
"""

import _thread
import array
import contextlib
import errno
import os
import socket
import struct
import weakref
from typing import NamedTuple

_MOST_IN_A_MESSAGE = 250
_CREDENTIALS = struct.Struct("iII")
_NUMBER_BYTES = array.array("i").itemsize


class Ticket(NamedTuple):
    address: bytes
    key: bytes  # Only those who have the snapshot know it.


class Loan:
    """It ends when it is collected."""

    def __init__(self, numbers: list[int]) -> None:
        self.holders: list[socket.socket] = []
        self.end = weakref.finalize(self, _close_all, self.holders)
        self.end.atexit = False
        for start in range(0, len(numbers), _MOST_IN_A_MESSAGE):
            self._pack(numbers[start : start + _MOST_IN_A_MESSAGE])

    def _pack(self, numbers: list[int]) -> None:
        sender, holder = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.holders.append(holder)
        with sender:
            while True:
                try:
                    socket.send_fds(sender, [array.array("i", numbers)], numbers)
                    return
                except OSError as error:
                    if error.errno != errno.EBADF:
                        raise
                # Another thread has closed one meanwhile.
                numbers = [each for each in numbers if os.path.lexists(f"/proc/self/fd/{each}")]


class _Lender:
    def __init__(self) -> None:
        self.loans: weakref.WeakValueDictionary[bytes, Loan] = weakref.WeakValueDictionary()
        self.secret = os.urandom(16)
        self.socket = _datagram_socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        _thread.start_new_thread(self._serve, ())  # Scripts that join all threads do not see it.

    def _serve(self) -> None:
        while self.socket.fileno() >= 0:
            try:
                key, control, _, asker = self.socket.recvmsg(
                    64, socket.CMSG_SPACE(_CREDENTIALS.size)
                )
            except OSError:
                return  # The script has closed all descriptors.
            _, user, _ = _CREDENTIALS.unpack(control[0][2])
            if asker is not None:
                self._answer(asker, self.loans.get(key) if user in (0, os.geteuid()) else None)

    def _answer(self, asker: bytes, loan: Loan | None) -> None:
        """With no descriptors if need be, so that the asker never waits in vain."""
        holders = array.array("i", [holder.fileno() for holder in loan.holders] if loan else [])
        for control in ([(socket.SOL_SOCKET, socket.SCM_RIGHTS, holders)], []):
            with contextlib.suppress(OSError):
                self.socket.sendmsg([b"."], control, socket.MSG_DONTWAIT, asker)
                return


_lenders: list[_Lender] = []  # The first is this process's. Threads may race to add it.


def lend(numbers: list[int], digest: bytes) -> tuple[Loan, Ticket]:
    """Calls with the same `digest` give the same ticket, so that equal snapshots stay equal."""
    if not _lenders:
        _lenders.append(_Lender())
    lender = _lenders[0]
    key = lender.secret + digest
    loan = lender.loans.get(key) or lender.loans.setdefault(key, Loan(numbers))
    return loan, Ticket(lender.socket.getsockname(), key)


def borrow(ticket: Ticket) -> dict[int, int]:
    """In an executor. Gives new descriptors by the trainer's numbers; none if the loan is over."""
    with _datagram_socket() as asking:
        try:
            asking.connect(ticket.address)
            asking.send(ticket.key)
        except ConnectionError:
            return {}
        _, holders = _receive(asking, 0)
    borrowed: dict[int, int] = {}
    for holder in holders:
        with socket.socket(fileno=holder) as opened:
            numbers, descriptors = _receive(opened, socket.MSG_PEEK)
        borrowed.update(zip(array.array("i", numbers), descriptors, strict=False))
    return borrowed


def _receive(source: socket.socket, flags: int) -> tuple[bytes, list[int]]:
    room = _MOST_IN_A_MESSAGE * _NUMBER_BYTES
    data, control, *_ = source.recvmsg(
        room, socket.CMSG_SPACE(room), flags | socket.MSG_CMSG_CLOEXEC
    )
    return data, [number for *_, numbers in control for number in array.array("i", numbers)]


def _datagram_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.settimeout(None)
    made.bind(b"\0feedline-files-" + os.urandom(8).hex().encode())
    return made


def _close_all(sockets: list[socket.socket]) -> None:
    for each in sockets:
        each.close()


def _forget() -> None:
    """A fork of the trainer has no thread to serve with, and must not keep the files open."""
    for lender in _lenders:
        lender.socket.close()
        for loan in list(lender.loans.values()):
            loan.end()
    _lenders.clear()


os.register_at_fork(after_in_child=_forget)
