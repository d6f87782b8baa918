"""Notes in the file $LOADER_STARTS each process that a loader starts or forks from a trainer."""

import functools
import multiprocessing.process
import os
import traceback

LOADERS = ("dataloader.py", "py_dataset_adapter.py", "/feedline/_")


def note(how):
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)]
    if any(part in file for file in files for part in LOADERS):
        with open(os.environ["LOADER_STARTS"], "a") as log:
            print(how, file=log)


def start(process, original=multiprocessing.process.BaseProcess.start):
    note("started")
    original(process)


if "FEEDLINE_PATCH" not in os.environ:  # The baseline is fork, the default until Python 3.14.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")
if os.environ.get("FEEDLINE_PATCH") != "":  # Executors are forked from one another.
    multiprocessing.process.BaseProcess.start = functools.partialmethod(start)
    os.register_at_fork(before=lambda: note("forked"))
