"""Finds the processes that a test's own loaders started, and runs trainers as scripts."""

import contextlib
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

PRELUDE = """
import os, signal, sys, time
from pathlib import Path
import feedline
from pictures import as_bytes, epoch, numbered
from toys import *
photos = folder = Path(sys.argv[1])
"""


def helpers(role="", trainer=None):
    """The living feedline-`role` processes under a trainer, by default this one."""
    found = []
    for process in psutil.Process(trainer).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name().startswith(f"feedline-{role}") and not has_ended(process):
                found.append(process)
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def trainer(body, photos, wrapper=(), **options):
    """A script of PRELUDE and `body`, running with its output piped."""
    command = [*wrapper, sys.executable, "-c", PRELUDE + textwrap.dedent(body), photos]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, text=True, **pipes, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_trainer(body, photos, wrapper=(), **options):
    """The output of a script that must succeed in silence on stderr."""
    with trainer(body, photos, wrapper, **options) as process:
        output, errors = process.communicate(timeout=100)
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()


def depth(loader, queue):
    return loader.stats()[f'feedline_client_queue_depth{{queue="{queue}"}}']


def wait_until_idle(loader):
    eventually(lambda: depth(loader, "in_flight") == 0)
