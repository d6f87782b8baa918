"""An instance's dictionary and slots, read and written with none of its own code run."""

import contextlib
import types
from typing import Any

State = tuple[Any, dict[str, Any]]


def read(value: Any) -> State:
    dictionary, slots = None, {}
    with contextlib.suppress(AttributeError):
        dictionary = object.__getattribute__(value, "__dict__")
    for name, member in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            slots[name] = member.__get__(value)
    return dictionary, slots


def write(value: Any, state: State) -> None:
    dictionary, slots = state
    if dictionary is value:  # As after `self.__dict__ = self`.
        object.__setattr__(value, "__dict__", value)
    elif dictionary is not None:
        own = object.__getattribute__(value, "__dict__")
        own.clear()
        own.update(dictionary)
    members = _slots(type(value)) if slots else {}
    for name, item in slots.items():
        if name in members:
            members[name].__set__(value, item)
        else:  # A class that has travelled by value may have a dictionary in place of its slots.
            object.__setattr__(value, name, item)


def construct(kind: type, base: Any, *arguments: object) -> Any:
    """An instance of `kind`, on which only its base's constructor has run."""
    made = base.__new__(kind)
    base.__init__(made, *arguments)
    return made


def _slots(kind: type) -> dict[str, Any]:
    return {
        member.__name__: member
        for each in reversed(kind.__mro__)
        if "__slots__" in vars(each)
        for member in vars(each).values()
        if type(member) is types.MemberDescriptorType and member.__objclass__ is each
    }
