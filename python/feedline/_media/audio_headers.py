"""Where a file's sound starts and ends, as its tags and outermost header say."""

from feedline._media.content import Content

TAGS = b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN"
_MOST_TAGS = 16
_STREAMED = 0x7FFF_0000  # Programs that cannot go back to a header put this or more in it.
_SIZE_SLACK_BYTES = 128  # Some count a header twice.


def id3_size(head: bytes) -> int:
    """That of the ID3v2 tag that starts here, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3") or max(head[6:10]) > 127:
        return 0
    return (20 if head[5] & 16 else 10) + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9])


def after_id3(content: Content) -> int:
    start = 0
    for _ in range(_MOST_TAGS):
        if not (size := id3_size(content.read_at(start, start + 10))):
            break
        start += size
    return start


def before_last_tags(content: Content) -> int:
    """Where an APE tag and an ID3v1 tag start, if the file ends with them."""
    end = content.size
    if content.read_at(end - 128, end - 125) == b"TAG":
        end -= 128
    footer = content.read_at(end - 32, end)
    if footer.startswith(b"APETAGEX"):
        end -= int.from_bytes(footer[12:16], "little") + (32 if footer[23] & 128 else 0)
    return max(end, 0)


def missing_bytes(content: Content) -> int:
    """How much a WAV, AVI, AIFF or Matroska file lacks of the size that it states."""
    head = content.read_at(0, 128)
    stated = 0
    if head.startswith((b"RIFF", b"FORM")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        stated = size + 8 if size < _STREAMED else 0
    elif head.startswith(b"\x1a\x45\xdf\xa3") and (at := head.find(b"\x18\x53\x80\x67")) > 0:
        field = head[at + 4 : at + 12]
        width = 9 - int.from_bytes(field[:1]).bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(field[:width]) & unknown
        stated = at + 4 + width + size if size != unknown else 0
    return stated - content.size if stated > content.size + _SIZE_SLACK_BYTES else 0
