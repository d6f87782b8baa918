"""Keeps devices hidden, whatever the project's modules set when they are imported."""

import os

from feedline._isolation import HIDDEN_DEVICES


class _Environment(type(os.environ)):  # type: ignore[misc]
    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, HIDDEN_DEVICES.get(name, value))

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        if name in HIDDEN_DEVICES:
            os.putenv(name, HIDDEN_DEVICES[name])


def pin_hidden_devices() -> None:
    os.environ.__class__ = _Environment
