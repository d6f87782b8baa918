"""The `feedline` command."""

import argparse
import sys
from pathlib import Path

from feedline._cli import demo
from feedline._errors import Error


def main() -> int:
    parser = argparse.ArgumentParser(prog="feedline", description="A data loader for training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "load a folder of images, or generated ones, and report the speed"
    demo_parser = commands.add_parser("demo", help=summary, description=summary)
    demo_parser.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="holds a folder for each class"
    )
    demo_parser.set_defaults(run=lambda arguments: demo.run(arguments.folder))

    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except (Error, OSError, ValueError) as error:
        print("feedline:", getattr(error, "strerror", None) or error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
