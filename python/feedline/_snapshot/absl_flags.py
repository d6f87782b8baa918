"""absl's flags, which the script has parsed, travel as their values."""

import importlib
from typing import Any


def reduce(values: Any) -> Any:
    flags = importlib.import_module("absl.flags")
    if values is not flags.FLAGS or not values.is_parsed():
        return values.__reduce_ex__(5)
    # As its state, since a value may lead back to it.
    return _own, (), {name: values[name].value for name in values}, None, None, _assign


def _own() -> Any:
    return importlib.import_module("absl.flags").FLAGS


def _assign(values: Any, given: dict[str, object]) -> None:
    flags = importlib.import_module("absl.flags")
    for name, value in given.items():
        if name not in values:  # A module that is imported later may still define it.
            values[name] = flags.Flag(
                flags.ArgumentParser(), None, name, None, "", allow_override=True
            )
        values[name].value, values[name].using_default_value = value, False
    values.mark_as_parsed()
