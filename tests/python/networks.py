"""What stands between a pool's programs: a name server, a proxy, and callers with no key."""

import asyncio
import contextlib
import random
import resource
import socket
import struct
import subprocess
import threading

# A name that ends in .test is a file, which holds the seconds that a look-up takes and its answer.
NAME_SERVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int getaddrinfo(const char* name, const char* port, const struct addrinfo* hints,
                struct addrinfo** found) {
  __typeof__(getaddrinfo)* real = dlsym(RTLD_NEXT, "getaddrinfo");
  if (name == NULL || strstr(name, ".test") == NULL) return real(name, port, hints, found);
  char path[4096], address[64];
  unsigned seconds = 0;
  snprintf(path, sizeof path, "%s/%s.asked", FOLDER, name);
  fclose(fopen(path, "we"));
  snprintf(path, sizeof path, "%s/%s", FOLDER, name);
  FILE* record = fopen(path, "re");
  if (record == NULL) return EAI_NONAME;
  const int fields = fscanf(record, "%u %63s", &seconds, address);
  fclose(record);
  while (seconds > 0) seconds = sleep(seconds);
  return fields == 2 ? real(address, port, hints, found) : EAI_AGAIN;
}
"""


class NameServer:
    """Serves the programs that are started with `environment`."""

    def __init__(self, folder):
        self._folder = folder
        library = folder / "names.so"
        words = "cc", "-shared", "-fPIC", f'-DFOLDER="{folder}"', "-xc", "-", "-ldl", "-o", library
        subprocess.run(words, input=NAME_SERVER, text=True, check=True)
        self.environment = {"LD_PRELOAD": str(library)}

    def publish(self, name, ip="", seconds=0):
        """With no `ip`, a look-up fails."""
        draft = self._folder / "draft"
        draft.write_text(f"{seconds} {ip}")
        draft.replace(self._folder / name)

    def was_asked(self, name):
        return (self._folder / f"{name}.asked").exists()


def split(address):
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host, int(port)


@contextlib.contextmanager
def _in_background(work):
    """Runs a coroutine on a thread of this thread's host."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run():
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


class Proxy:
    """Like a sidecar or `ssh -L`, it accepts first, and hangs up if nothing is behind it."""

    def __init__(self, stack, ip, target):
        self._target = split(target)
        self._listener = stack.enter_context(socket.create_server((ip, 0)))
        self.address = f"tcp://{ip}:{self._listener.getsockname()[1]}"
        self.hang_ups = 0
        thread = threading.Thread(target=self._serve)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._listener.shutdown, socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(caller,), daemon=True).start()

    def _connect(self, caller):
        with caller:
            try:
                callee = socket.create_connection(self._target)
            except OSError:
                self.hang_ups += 1
                return
            with callee:
                back = threading.Thread(target=self._copy, args=(callee, caller), daemon=True)
                back.start()
                self._copy(caller, callee)
                back.join()

    @staticmethod
    def _copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


SIGNATURE = b"\xff" + bytes(8) + b"\x7f"
GREETING = SIGNATURE + b"\x03\x01" + b"CURVE".ljust(52, b"\0")
ZEROS = memoryview(bytes(1 << 23))


def _unfinished(size, flags=6):
    return [GREETING + struct.pack(">BQ", flags, size), ZEROS[: size - 1]]


# Each gives the pieces that one connection sends, after which it stays open.
PAYLOADS = {
    "silence": lambda _: [],
    "junk": lambda dice: [dice.randbytes(dice.randrange(1, 20_000))],
    "junk after a greeting": lambda dice: [GREETING, dice.randbytes(dice.randrange(1, 20_000))],
    "half a greeting": lambda dice: [GREETING[: dice.randrange(1, 64)]],
    "a greeting": lambda _: [GREETING],
    "no security": lambda _: [GREETING.replace(b"CURVE", b"NULL\0"), b"\x04\x06\x05READY"],
    "version 1": lambda _: [b"\xff" + struct.pack(">QB", 1 << 23, 0), ZEROS[:-2]],
    "version 2": lambda _: [SIGNATURE + b"\x01\x05\x02" + struct.pack(">Q", 1 << 23), ZEROS[:-1]],
    "a huge frame": lambda dice: _unfinished(1 << dice.randrange(24, 64)),
    "most of a frame": lambda dice: _unfinished(1 << dice.randrange(8, 24), dice.choice([2, 3, 6])),
    "many parts": lambda _: [GREETING, b"\x01\x01x" * 20_000],
}


class Crowd:
    """Callers with no key, each of which calls again soon after it is cut off."""

    def __init__(self, address, size, payloads=PAYLOADS, seed=0):
        self._address, self._size = split(address), size
        self._payloads, self._dice = list(payloads.values()), random.Random(seed)
        self._have_called = set()
        self.cut_off = 0

    @property
    def is_whole(self):
        return len(self._have_called) == self._size

    @contextlib.contextmanager
    def calling(self):
        usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        try:
            with _in_background(self._call_all()):
                yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))

    async def _call_all(self):
        await asyncio.gather(*map(self._call, range(self._size)), return_exceptions=True)

    async def _call(self, number):
        loop = asyncio.get_running_loop()
        while True:
            with socket.socket() as connection:
                connection.setblocking(False)
                await loop.sock_connect(connection, self._address)
                with contextlib.suppress(OSError):
                    try:
                        for piece in self._dice.choice(self._payloads)(self._dice):
                            await loop.sock_sendall(connection, piece)
                    finally:
                        self._have_called.add(number)
                    while await loop.sock_recv(connection, 1000):
                        pass
            self.cut_off += 1
            await asyncio.sleep(self._dice.uniform(0, 1))
