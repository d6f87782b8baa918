"""Decoders: what a source makes of one key of its records."""

import typing as _typing
from collections import abc as _abc

from feedline import _arguments
from feedline import ops as _ops
from feedline._media import limits as _limits

if _typing.TYPE_CHECKING:
    from feedline import _native

__all__ = ["Array", "Audio", "Bytes", "Float", "Image", "Int", "Json", "Text", "Video"]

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
    """An RGB image, as ImageFolder gives it, from a path, a URL or a file's bytes.

    Several of them may name one key. They then share one decode, and each has draws of its own.
    """

    _KIND = "image"

    def __init__(
        self, key: _abc.Hashable, transform: _Transform = None, *, layout: str = "HWC"
    ) -> None:
        super().__init__(key)
        self._specs, self._callables = _split(transform)
        self._channels_first = _arguments.choice("layout", layout, ("HWC", "CHW")) == "CHW"


class _Media(_Decoder):
    """Its field comes with NAME_length."""

    _TIME_AXIS: _typing.ClassVar[int]


class Audio(_Media):
    """float32 samples at `sample_rate`, from a path, a URL or a file's bytes.

    The shape is (samples,), or (channels, samples) if `mono` is false. With `seconds` it is a
    random window of that length. Zeros pad a file that is shorter, and the clips of a batch.
    NAME_length has the true length.
    """

    _KIND = "audio"
    _TIME_AXIS = -1

    def __init__(
        self,
        key: _abc.Hashable,
        sample_rate: int,
        *,
        seconds: float | None = None,
        mono: bool = True,
    ) -> None:
        super().__init__(key)
        self._sample_rate = rate = _arguments.whole("sample_rate", sample_rate, _limits.RATES)
        self._is_mono = _arguments.flag("mono", mono)
        self._window: int | None = None
        if seconds is not None:
            most = _limits.MOST_SAMPLES / rate
            self._window = round(_arguments.real("seconds", seconds, 1 / rate, most) * rate)


class Video(_Media):
    """A clip of `frames` RGB images, from a path, a URL or a file's bytes.

    They follow one another at `fps`, or with none are spread over the whole video. `start` is
    "random" or "center". The ops draw once for the whole clip, and callables after them get all of
    it. A video that is too short has its last frame repeated, and NAME_length has the true length.
    """

    _KIND = "video"
    _TIME_AXIS = 0

    def __init__(
        self,
        key: _abc.Hashable,
        frames: int,
        *,
        fps: float | None = None,
        transform: _Transform = None,
        layout: str = "HWC",
        start: str = "random",
    ) -> None:
        super().__init__(key)
        self._frames = _arguments.whole("frames", frames, _limits.FRAMES)
        self._fps = None if fps is None else _arguments.real("fps", fps, *_limits.FPS)
        self._specs, self._callables = _split(transform)
        self._channels_first = _arguments.choice("layout", layout, ("HWC", "CHW")) == "CHW"
        self._is_centred = _arguments.choice("start", start, ("random", "center")) == "center"

    def _frame_output(self) -> "_native.OutputTuple":
        return Image._KIND, 0, "", self._specs, self._channels_first


class Int(_Decoder):
    """An int64, from any whole number or its digits. A missing one is an error for its sample."""

    _KIND = "int"


class Float(_Decoder):
    """A float32, from any real number or its digits. A missing one is NaN."""

    _KIND = "float"


class Text(_Decoder):
    """A str, from text or from UTF-8. A batch has a list of them."""

    _KIND = "text"


class Json(_Decoder):
    """The parsed value. A batch has a list of them."""

    _KIND = "json"


class Array(_Decoder):
    """A NumPy array, from a .npy file or from a list of numbers. It is never unpickled."""

    _KIND = "array"


class Bytes(_Decoder):
    """The bytes as they are stored. A batch has a list of them."""

    _KIND = "bytes"


def _checked(fields: object) -> dict[str, _Decoder]:
    if not isinstance(fields, _abc.Mapping) or not fields:
        raise TypeError(f"fields must be a dict from names to feedline.decode's, got {fields!r}")
    for name, decoder in fields.items():
        if not isinstance(name, str) or not isinstance(decoder, _Decoder):
            raise TypeError(
                "fields must map names to decoders, such as decode.Image('path'), "
                f"got {name!r}: {decoder!r}"
            )
        if isinstance(decoder, _Media) and _length_name(name) in fields:
            raise ValueError(
                f"fields[{name!r}] gives {_length_name(name)!r} too; rename that other field"
            )
    return dict(fields)


def _length_name(name: str) -> str:
    return f"{name}_length"


def _sample_keys(fields: _abc.Mapping[str, _Decoder]) -> list[str]:
    return [
        key
        for name, decoder in fields.items()
        for key in ([name, _length_name(name)] if isinstance(decoder, _Media) else [name])
    ]
