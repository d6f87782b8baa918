"""The trainer's working directory, module path and environment, as executors take them on."""

import contextlib
import fnmatch
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from feedline._imports import imported
from feedline._isolation import (
    BINDING,
    HIDDEN_DEVICES,
    MPI_WORLD_VARIABLE,
    NO_MPI,
    ONE_THREAD,
    PATCH_VARIABLE,
)
from feedline._snapshot import project

# They describe a host or a terminal, so a worker's own value, or its lack of one, is the right one.
_OF_THE_HOST = """
    _ COLORTERM COLUMNS DISPLAY HOME HOSTNAME LANG LANGUAGE LC_* LINES LOGNAME NO_COLOR OLDPWD PATH
    PWD SHELL SHLVL SSH_* TEMP TERM* TMP TMPDIR USER XDG_* *_PROXY *_proxy SSL_CERT_* *_CA_BUNDLE
    CONDA* LD_* PYTHON* VIRTUAL_ENV CUDA_* NCCL_* NVIDIA_* GOMP_* KMP_* OMP_* FEEDLINE_*
"""
_ISOLATION = {**ONE_THREAD, **HIDDEN_DEVICES, **NO_MPI, PATCH_VARIABLE: ""}


class Surroundings(NamedTuple):
    directory: str
    path: list[str]
    variables: dict[str, str]
    # For another host, whose own path and variables these add to, and otherwise None: the names of
    # the variables that stay behind, each with whether the script itself set it.
    withheld: dict[str, bool] | None


def read(is_remote: bool) -> Surroundings:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        directory = "/" if is_remote else f"/proc/{os.getpid()}/cwd"
    variables = {name: value for name, value in os.environ.items() if name not in BINDING}
    own = _ISOLATION | _mpi_world()
    if not is_remote:
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return Surroundings(directory, path, variables | own, None)
    patterns = os.environ.get("FEEDLINE_FORWARD_ENV", "").replace(",", " ").split()
    left = [*_OF_THE_HOST.split(), *(it[1:] for it in patterns if it.startswith("-"))]
    forwarded = {name: value for name, value in variables.items() if _matches(name, patterns)}
    started = first_variables()
    withheld = {
        name: started.get(name) != value
        for name, value in sorted(os.environ.items())
        if name not in forwarded and name not in _ISOLATION and not _matches(name, left)
    }
    folders = list(filter(project.is_project_folder, project.search_path()))
    return Surroundings(directory, folders, forwarded | own, withheld)


def _mpi_world() -> dict[str, str]:
    mpi = imported("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized():
        return {}
    return {MPI_WORLD_VARIABLE: f"{mpi.COMM_WORLD.rank}/{mpi.COMM_WORLD.size}"}


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


@functools.cache
def first_variables() -> dict[str, str]:
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return dict(entry.partition("=")[::2] for entry in entries)
    return dict(os.environ)


def enter(trainers: Surroundings) -> str | None:
    """In an executor. It gives the end of a sentence about the worker, if that falls short."""
    if trainers.withheld is None:
        sys.path[:] = trainers.path
        for name in os.environ.keys() - trainers.variables.keys():
            del os.environ[name]
    else:
        sys.path += [entry for entry in trainers.path if entry not in sys.path]
    os.environ.update(trainers.variables.items() - os.environ.copy().items())
    for entry in [*sys.path_importer_cache]:
        if not entry.startswith("/") or sys.path_importer_cache[entry] is None:
            del sys.path_importer_cache[entry]  # It is another folder now, or was absent.
    try:
        os.chdir(trainers.directory)
    except OSError as error:
        here = os.path.realpath("/proc/self/cwd")
        return (
            f"cannot enter {trainers.directory!r} ({error.strerror}), so relative paths start at "
            f"{here!r}"
        )
    return None
