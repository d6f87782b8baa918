"""Executors hash strings as the trainer does, with the secret that its interpreter drew at start.

PYTHONHASHSEED cannot express a secret that was drawn at random, and may have been changed since.
So an executor's interpreter starts once more, with a library preloaded that hands it the secret.
This module is imported before that, and must stay quick to import.
"""

import os
import sys

_SECRET = "FEEDLINE_HASH_SECRET"
_SECRET_BYTES = 24
_SEED = "PYTHONHASHSEED"
_PRELOAD = "LD_PRELOAD"
_OWN_DESCRIPTORS = "/proc/self/fd/"


def variables() -> dict[str, str]:
    """In the trainer: for the environment in which an executor's interpreter starts."""
    import ctypes

    try:
        secret = bytes((ctypes.c_char * _SECRET_BYTES).in_dll(ctypes.pythonapi, "_Py_HashSecret"))
    except ValueError:  # This Python hides it. check() will say so, unless the seed is right.
        seed = os.environ.get(_SEED, "")
        return {_SEED: seed if seed.isdecimal() and int(seed) < 1 << 32 else "0"}
    return {_SEED: "0", **({_SECRET: secret.hex()} if any(secret) else {})}


def match_trainer() -> None:
    """The first thing that a new interpreter does. It may not return, but start again."""
    if _SECRET not in os.environ:
        return
    if _SEED in os.environ:
        _start_again()
    others, _, own = os.environ.pop(_PRELOAD).rpartition(":")
    if others:
        os.environ[_PRELOAD] = others
    os.close(int(own.removeprefix(_OWN_DESCRIPTORS)))
    del os.environ[_SECRET]


def _start_again() -> None:
    # By descriptor, since LD_PRELOAD cannot hold a path with a space or a colon.
    package = sys.modules["feedline"].__path__[0]
    library = os.open(os.path.join(package, "libhash_secret.so"), os.O_RDONLY)
    os.set_inheritable(library, True)
    environment = {name: value for name, value in os.environ.items() if name != _SEED}
    environment[_PRELOAD] = f"{environment.get(_PRELOAD, '')}:{_OWN_DESCRIPTORS}{library}"
    os.execve(sys.executable, sys.orig_argv, environment)


def sample() -> int:
    return hash(_SECRET)


def check(trainers_sample: int) -> None:
    """In an executor."""
    if sample() != trainers_sample:
        import warnings

        warnings.warn(
            "feedline's executors hash strings differently from the trainer, since this Python "
            "cannot be given its secret; start the trainer with PYTHONHASHSEED=0",
            RuntimeWarning,
            stacklevel=1,
        )
