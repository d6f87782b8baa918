"""Runs a pool and its trainers under a random kill or pause every few seconds."""

import argparse
import collections
import contextlib
import ctypes
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pictures import write_folder
from pools import open_pool
from processes import eventually, helpers
from usage import Usage

PR_SET_CHILD_SUBREAPER = 36
STALL_SECONDS = 180
LEAST_MINUTES_FOR_TRENDS = 10


class Trainer(subprocess.Popen):
    def __init__(self, folder, kind, pool, is_local=False):
        self.name = f"{kind} trainer" + " with a private pool" * is_local
        own = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=folder))
        self._counts, self.log = own / "counts", own / "log"
        words = [kind, folder / "photos", *[pool.address] * (not is_local)]
        with self._counts.open("w") as counts, self.log.open("w") as log:
            super().__init__(
                [sys.executable, Path(__file__).with_name("trainer.py"), *words],
                env={**os.environ, "FEEDLINE_KEY_FILE": str(pool.key_file)},
                stdin=subprocess.PIPE,
                stdout=counts,
                stderr=log,
            )

    def checked(self):
        """None until it knows what to expect."""
        assert self.poll() is None, f"the {self.name} has ended:\n{self.log.read_text()[-4000:]}"
        idle = time.time() - self._counts.stat().st_mtime
        assert idle < STALL_SECONDS, f"the {self.name} is stuck:\n{self.log.read_text()[-4000:]}"
        return next(map(int, reversed(self._counts.read_text().split())), None)

    def end(self):
        self.kill()
        self.communicate()


class Soak:
    """The first worker and the trainers are never killed, so that a leak in them would show."""

    def __init__(self, stack, folder, seed):
        self._folder, self._draw = folder, random.Random(seed)
        self._resume_at = {}
        self.faults = collections.Counter()
        self.pool = stack.enter_context(open_pool(folder))
        self.pool.start_broker()
        self.workers = [self.pool.add_worker(executors=2) for _ in range(3)]
        self.trainers = [
            Trainer(folder, kind, self.pool) for kind in ("native", "staged", "stream")
        ]
        self.trainers += [Trainer(folder, kind, self.pool, True) for kind in ("native", "map")]
        self.visitor = Trainer(folder, "map", self.pool)
        stack.callback(lambda: [trainer.end() for trainer in (*self.trainers, self.visitor)])
        stack.callback(self.resume, everything=True)
        eventually(lambda: None not in [trainer.checked() for trainer in self.trainers], 120)

    def names(self):
        workers = {worker.pid: "worker" for worker in self.workers}
        return {self.pool.broker.pid: "broker", **workers, **{t.pid: t.name for t in self.trainers}}

    def check(self):
        for program in (self.pool.broker, *self.workers):
            assert program.poll() is None, f"a program has ended:\n{program.log()[-4000:]}"
        return [trainer.checked() for trainer in (*self.trainers, self.visitor)][:-1]

    def strike(self, spares_broker):
        faults = [self.pause, self.kill_helper] * 3 + [self.kill_worker, self.drain_worker]
        faults += [self.kill_trainer] + [self.kill_broker] * (not spares_broker)
        fault = self._draw.choice(faults)
        with contextlib.suppress(psutil.NoSuchProcess):
            fault()
            self.faults[fault.__name__] += 1

    def pause(self):
        programs = [psutil.Process(pid) for pid in self.names()]
        victim = self._draw.choice(self._draw.choice([programs, programs, helpers()]))
        victim.suspend()
        # One in five passes the 10 s after which a peer is given up.
        self._resume_at[victim] = time.monotonic() + self._draw.choice([0.3, 1, 2, 4, 13])

    def resume(self, everything=False):
        for process, due in list(self._resume_at.items()):
            if everything or due < time.monotonic():
                del self._resume_at[process]
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def kill_helper(self):
        """An executor or a template, or a private pool's broker or worker."""
        owners = [process.pid for process in (*self.workers, *self.trainers)]
        if victims := [helper for owner in owners for helper in helpers(trainer=owner)]:
            self._draw.choice(victims).kill()

    def kill_worker(self):
        self._replace_worker().end()

    def drain_worker(self):
        self._replace_worker().terminate()

    def _replace_worker(self):
        old = self.workers.pop(self._draw.randrange(1, len(self.workers)))
        flags = "--broker", self.pool.address, "--executors=2"
        self.workers.append(self.pool.start(old.host, "worker", *flags))
        return old

    def kill_broker(self):
        self.pool.broker.end()
        self.pool.start_broker()

    def kill_trainer(self):
        self.visitor.end()
        kind = self._draw.choice(["native", "map", "staged", "stream"])
        self.visitor = Trainer(self._folder, kind, self.pool)

    def run(self, seconds, usage):
        start = due = time.monotonic()
        while (part := (time.monotonic() - start) / seconds) < 1:
            if due < time.monotonic():
                due = time.monotonic() + self._draw.uniform(1, 5)
                if self.faults.total() % 3 == 0:  # It is slow on a busy machine.
                    usage.sample(self.names())
                self.strike(spares_broker=0.25 < part < 0.75)
            self.resume()
            self.check()
            time.sleep(0.2)
        self.resume(everything=True)
        before = self.check()
        eventually(lambda: all(map(int.__gt__, self.check(), before)), STALL_SECONDS)


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults")
    arguments = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # So that an orphan is still counted.
    folder, usage = Path(tempfile.mkdtemp(prefix="feedline-soak-")), Usage()
    print(f"Logs are in {folder}, which is kept if the soak fails.", flush=True)
    (folder / "photos").mkdir()
    write_folder(folder / "photos", 96)

    with contextlib.ExitStack() as stack:
        soak = Soak(stack, folder, arguments.seed)
        soak.run(60 * arguments.minutes, usage)
        print(f"{soak.faults.total()} faults: {dict(soak.faults)}")
        for trainer in soak.trainers:
            print(f"The {trainer.name} checked {trainer.checked()} batches.")
    eventually(lambda: not helpers())

    if arguments.minutes < LEAST_MINUTES_FOR_TRENDS:
        print(f"Growth is judged only in runs of {LEAST_MINUTES_FOR_TRENDS} minutes or more.")
    else:
        trends = list(usage.trends())
        for owner, unit, early, late, is_flat in trends:
            print(f"{owner:45} {unit:12} {early:7.1f} -> {late:7.1f}", "" if is_flat else "GREW")
        assert all(is_flat for *_, is_flat in trends), "something grew"
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
