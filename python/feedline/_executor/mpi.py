"""An executor never starts MPI, but mpi4py answers about ranks as in a fork of the trainer."""

import os
import socket
from typing import Any, NoReturn

from feedline._errors import Error
from feedline._isolation import MPI_WORLD_VARIABLE


def stand_in(mpi: Any) -> None:
    """Any real call on a communicator would abort the process."""
    rank, _, size = os.environ.get(MPI_WORLD_VARIABLE, "").partition("/")
    if size:
        mpi.COMM_WORLD = _communicator(mpi, "COMM_WORLD", (int(rank), int(size)))
    else:  # The trainer has not started MPI. Outside a launcher, it would have been alone.
        is_launched = bool(os.environ.keys() & {"PMI_RANK", "PMIX_RANK"})
        mpi.COMM_WORLD = _communicator(mpi, "COMM_WORLD", None if is_launched else (0, 1))
    mpi.COMM_SELF = _communicator(mpi, "COMM_SELF", (0, 1))
    mpi.Is_initialized = lambda: True
    mpi.Init = mpi.Finalize = lambda: None
    mpi.Init_thread = lambda required=mpi.THREAD_MULTIPLE: required
    mpi.Get_processor_name = socket.gethostname


def _communicator(mpi: Any, name: str, place: tuple[int, int] | None) -> Any:
    def rank(_: object) -> int:
        return (place or _refuse())[0]

    def size(_: object) -> int:
        return (place or _refuse())[1]

    members: dict[str, object] = {
        method: _refuse
        for method in dir(mpi.Intracomm)
        if not method.startswith("_") and callable(getattr(mpi.Intracomm, method))
    }
    members |= {"Get_rank": rank, "rank": property(rank), "Get_size": size, "size": property(size)}
    members |= {"__module__": mpi.__name__, "__reduce__": lambda _: name}
    return type("Intracomm", (mpi.Intracomm,), members)()


def _refuse(*arguments: object, **keywords: object) -> NoReturn:
    raise Error(
        "the dataset's code tried to use MPI, but a loader's workers know only the rank that the "
        "training process had from mpi4py; use MPI there, and keep the result in the dataset"
    )
