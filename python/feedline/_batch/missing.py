"""What a failed executor found missing, which the trainer's host may have and a worker's lack."""

import os
import traceback
from typing import NamedTuple


class Missing(NamedTuple):
    path: str = ""
    variable: str = ""


def find(error: BaseException | None) -> Missing | None:
    """Looks at the error and at those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, FileNotFoundError):
            if isinstance(error.filename, str | bytes | os.PathLike):
                return Missing(path=os.fsdecode(error.filename))
        elif isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if frames and frames[-1].f_globals is vars(os):
                return Missing(variable=error.args[0])
        error = error.__cause__ or error.__context__
    return None
