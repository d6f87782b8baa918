"""How to start a Python like the trainer's, but with no device and one thread."""

import os
import pickle
import sys
from typing import NamedTuple

from feedline._isolation import HIDDEN_DEVICES, ONE_THREAD

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from feedline._executor.host import main; main()"
)


class Interpreter(NamedTuple):
    command: list[bytes]
    environment: list[bytes]
    preamble: bytes


def describe(libraries: list[str]) -> Interpreter:
    flags = [f"-Xutf8={sys.flags.utf8_mode}", *["-O"] * sys.flags.optimize]
    if sys.dont_write_bytecode:
        flags.append("-B")
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    # The entry by which the trainer found feedline may have gone since.
    path.append(os.path.dirname(sys.modules["feedline"].__path__[0]))
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    environment = {
        **os.environ,
        **ONE_THREAD,
        **HIDDEN_DEVICES,
        "PYTHONHASHSEED": hash_seed if hash_seed.isdecimal() else "0",
    }
    return Interpreter(
        [os.fsencode(word) for word in (sys.executable, *flags, "-c", _PROGRAM, *path)],
        [os.fsencode(f"{name}={value}") for name, value in sorted(environment.items())],
        pickle.dumps((os.getcwd(), libraries)),
    )
