"""Finds a field's value in a record, and names the field or the file in an error."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from feedline import _storage, decode
from feedline._records import values
from feedline._records.files import Damage, alternatives

Keys = tuple[Hashable, ...]  # The first that a record has a value for is used.


class Field(NamedTuple):
    decoder: decode._Decoder
    keys: Keys

    @classmethod
    def of(cls, decoder: decode._Decoder) -> "Field":
        return cls(decoder, alternatives(decoder._key))

    def value(self, record: dict[Any, Any]) -> Any:
        kind, is_null = self.decoder._KIND, False
        for key in self.keys:
            if (value := record.get(key)) is None:
                is_null |= key in record
            elif type(value) is bytes and kind != "bytes" and str(key).endswith(".gz"):
                try:
                    return values.gunzipped(value)
                except ValueError as error:
                    raise self.fault(str(error)) from None
            else:
                return value
        if not is_null:
            key = self.decoder._key
            raise Damage(f"it has no {key!r}; a source with no fields shows every key")
        if kind not in ("float", "json"):
            raise self.fault("it has no value")
        return None

    def fault(self, cause: object) -> Damage:
        return Damage(f"{self.decoder._key!r}: {cause}")


def file_fault(url: str, cause: object) -> Damage:
    """Of a file that a record names."""
    return Damage(f"{_storage.shown(url)!r}: {getattr(cause, 'strerror', None) or cause}")
