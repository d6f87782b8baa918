"""Decoders: what a source makes of one key of its records."""

import typing as _typing
from collections import abc as _abc

from feedline import _arguments
from feedline import ops as _ops

if _typing.TYPE_CHECKING:
    from feedline import _native

__all__ = ["Float", "Image", "Int"]

_Step = _abc.Callable[[_typing.Any], _typing.Any]
_Transform = _abc.Sequence[_ops._Op | _Step] | None


def _split(transform: _Transform) -> "tuple[list[_native.OpTuple], list[_Step]]":
    """The native ops, and the callables after them."""
    steps = [] if transform is None else transform
    if not isinstance(steps, _abc.Sequence):
        raise TypeError(f"transform must be a list of feedline.ops, got {transform!r}")
    specs: list[_native.OpTuple] = []
    callables: list[_Step] = []
    for place, step in enumerate(steps):
        if isinstance(step, _ops._Op) and not callables:
            specs += step._specs
        elif isinstance(step, _ops._Op):
            raise ValueError(
                f"transform[{place}], {step!r}, follows a Python callable; put feedline's ops first"
            )
        elif callable(step) and not (isinstance(step, type) and issubclass(step, _ops._Op)):
            callables.append(step)
        else:
            raise TypeError(
                f"transform[{place}] must be made by feedline.ops or be callable, got {step!r}"
            )
    return specs, callables


class _Decoder:
    _KIND: _typing.ClassVar[str]

    def __init__(self, key: _abc.Hashable) -> None:
        if key is None or not isinstance(key, _abc.Hashable):
            raise TypeError(f"{type(self).__name__}: key must be a column's name, got {key!r}")
        self._key = key
        self._specs: list[_native.OpTuple] = []
        self._callables: list[_Step] = []
        self._channels_first = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._key!r})"

    def _output(self, column: int, shown_key: str) -> "_native.OutputTuple":
        return self._KIND, column, shown_key, self._specs, self._channels_first


class Image(_Decoder):
    """An RGB image, as ImageFolder gives it, from a path or from a file's bytes.

    Several of them may name one key. They then share one decode, and each has draws of its own.
    """

    _KIND = "image"

    def __init__(
        self, key: _abc.Hashable, transform: _Transform = None, *, layout: str = "HWC"
    ) -> None:
        super().__init__(key)
        self._specs, self._callables = _split(transform)
        self._channels_first = _arguments.choice("layout", layout, ("HWC", "CHW")) == "CHW"


class Int(_Decoder):
    """An int64, from any whole number or its digits. A missing one is an error for its sample."""

    _KIND = "int"


class Float(_Decoder):
    """A float32, from any real number or its digits. A missing one is NaN."""

    _KIND = "float"
