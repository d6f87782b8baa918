"""Executors hash strings as the trainer does."""

import os


def variables() -> dict[str, str]:
    """In the trainer: for the environment in which an executor's interpreter starts."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    return {"PYTHONHASHSEED": seed if seed.isdecimal() else "0"}


def match_trainer() -> None:
    """The first thing that a new interpreter does."""
