"""Gives presentation times to the packets of MPEG-4 in AVI, which stores none."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import av
from av.bitstream import BitStreamFilterContext

_PICTURE_START = re.compile(rb"\x00\x00\x01\xb6(.)", re.DOTALL)
_INTRA, _BIDIRECTIONAL = 0, 2
_MOST_EMPTY_PICTURE_BYTES = 8
_MOST_B_FRAMES = 64


def timed(
    stream: av.VideoStream, packets: Iterable["av.Packet[Any]"]
) -> Iterator["av.Packet[Any]"]:
    """A B-frame is shown as it is decoded, and any other once the next such other is.

    A packet of which that cannot be said is left without a time.
    """
    # DivX and Xvid pack two frames into one packet, and send an empty one later.
    unpacking = BitStreamFilterContext("mpeg4_unpack_bframes", stream)
    held: list[av.Packet[Any]] = []
    for packed in packets:
        for packet in unpacking.filter(packed):
            start = _PICTURE_START.search(memoryview(packet))
            kind = start[1][0] >> 6 if start else None
            is_plain = start is not None and packet.size > _MOST_EMPTY_PICTURE_BYTES
            packet.is_keyframe &= kind == _INTRA
            packet.pts = packet.dts if kind == _BIDIRECTIONAL else None
            if held and (kind != _BIDIRECTIONAL or len(held) > _MOST_B_FRAMES):
                if is_plain and kind != _BIDIRECTIONAL and held[0].pts is None:
                    held[0].pts = packet.dts
                yield from held
                held = []
            if is_plain:
                held.append(packet)
            else:
                packet.pts = None
                yield packet
    if held and held[0].pts is None:
        held[0].pts = (held[-1].dts or 0) + (held[-1].duration or 1)
    yield from held
