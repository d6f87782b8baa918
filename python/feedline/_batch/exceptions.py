"""Carries an exception to the trainer with its type and fields, whatever its constructor takes."""

import builtins
import contextlib
import traceback
import types
from typing import Any, NamedTuple

from feedline._batch import missing, torch_errors
from feedline._errors import Error
from feedline._snapshot.class_table import ClassTable


class Packed(NamedTuple):
    kind: bytes
    arguments: list[tuple[bytes, str]]  # Each pickled, and as text in case that does not load.
    fields: dict[str, tuple[bytes, str]]
    summary: str
    traceback: str
    absent: missing.Missing | None
    worker: int | None  # Of a torch DataLoader, in whose words it is to be raised.


def summary(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[0].strip()


def pack(error: BaseException, class_table: ClassTable, worker: int | None = None) -> Packed:
    def both_ways(value: object) -> tuple[bytes, str]:
        with contextlib.suppress(Exception):
            return class_table.dumps(value), object.__repr__(value)
        return b"", object.__repr__(value)

    _, arguments, *state = _built_in_base(type(error)).__reduce__(error)
    fields: dict[str, Any] = {**(state[0] if state else {}), **vars(error)}
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            is_field = isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
            # An AttributeError's `obj` may be the whole dataset.
            if is_field and (kind, name) != (AttributeError, "obj"):
                with contextlib.suppress(AttributeError):
                    value = member.__get__(error)
                    # To a built-in type, an unset field and one set to None may differ.
                    if value is not None or kind.__module__ != "builtins":
                        fields[name] = value
    story = traceback.TracebackException.from_exception(error)
    story.__notes__ = None
    return Packed(
        both_ways(type(error))[0],
        [both_ways(argument) for argument in arguments],
        {name: both_ways(value) for name, value in fields.items()},
        summary(error),
        "".join(story.format()).rstrip() if error.__traceback__ or error.__cause__ else "",
        missing.find(error),
        worker if isinstance(error, Exception) and not isinstance(error, Error) else None,
    )


def unpack(packed: Packed, class_table: ClassTable) -> BaseException:
    def value_of(pickled: bytes, text: str) -> Any:
        with contextlib.suppress(Exception):
            return class_table.loads(pickled)
        return text

    def rebuild(kind: Any) -> BaseException:
        base = _built_in_base(kind)
        arguments = [value_of(*argument) for argument in packed.arguments]
        error: BaseException = base.__new__(kind, *arguments)
        base.__init__(error, *arguments)
        return with_fields(error)

    def with_fields(error: BaseException) -> BaseException:
        for name, value in packed.fields.items():
            with contextlib.suppress(AttributeError):  # Some built-in fields are read-only.
                object.__setattr__(error, name, value_of(*value))
        return error

    try:
        kind = class_table.loads(packed.kind)
        if packed.worker is not None:
            story = packed.traceback or packed.summary
            return torch_errors.reworded(rebuild, kind, story, packed.worker)
        error = rebuild(kind)
    except Exception:
        error = with_fields(Error(f"{packed.summary} (its type cannot be made in the trainer)"))
    if packed.traceback:
        error.add_note(f"In the executor:\n{packed.traceback}")
    return error


def _built_in_base(kind: type) -> Any:
    errors = (base for base in kind.__mro__ if issubclass(base, BaseException))
    return next(base for base in errors if getattr(builtins, base.__name__, None) is base)
