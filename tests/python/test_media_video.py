"""A clip has the frames that it would have if the whole file were decoded in order."""

import functools
import io
import itertools
import random
import re
import struct
import tempfile

import av
import numpy as np
import pytest

import films
from feedline._media import video_hevc, video_in_order, video_seeking
from films import copied, film

LAST = 1 - 2**-53


def x264(settings):
    return {"x264-params": f"{films.X264['x264-params']}:{settings}"}


def x265(settings="open-gop=1"):
    shared = "log-level=none:pools=none:frame-threads=1:keyint=12:min-keyint=12:scenecut=0"
    return {"preset": "ultrafast", "x265-params": f"{shared}:bframes=4:b-adapt=0:{settings}"}


OPEN = x264("open-gop=1:keyint=14")
MPEG = {"g": "12", "bf": "2"}
VPX = {"g": "30", "auto-alt-ref": "1", "lag-in-frames": "16", "cpu-used": "5"}


def uneven_times():
    draw = random.Random(1)
    return list(itertools.accumulate(draw.choice([10, 17, 33, 40, 250]) for _ in range(60)))


def shifted(packets, frames):
    step = packets[0].duration
    for packet in packets:
        packet.pts += frames * step
        packet.dts += frames * step
    return packets


def from_second_key(packets):
    return packets[[at for at, it in enumerate(packets) if it.is_keyframe][1] :]


def in_stored_order(packets):
    for number, packet in enumerate(packets):
        packet.pts = packet.dts = number * packet.duration
    return packets


