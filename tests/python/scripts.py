"""Runs scripts as users do, and notices each process that a loader starts from a trainer."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

from pools import FEEDLINE

CASES = Path(__file__).parents[1] / "cases"
ROUTED = (*FEEDLINE, "run")
PLAIN = (sys.executable,)


class Ran(NamedTuple):
    status: int | None  # None if it had to be ended.
    output: str
    errors: str
    starts: list[str]


def environment(**more):
    path = [str(CASES / "watch"), str(Path(__file__).parent), os.environ["PYTHONPATH"]]
    own = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return {**own, **offline, "PYTHONPATH": os.pathsep.join(path), **more}


def with_mpi():
    """Variables for the mpi4py that ./dev test keeps apart, and for an MPI on loopback alone."""
    return {
        "PYTHONPATH": os.pathsep.join([environment()["PYTHONPATH"], f"{sys.prefix}/mpi"]),
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "PRTE_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
    }


def run(*command, seconds=300, **variables):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "starts")
        log.touch()
        with subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment(LOADER_STARTS=str(log), **variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                streams, status = process.communicate(timeout=seconds), process.returncode
            except subprocess.TimeoutExpired:
                streams, status = None, None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            return Ran(status, *(streams or process.communicate()), log.read_text().split())


def output_of(*command, **options):
    """It must succeed, and no loader may start a process of its own."""
    ran = run(*command, **options)
    assert (ran.status, ran.starts) == (0, []), ran.errors
    return ran.output.strip()


def write(folder, source, name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name
