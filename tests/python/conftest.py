import gc
import os
import signal

import pytest

from feedline._trainer.runners import snapshot_jobs
from feedline._trainer.runners.libraries import Libraries
from pictures import write_folder
from processes import helpers

LAUNCHER_VARIABLES = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_",
    "SLURM_",
    "OMPI_",
    "PMI_",
    "PMIX_",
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


def _shares(test):
    return test.get_closest_marker("shares_libraries") is not None


@pytest.fixture(autouse=True)
def _shared_libraries(request):
    """Importing them for executors is most of a small test's time."""
    if _shares(request.node):
        snapshot_jobs._shared.lasting = snapshot_jobs._shared.lasting or Libraries()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Loaders of one process share a pool and metric labels, so none may outlive its test."""
    try:
        return (yield)
    finally:
        is_kept = (
            nextitem and nextitem.module is item.module and _shares(item) and _shares(nextitem)
        )
        if not is_kept:
            snapshot_jobs.forget()  # The drop-in keeps its libraries loaded until the process ends.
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
