"""How to start a Python like the trainer's, but with no device and one thread."""

import os
import pickle
import sys
from collections.abc import Mapping
from typing import NamedTuple

from feedline._snapshot import hashing, project
from feedline._snapshot.preamble import Preamble

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from feedline._start import main; main()"


class Interpreter(NamedTuple):
    """Jobs whose command and environment are equal share one process with their libraries."""

    command: list[bytes]
    environment: list[bytes]
    preamble: bytes


def command() -> list[str]:
    """It starts an executor that finds modules where this process does."""
    # The entry by which this process found feedline may have gone since.
    home = os.path.dirname(sys.modules["feedline"].__path__[0])
    return [sys.executable, "-c", _PROGRAM, *project.search_path(), home]


def describe(words: list[str], variables: Mapping[str, str], preamble: Preamble) -> Interpreter:
    environment = {
        **variables,
        **hashing.variables(),
        "PYTHONUTF8": str(sys.flags.utf8_mode),
        "PYTHONOPTIMIZE": str(sys.flags.optimize or ""),
        "PYTHONDONTWRITEBYTECODE": "1" if sys.dont_write_bytecode else "",
    }
    return Interpreter(
        [os.fsencode(word) for word in words],
        [os.fsencode(f"{name}={value}") for name, value in sorted(environment.items())],
        pickle.dumps(preamble, 5),
    )
