import gc
import os
import signal
import sys

import pytest

from pictures import write_folder
from processes import helpers

LAUNCHER_VARIABLES = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_",
    "SLURM_",
    "OMPI_",
    "PMI_",
    "MPI_",
    "FEEDLINE_",
)

# A shell has its background jobs ignore Ctrl-C, which the tests' trainers would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(LAUNCHER_VARIABLES):
            monkeypatch.delenv(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Loaders of one process share a pool and metric labels, so none may outlive its test."""
    try:
        return (yield)
    finally:
        pair = item, nextitem
        is_kept = all(it and it.get_closest_marker("shares_libraries") for it in pair)
        opening = sys.modules.get("feedline._trainer.python_jobs.opening")
        if opening and not is_kept:
            opening.forget()  # The drop-in keeps its libraries loaded until the process ends.
        if helpers():
            gc.collect()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of 96 images in 4 classes, of assorted sizes and formats."""
    return write_folder(tmp_path_factory.mktemp("photos"), 96)


@pytest.fixture
def bare_pool(tmp_path_factory, monkeypatch):
    """A pool with no programs yet."""
    from pools import open_pool

    with open_pool(tmp_path_factory.mktemp("pool")) as pool:
        monkeypatch.setenv("FEEDLINE_KEY_FILE", str(pool.key_file))
        yield pool


@pytest.fixture
def pool(bare_pool):
    """A pool with a broker."""
    bare_pool.start_broker()
    return bare_pool
