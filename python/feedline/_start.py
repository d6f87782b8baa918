"""The entry of each Python that a worker or an executor starts. It must be quick to import."""

import os


def main() -> None:
    if settings := os.environ.pop("FEEDLINE_PILLOW_READER", None):
        from feedline import _pillow_reader

        return _pillow_reader.serve(settings)

    from feedline._snapshot import hashing

    hashing.match_trainer()

    from feedline._executor import program

    return program.main()
