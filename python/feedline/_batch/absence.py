"""What a failed executor found missing, which the trainer's host may have and a worker's lack."""

import os
import traceback
from typing import NamedTuple


class Absence(NamedTuple):
    is_path: bool  # Or else an environment variable.
    name: str

    def explain(self, worker: str) -> str | None:
        """In the trainer. None if it is missing here too."""
        if self.is_path and os.path.exists(self.name):
            return (
                f"{self.name!r} is on this host but not on {worker}; mount the data at the same "
                "path on every worker"
            )
        if not self.is_path and self.name in os.environ:
            return (
                f"the variable {self.name} is set on this host but not on {worker}; to send it, "
                "list it in FEEDLINE_FORWARD_ENV"
            )
        return None


def find(error: BaseException | None) -> Absence | None:
    """Looks at the error and at those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, FileNotFoundError):
            if isinstance(error.filename, str | bytes | os.PathLike):
                return Absence(True, os.fsdecode(error.filename))
        elif isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if frames and frames[-1].f_globals is vars(os):
                return Absence(False, error.args[0])
        error = error.__cause__ or error.__context__
    return None
