"""Decompresses in pieces of a bounded size, whatever the ratio."""

import importlib
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._errors import JobError
from feedline._records.damage import Buffer, Damage

HEAD_BYTES = 10
# A decompressor that meets damage drops the output of that call. Input is always cut at multiples
# of this, so indexing and reading lose the same records.
INPUT_BYTES = 2**16
OUTPUT_BYTES = 2**18
MOST_RATIO = 500
ANY_RATIO_BYTES = 2**28
_MOST_WINDOW_BITS = 28

_STARTS = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame.
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}


def compression_of(head: Buffer) -> str | None:
    return next((name for name, start in _STARTS.items() if re.match(start, head)), None)


class _Gzip:
    """Gives zlib the interface that the other decompressors share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: Buffer, most: int) -> bytes:
        output = self._zlib.decompress(data or self._zlib.unconsumed_tail, most)
        self.needs_input = len(output) < most
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return output


def _codec(name: str, where: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decompressor, and what that raises for bad input."""
    if name == "gzip":
        return _Gzip, zlib.error
    if name == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if name == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, 2**_MOST_WINDOW_BITS), lzma.LZMAError
    package = "compression" if sys.version_info >= (3, 14) else "backports"
    try:
        zstd = importlib.import_module(f"{package}.zstd")
    except ImportError as error:
        raise JobError(
            f'{where} is compressed with zstd, which needs `pip install "feedline[zstd]"`'
        ) from error
    options = {zstd.DecompressionParameter.window_log_max: _MOST_WINDOW_BITS}
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


def decompress(name: str, chunks: Iterable[Buffer], where: str) -> Iterator[bytes]:
    """Goes through every member or frame. Raises Damage after the last output that is sound."""
    make, failure = _codec(name, where)
    decompressor, taken, given = None, 0, 0
    for data in pieces(chunks, INPUT_BYTES):
        taken += len(data)
        while data or (decompressor is not None and not decompressor.needs_input):
            if decompressor is None:
                if not (data := bytes(data).lstrip(b"\0")):  # Tapes and xz pad with zeros.
                    break
                decompressor = make()
            try:
                output, data = decompressor.decompress(data, OUTPUT_BYTES), b""
            except failure as error:
                raise _explain(error, name, where) from None
            given += len(output)
            if given > max(ANY_RATIO_BYTES, MOST_RATIO * taken):
                raise JobError(
                    f"{where} expands to more than {MOST_RATIO} times its size, which is the "
                    "limit; if you trust it, decompress it first"
                )
            if output:
                yield output
            if decompressor.eof:
                data, decompressor = decompressor.unused_data, None
    if decompressor is not None:
        raise Damage(f"the file is truncated: its {name} data stops short, after {taken:,} bytes")


def _explain(error: Exception, name: str, where: str) -> Exception:
    if "memory" in str(error).lower():
        return JobError(
            f"{where} needs a {name} window of more than {2**_MOST_WINDOW_BITS:,} bytes, which is "
            "the limit; compress it again with a smaller one"
        )
    return Damage(f"the file's {name} data is corrupt, and the rest of it is lost ({error})")


def pieces(chunks: Iterable[Buffer], size: int) -> Iterator[Buffer]:
    for chunk in chunks:
        view = memoryview(chunk)
        for at in range(0, len(view), size):
            yield view[at : at + size]
