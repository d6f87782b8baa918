"""Tells what a file is from its first bytes."""

import re

from feedline._errors import JobError

_KINDS = (
    (rb"PAR1", "a Parquet file; read it with sources.Parquet"),
    (rb".{257}ustar(\0| )", "a tar file; read it with sources.Tar"),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)",
        "an HTML or XML page, perhaps a server's error; check its address or download it again",
    ),
    (rb"PK\x03\x04", "a zip file; unpack it"),
    (rb"ARROW1|\xff\xff\xff\xff", "an Arrow file; save it as Parquet"),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4; decompress it, or use gzip or zstd"),
    (
        rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0*[{\[]\0+[\s\"{]\0",
        "text in UTF-16 or UTF-32; save it as UTF-8, such as with `iconv -f UTF-16 -t UTF-8`, "
        "or in PowerShell with `-Encoding utf8`",
    ),
)


def known_kind(head: bytes) -> str | None:
    """What the file is, and what to do with it."""
    return next((kind for start, kind in _KINDS if re.match(start, head, re.DOTALL)), None)


def wrong_format(where: str, expected: str, head: bytes) -> JobError:
    kind = known_kind(head)
    if kind is None and re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', head):
        kind = "JSON; if each line is a record, read it with sources.JsonLines"
    found = f"it is {kind}" if kind else f"it starts with {head[:32]!r}"
    return JobError(f"{where} is not {expected}: {found}")
