"""How to start a Python like the trainer's, but with no device and one thread."""

import fnmatch
import os
import pickle
import sys
from typing import NamedTuple

from feedline._isolation import HIDDEN_DEVICES, ONE_THREAD, PATCH_VARIABLE
from feedline._snapshot import descriptors, hashing, project, versions
from feedline._snapshot.preamble import Preamble

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from feedline._snapshot import hashing; "
    "hashing.match_trainer(); from feedline._executor.host import main; main()"
)


class Interpreter(NamedTuple):
    command: list[bytes]
    environment: list[bytes]
    preamble: bytes


def command() -> list[str]:
    """It starts an executor that finds modules where this process does."""
    # The entry by which this process found feedline may have gone since.
    home = os.path.dirname(sys.modules["feedline"].__path__[0])
    return [sys.executable, "-c", _PROGRAM, *_path(), home]


def describe(libraries: list[str], is_remote: bool) -> Interpreter:
    """A remote worker runs its own command(), and adds the variables to its own."""
    preamble = Preamble(os.getcwd(), libraries)
    if is_remote:
        folders = [entry for entry in _path() if project.is_project_folder(entry)]
        preamble = preamble._replace(versions=versions.read(libraries), project_folders=folders)
    environment = {
        **(_forwarded() if is_remote else os.environ),
        **ONE_THREAD,
        **HIDDEN_DEVICES,
        PATCH_VARIABLE: "",
        **hashing.variables(),
        **({} if is_remote else descriptors.variables()),
        "PYTHONUTF8": str(sys.flags.utf8_mode),
        "PYTHONOPTIMIZE": str(sys.flags.optimize or ""),
        "PYTHONDONTWRITEBYTECODE": "1" if sys.dont_write_bytecode else "",
    }
    return Interpreter(
        [os.fsencode(word) for word in (["python"] if is_remote else command())],
        [os.fsencode(f"{name}={value}") for name, value in sorted(environment.items())],
        pickle.dumps(preamble, 5),
    )


def _path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def _forwarded() -> dict[str, str]:
    patterns = os.environ.get("FEEDLINE_FORWARD_ENV", "").replace(",", " ").split()
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    }