def all_marked_as_keys(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def packed(packets):
    """As in DivX: a B-frame joins the packet before, and an empty frame makes up for it."""
    contents, is_open = [], False
    empty = b"\0\0\1\xb6\x50\x4f"
    for packet in packets:
        content = bytes(packet)
        is_b = content[content.index(b"\0\0\1\xb6") + 4] >> 6 == 2
        if is_b and not is_open:
            contents[-1] += content
        elif is_b or not is_open:
            contents.append(content)
        else:
            contents += [empty, content]
        is_open = is_b
    contents += [empty] * is_open
    for number, (content, packet) in enumerate(zip(contents, packets, strict=True)):
        new = av.Packet(re.sub(rb"Lavc[\d.]+", b"DivX503b1393p", content))
        new.pts = new.dts = number
        new.time_base, new.is_keyframe, new.duration = packet.time_base, packet.is_keyframe, 1
        yield new


def with_a_moving_dot(number, width, height):
    """A frame whose corners change is marked as a key, though it is painted on the last."""
    pixels = films.picture(0, width, height)
    pixels[number % height, number % width] = 0
    if number % 10 == 5:
        pixels[0, 0] = pixels[-1, -1] = number
    return pixels


def with_unit(unit):
    """Puts a NAL unit before each frame."""
    counted = struct.pack(">I", len(unit)) + unit
    return lambda packets: [refilled(it, counted + bytes(it)) for it in packets]


def indexed_fragments(stored):
    """The muxer opens the file again by its name, to put the index first."""
    with tempfile.NamedTemporaryFile(suffix=".mp4") as file:
        return copied(stored, muxing={"movflags": "dash+global_sidx"}, path=file.name)


def with_other_parameters():
    """They differ from the header's, and only the first packet has them."""
    other = film(options=x264("cabac=0:repeat-headers=1"))
    first, *rest = films.packets_of(other)

    def change(_):
        yield first
        for packet in rest:
            content, units = bytes(packet), []
            while content:
                size = 4 + int.from_bytes(content[:4])
                units += [content[:size]] * (content[4] & 31 not in (7, 8))
                content = content[size:]
            yield refilled(packet, b"".join(units))

    return copied(film(), change=change)


def two_headers():
    """FFmpeg tells of the second with the one packet that follows it."""
    later = copied(film(options=x264("cabac=0"), count=72), "flv", lambda it: shifted(it, 62))
    return copied(film(), "flv", lambda it: shifted(it, 2)) + later[13:]


def refilled(packet, content):
    new = av.Packet(content)
    new.pts, new.dts, new.duration = packet.pts, packet.dts, packet.duration
    new.time_base, new.is_keyframe = packet.time_base, packet.is_keyframe
    return new


def edited(*stretches):
    """An MP4 whose edit list shows these (first frame, count) of its frames."""
    stored = bytearray(film(count=90, rate=25))
    at = stored.rindex(b"elst") - 4
    size, _, _, _, _, delay = struct.unpack_from(">I4sIIIi", stored, at)
    per_second = struct.unpack_from(">I", stored, stored.rindex(b"mvhd") + 16)[0]
    edits = b"".join(
        struct.pack(">IiI", count * per_second // 25, delay + first * 512, 1 << 16)
        for first, count in stretches
    )
    box = struct.pack(">I4sII", 16 + len(edits), b"elst", 0, len(stretches)) + edits
    for name in (b"moov", b"trak", b"edts"):
        outer = stored.rindex(name) - 4
        [length] = struct.unpack_from(">I", stored, outer)
        struct.pack_into(">I", stored, outer, length + len(box) - size)
    return bytes(stored[:at] + box + stored[at + size :])


FRAGMENTS = "frag_keyframe+empty_moov"
SOUGHT = {
    "pyramid": film,
    "no B-frames": lambda: film(options=x264("bframes=0")),
    "16 B-frames": lambda: film(options=x264("bframes=16:keyint=40"), count=130),
    "one key frame": lambda: film(options=x264("keyint=infinite"), count=150),
    "only key frames": lambda: film(options=x264("keyint=1")),
    "interlaced": lambda: film(options=x264("interlaced=1")),
    "open H.264": lambda: film(options=OPEN),
    "open H.264, cut": lambda: copied(film(options=OPEN), change=from_second_key),
    "open H.264 in Matroska": lambda: film("matroska", options=OPEN),
    "open HEVC": lambda: film(codec="libx265", options=x265()),
    "open HEVC, cut": lambda: copied(film("mp4", "libx265", x265()), "matroska", from_second_key),
    "HEVC with RADL": lambda: film(codec="libx265", options=x265("open-gop=0:radl=2")),
    "HEVC in layers": lambda: film("mp4", "libx265", x265("temporal-layers=3:bframes=3")),
    "H.264 with bad SEI": lambda: copied(film(), change=with_unit(b"\6\5\x70abc\x80")),
    "HEVC with bad SEI": lambda: copied(
        film("mp4", "libx265", x265()), change=with_unit(b"\x4e\1\5\x70abc\x80")
    ),
    "HEVC with bad SEI in TS": lambda: copied(made("HEVC with bad SEI"), "mpegts"),
    "parameters in the first packet": with_other_parameters,
    "two headers in FLV": two_headers,
    "two headers in MP4": lambda: copied(two_headers()),
    "variable rate": lambda: film(times=uneven_times()),
    "variable rate in Matroska": lambda: film("matroska", times=uneven_times()),
    "late start": lambda: copied(film(), change=lambda it: shifted(it, 100)),
    "late start in Matroska": lambda: copied(film(), "matroska", lambda it: shifted(it, 100)),
    "cut between key frames": lambda: copied(film(), change=lambda it: shifted(it, -7)),
    "trimmed at both ends": lambda: edited((17, 55)),
    "no edit list": lambda: film(muxing={"use_editlist": "0"}),
    "negative offsets": lambda: film(muxing={"movflags": "negative_cts_offsets"}),
    "fragments": lambda: film(muxing={"movflags": FRAGMENTS}, sound=True),
    "fragments with an index": lambda: indexed_fragments(film(count=200, rate=10)),
    "streamed fragments": lambda: film(muxing={"movflags": "dash+skip_trailer"}, seekable=False),
    "with sound": lambda: film("mov", sound=True),
    "29.97 in Matroska": lambda: film("matroska", rate=av.AVRational(30000, 1001), sound=True),
    "Matroska with no cues": lambda: film("matroska", seekable=False),
    "VP9": lambda: film("webm", "libvpx-vp9", VPX),
    "VP8": lambda: film("webm", "libvpx", VPX),
    "AV1": lambda: film("mp4", "libsvtav1", {"g": "24", "preset": "12"}, size=(64, 64)),
    "MPEG-4": lambda: film("mp4", "mpeg4", MPEG),
    "ProRes": lambda: film("mov", "prores", {}, pix_fmt="yuv422p10le"),
    "AVI": lambda: film("avi", "mpeg4", {"g": "12"}, sound=True),
    "AVI with dropped frames": lambda: film("avi", "mpeg4", {}, times=uneven_times()),
    "AVI with B-frames": lambda: film("avi", "mpeg4", MPEG, count=90),
    "AVI with packed B-frames": lambda: copied(
        film("avi", "mpeg4", MPEG, size=(128, 96)), "avi", packed
    ),
    "H.264 in AVI, no B-frames": lambda: film("avi", options=x264("bframes=0")),
    "Motion JPEG": lambda: film("avi", "mjpeg", {}, pix_fmt="yuvj420p"),
    "MPEG-TS": lambda: film("mpegts", options=OPEN, sound=True),
    "MPEG-2 in TS": lambda: film("mpegts", "mpeg2video", MPEG),
    "FLV": lambda: film("flv"),
    "GIF": lambda: film("gif", "gif", {}, pix_fmt="rgb8", rate=10),
    "one frame": lambda: film(count=1),
    "five frames": lambda: film("matroska", count=5),
}
ODD = {
    "two edits": lambda: edited((5, 30), (50, 33)),
    "edits that go back": lambda: edited((50, 33), (5, 30), (20, 25)),
    "times in stored order": lambda: copied(film(), change=in_stored_order),
    "times in stored order, no pyramid": lambda: copied(
        film(options=x264("b-pyramid=none")), change=in_stored_order
    ),
    "false key frames": lambda: copied(film(), "matroska", all_marked_as_keys),
    "false key frames that decode": lambda: copied(
        film("avi", "msmpeg4", {"g": "30"}), "avi", all_marked_as_keys
    ),
    "intra refresh": lambda: film(options=x264("intra-refresh=1:bframes=0")),
    "packed B-frames that look empty": lambda: copied(film("avi", "mpeg4", MPEG), "avi", packed),
    "APNG": lambda: film("apng", "apng", {}, pix_fmt="rgb24", draw=with_a_moving_dot),
    "H.264 in AVI": lambda: film("avi"),
    "MPEG-PS": lambda: film("mpeg", "mpeg2video", MPEG, sound=True),
    "joined MPEG-TS": lambda: film("mpegts", count=32) + film("mpegts", count=48),
    "raw H.264": lambda: film("h264"),
    "raw HEVC": lambda: film("hevc", "libx265", x265()),
    "WMV": lambda: film("asf", "wmv2", {"g": "12"}),
}


@pytest.fixture(autouse=True)
def quiet_encoders(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "0")


@functools.cache
def made(name):
    return {**SOUGHT, **ODD}[name]()


def assert_equals_the_whole(stored, positions, requests=((6, 30), (4, 7.5), (5, 70), (5, None))):
    whole = films.Whole(stored)
    for (frames, fps), position in itertools.product(requests, positions):
        pixels, length = films.clip(stored, frames, fps, position)
        expected, true_length = whole.clip(frames, fps, position)
        assert length == true_length, (frames, fps, position)
        assert np.array_equal(pixels, expected), (frames, fps, position)


def positions(count):
    draw = random.Random(0)
    return [0, LAST, *((k + draw.random()) / count for k in range(count))]


@pytest.mark.parametrize("name", SOUGHT)
def test_an_ordinary_file_gives_the_right_frames_without_being_decoded_whole(name, monkeypatch):
    monkeypatch.delattr(video_in_order, "read")
    assert_equals_the_whole(made(name), positions(7))


@pytest.mark.parametrize("name", ODD)
def test_a_file_whose_packets_mislead_gives_the_right_frames(name):
    assert_equals_the_whole(made(name), positions(4))


@pytest.mark.parametrize("name", ["one key frame", "open H.264", "MPEG-TS", "trimmed at both ends"])
def test_packets_that_cannot_all_be_held_give_the_same_frames(name, monkeypatch):
    monkeypatch.setattr(video_seeking, "_MOST_WAITING_BYTES", 1)
    monkeypatch.delattr(video_in_order, "read")
    assert_equals_the_whole(made(name), positions(4))


@pytest.mark.parametrize(("name", "has_one"), [("open HEVC", True), ("HEVC in layers", False)])
def test_temporal_layers_of_hevc_are_noticed(name, has_one):
    with av.open(io.BytesIO(made(name))) as container:
        record = container.streams.video[0].codec_context.extradata
    assert video_hevc.has_one_layer(record) == has_one


def test_stripping_any_bytes_of_notes_never_fails_or_adds():
    draw = random.Random(0)
    for _ in range(3000):
        content = bytes(draw.choices([0, 0, 0, 1, 2, 78, 255], k=draw.randrange(30)))
        record = draw.choice([b"", b"\1" * 21 + draw.randbytes(1)])
        assert len(video_hevc.without_notes(content, record)) <= len(content)


def numbers_in(pixels):
    return ((pixels[:, 3, 3:48:6, 1] > 127) << np.arange(8)).sum(axis=1).tolist()


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts", "h264"])
@pytest.mark.parametrize("fps", [29.97, 30000 / 1001, 30])
def test_at_the_files_own_rate_every_run_of_frames_is_as_likely(format, fps):
    stored = film(format, rate=av.AVRational(30000, 1001), count=40)
    for start in range(25):
        pixels, length = films.clip(stored, 16, fps, (start + 0.5) / 25)
        assert (numbers_in(pixels), length) == (list(range(start, start + 16)), 16)
    assert numbers_in(films.clip(stored, 16, fps, LAST)[0]) == list(range(24, 40))


@pytest.mark.parametrize(
    ("count", "frames", "fps", "position", "numbers", "length"),
    [
        (60, 4, 7.5, 0, [0, 4, 8, 12], 4),
        (60, 4, 7.5, LAST, [47, 51, 55, 59], 4),
        (60, 5, 60, 0, [0, 0, 1, 1, 2], 5),
        (60, 4, None, 0, [0, 15, 30, 45], 4),
        (60, 4, None, 0.5, [7, 22, 37, 52], 4),
        (10, 6, 10, 0.9, [0, 3, 6, 9, 9, 9], 4),
        (9, 5, 10, 0.9, [0, 3, 6, 6, 6], 3),
        (4, 4, 30, 0.9, [0, 1, 2, 3], 4),
        (3, 5, None, 0.9, [0, 1, 2, 2, 2], 3),
        (1, 3, 30, 0.5, [0, 0, 0], 1),
    ],
)
def test_frames_are_chosen_by_time_and_a_short_clip_repeats_its_last(
    count, frames, fps, position, numbers, length
):
    pixels, found = films.clip(film(count=count), frames, fps, position)
    assert (numbers_in(pixels), found) == (numbers, length)


def test_a_frame_stays_on_screen_until_the_next():
    stored = film(times=[0, 100, 150, 900, 1000, 1100])
    assert numbers_in(films.clip(stored, 6, 5, 0)[0]) == [0, 2, 2, 2, 2, 4]


def test_a_capture_that_begins_between_key_frames_starts_at_the_first():
    stored = film("mpegts")
    cut = stored[: 3 * 188] + stored[films.packets_of(stored)[5].pos :]
    assert numbers_in(films.clip(cut, 3, 30, 0)[0]) == [12, 13, 14]
