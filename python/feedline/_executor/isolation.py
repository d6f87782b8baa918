"""An executor's environment: devices stay hidden, and a withheld variable is an error to read."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping

from feedline._isolation import HIDDEN_DEVICES
from feedline._snapshot import empty_modules, placeholder

_MAPPING_MODULES = ("os", "collections.abc", __name__)


def _refuse(name: str) -> None:
    placeholder.refuse(
        f"the variable {name} is set in the trainer, and was not sent to workers on other hosts; "
        f"list {name} in FEEDLINE_FORWARD_ENV to send it, or -{name} to use the workers' own"
    )


class _Environment(type(os.environ)):  # type: ignore[misc]
    withheld: Mapping[str, bool] = {}  # Each with whether the trainer's script set it.
    on_read: Callable[[str], object] = staticmethod(_refuse)

    def __getitem__(self, name: str) -> str:
        if name in self.withheld:
            is_here = self.encodekey(name) in self._data
            if not is_here or (self.withheld[name] and _is_read_by_the_project()):
                self.on_read(name)
        value: str = super().__getitem__(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if not self.withheld.get(name))

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, HIDDEN_DEVICES.get(name, value))
        if name in self.withheld:
            self.withheld = {key: it for key, it in self.withheld.items() if key != name}

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        if name in HIDDEN_DEVICES:
            os.putenv(name, HIDDEN_DEVICES[name])


def _is_read_by_the_project() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _MAPPING_MODULES:
        frame = frame.f_back
    return empty_modules.holds(frame.f_globals)


def pin_hidden_devices() -> None:
    os.environ.__class__ = _Environment


def watch(withheld: Mapping[str, bool], on_read: Callable[[str], object] = _refuse) -> None:
    vars(os.environ).update(withheld=withheld, on_read=on_read)
