"""A pool of real programs on this host, which talk over encrypted TCP."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_FEEDLINE = sys.executable, "-m", "feedline"
_APART = "unshare", "--pid", "--mount-proc", "--kill-child"


class Pool(contextlib.ExitStack):
    def __init__(self, workers: int, executors: int = 1, are_apart: bool = False) -> None:
        """Workers that are apart share no memory, as on hosts of their own. That needs root."""
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="feedline-")))
        self.key_file = os.environ["FEEDLINE_KEY_FILE"] = str(self._folder / "key")
        subprocess.run([*_FEEDLINE, "keygen", self.key_file], check=True, capture_output=True)
        self.broker = self._start("broker", "--listen", "tcp://127.0.0.1:0")
        self.address = self._wait_for(r"listening on (\S+)")
        self._executors, self._wrapper = executors, _APART if are_apart else ()
        self.workers: list[subprocess.Popen[bytes]] = []
        for _ in range(workers):
            self.add_worker()

    def add_worker(self) -> None:
        flags = "--broker", self.address, f"--executors={self._executors}"
        worker = self._start("worker", *flags, wrapper=self._wrapper)
        if self._wrapper:  # Each is then process 1.
            self._wait_for(rf"(?s)(/1 has joined.*?){{{len(self.workers) + 1}}}")
        else:
            self._wait_for(rf"/({worker.pid}) has joined")
        self.workers.append(worker)

    def restart_broker(self) -> None:
        self.broker.kill()
        self.broker.wait()
        self.broker = self._start("broker", "--listen", self.address)

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def _start(self, *arguments: str, wrapper: Sequence[str] = ()) -> "subprocess.Popen[bytes]":
        with (self._folder / "log").open("a") as log:
            program = subprocess.Popen([*wrapper, *_FEEDLINE, *arguments], stdout=log, stderr=log)
        self.enter_context(program)
        self.callback(program.kill)
        return program

    def _wait_for(self, pattern: str) -> str:
        for _ in range(1000):
            if found := re.search(pattern, self.log()):
                return found[1]
            time.sleep(0.02)
        raise TimeoutError(f"the pool did not start:\n{self.log()}")
