"""`feedline run`: becomes the script's own Python, which inherits the patch."""

import argparse
import os
import sys
from typing import NoReturn

from feedline import _patch
from feedline._patch import hooks
from feedline._routing_options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]"
    parser.allow_abbrev = False
    parser.add_argument("--broker", metavar="ADDRESS", help="a pool, as tcp://HOST:PORT")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="run each loader that has workers as if it had N"
    )
    parser.add_argument(
        "--on-error",
        choices=("raise", "skip", "replace"),
        help="what to do with a sample that fails; raise is the default",
    )
    parser.add_argument(
        "--sample-timeout",
        type=float,
        metavar="SECONDS",
        help="count a sample that takes longer than this as failed",
    )
    parser.add_argument(
        "--seeding",
        choices=("batch", "torch"),
        help="torch, the default, draws as torch does; batch draws the same with any workers",
    )
    parser.add_argument(
        "--no-native",
        dest="native",
        action="store_const",
        const=False,
        help="leave all work on images to Pillow and torchvision; the batches are the same",
    )
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=_run, refuse=parser.error)


def _run(arguments: argparse.Namespace) -> NoReturn:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        arguments.refuse("name a script, or -m and a module")
    if not arguments.m and not os.path.exists(words[0]):
        arguments.refuse(
            f"there is no script {words[0]!r}; write `feedline run train.py` for `python "
            "train.py`, and `feedline run -m torch.distributed.run` for `torchrun`"
        )
    names = "broker", "workers", "on_error", "sample_timeout", "seeding", "native"
    try:
        given = Options(**{name: getattr(arguments, name) for name in names})
    except ValueError as error:
        arguments.refuse(str(error))
    environment = {**os.environ, **_patch.environment(given.over(hooks.patched))}
    os.execve(sys.executable, [sys.executable, "-m" if arguments.m else "--", *words], environment)
