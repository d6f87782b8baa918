"""A pool of real programs, each on a host of its own."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import feedline
from hosts import Site
from processes import eventually

FEEDLINE = (sys.executable, "-m", "feedline")

# Each of pytest's processes has its own, below those that the kernel gives to any socket.
# They are apart, since a rank adds its number to a metrics port.
_FIRST_PORT = 10_000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 2000, 4))


def command(*arguments, **options):
    return subprocess.run(
        [*FEEDLINE, *arguments], capture_output=True, text=True, timeout=60, **options
    )


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("this process's ports are all taken")


class Program(subprocess.Popen):
    def __init__(self, host, arguments, log, wrapper=(), **options):
        self.host, self._log = host, log
        with log.open("w") as file:
            super().__init__(
                [*host.prefix, *wrapper, *FEEDLINE, *arguments], stderr=file, **options
            )

    def log(self):
        return self._log.read_text()

    def address(self):
        def announced():
            is_running = self.poll() is None
            found = re.search(r"listening on (tcp://[^\s,]+)", self.log())
            assert found or is_running, self.log()
            return found

        return eventually(announced)[1]

    def pause(self):
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def end(self):
        self.kill()
        self.wait()


class Pool:
    """It starts with no programs. While it is open, this thread is on the trainer's host."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._programs = 0
        self.key_file = folder / "pool.key"
        assert command("keygen", self.key_file).returncode == 0
        # Programs get nothing that a test sets for its trainer afterwards.
        self._environment = {**os.environ, "FEEDLINE_KEY_FILE": str(self.key_file)}
        self._environment["PYTHONPATH"] = str(Path(feedline.__file__).parents[1])
        self.site = Site(stack)
        self.trainer_host, self.broker_host = self.site.add_host(), self.site.add_host()
        self.address = f"tcp://{self.broker_host.ip}:{free_port()}"
        self.metrics_address = f"{self.broker_host.ip}:{free_port()}"
        self.broker = None
        stack.enter_context(self.trainer_host.entered())

    def start(self, host, *arguments, environment=(), **options):
        self._programs += 1
        log = self._folder / f"{self._programs}.log"
        variables = {**self._environment, **dict(environment)}
        program = Program(host, arguments, log, env=variables, cwd=self._folder, **options)
        self._stack.callback(program.end)
        return program

    def start_broker(self):
        flags = "--listen", self.address, "--metrics-port", self.metrics_address
        self.broker = self.start(self.broker_host, "broker", *flags)
        self.broker.address()

    def start_worker(self, *flags, executors=1, **options):
        flags = "--broker", self.address, f"--executors={executors}", *flags
        return self.start(self.site.add_host(), "worker", *flags, **options)

    def add_worker(self, *flags, **options):
        """Waits until the broker has it."""
        worker = self.start_worker(*flags, **options)
        eventually(lambda: f"/{worker.pid} has joined" in self.broker.log())
        return worker

    def loader(self, dataset, batch_size=4, **options):
        loader = feedline.Loader(dataset, batch_size, broker=self.address, **options)
        return self._stack.enter_context(loader)

    def status(self):
        return json.loads(command("status", "--broker", self.address, "--json").stdout)

    def metric(self, name, address=None):
        """As of the program's latest tick, so wait for a value that has only just become true."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address or self.metrics_address}/metrics", timeout=10) as page:
            return float(re.search(rf"^{name} (\S+)", page.read().decode(), re.M)[1])


@contextlib.contextmanager
def open_pool(folder):
    with contextlib.ExitStack() as stack:
        yield Pool(stack, folder)
