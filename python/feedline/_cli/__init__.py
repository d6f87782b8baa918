"""The `feedline` command."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

import feedline
from feedline._cli import index, run
from feedline._errors import Error

# Each is a C++ program, which defines its own flags.
_PROGRAMS = {
    "keygen": "write a new pool's secret",
    "broker": "run a pool's broker",
    "worker": "run one of a pool's workers",
    "status": "show a pool's workers, jobs, queue depths and rates",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="feedline", description="A data loader for training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "load a folder of images, or generated ones, and report the speed"
    demo_parser = commands.add_parser("demo", help=summary, description=summary)
    demo_parser.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="holds a folder for each class"
    )
    demo_parser.set_defaults(run=_demo)
    summary = "run an unedited script, with its torch and Keras loaders routed through feedline"
    run.add_arguments(commands.add_parser("run", help=summary, description=summary))
    summary = "index tar, JSON Lines or Parquet files ahead of time, for everyone who reads them"
    index.add_arguments(commands.add_parser("index", help=summary, description=summary))
    for name, summary in _PROGRAMS.items():
        commands.add_parser(name, help=summary)

    try:
        if len(sys.argv) > 1 and sys.argv[1] in _PROGRAMS:
            _exec_program(sys.argv[1], sys.argv[2:])
        arguments = parser.parse_args()
        arguments.run(arguments)
    except (Error, OSError, ValueError) as error:
        print("feedline:", getattr(error, "strerror", None) or error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _demo(arguments: argparse.Namespace) -> None:
    from feedline._cli import demo

    demo.run(arguments.folder)


def _exec_program(name: str, arguments: list[str]) -> NoReturn:
    if name == "worker":
        from feedline._trainer.runners import interpreter

        arguments = [*(f"--python-word={word}" for word in interpreter.command()), *arguments]
    program = Path(feedline.__file__).parent / "feedline-programs" / f"feedline-{name}"
    os.execv(program, [str(program), *arguments])
