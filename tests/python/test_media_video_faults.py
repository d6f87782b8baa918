"""What a clip costs, and what becomes of files that are damaged, too large or no video."""

import contextlib
import gc
import io
import itertools
import os
import random

import av
import numpy as np
import pytest

import films
from feedline import ops
from feedline._media import video_decoding, video_in_order, video_seeking, video_track
from feedline._media.content import Content, RemoteContent, Unreadable
from films import film

HEVC = {
    "preset": "ultrafast",
    "x265-params": "log-level=none:pools=none:keyint=12:scenecut=0:open-gop=0",
}


def noise(number, width, height):
    return np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def song(has_cover):
    file = io.BytesIO()
    with av.open(file, "w", "flac") as container:
        sound = container.add_stream("flac", 8000, layout="mono")
        if has_cover:
            cover = container.add_stream("png", width=16, height=16, pix_fmt="rgb24")
            cover.disposition = av.stream.Disposition.attached_pic
            container.mux(cover.encode(av.VideoFrame.from_ndarray(noise(0, 16, 16), "rgb24")))
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux([*sound.encode(frame), *sound.encode()])
    return file.getvalue()


@pytest.mark.parametrize("has_cover", [False, True])
def test_a_song_has_no_video_even_with_a_cover(has_cover):
    with pytest.raises(Unreadable, match="it has no video stream"):
        films.clip(song(has_cover), 4, None, 0)


@pytest.mark.parametrize("stored", [b"", b"no video" * 100, film()[:2000]], ids=len)
def test_other_bytes_are_unreadable(stored):
    with pytest.raises(Unreadable):
        films.clip(stored, 4, None, 0)


@pytest.mark.parametrize("format", ["mp4", "matroska"])
def test_of_several_streams_the_one_that_ffmpeg_prefers_is_read(format):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        streams = [container.add_stream("mpeg4", 30, width=it, height=32) for it in (32, 64, 48)]
        streams[1].disposition = av.stream.Disposition.default
        for number, stream in itertools.product(range(8), streams):
            frame = av.VideoFrame.from_ndarray(
                noise(number, stream.codec_context.width, 32), "rgb24"
            )
            container.mux(stream.encode(frame))
    assert films.clip(file.getvalue(), 2, 30, 0.5)[0].shape == (2, 32, 64, 3)


def test_an_mp4_that_ends_before_its_index_does_is_truncated(tmp_path):
    front = {"movflags": "faststart"}
    stored = films.copied(film(count=150), muxing=front, path=tmp_path / "front.mp4")
    assert np.array_equal(
        films.clip(stored, 4, 10, 0.7)[0], films.Whole(stored).clip(4, 10, 0.7)[0]
    )
    for length in range(len(stored) // 4, len(stored), len(stored) // 23):
        with pytest.raises(Unreadable, match="truncated"):
            films.clip(stored[:length], 4, 10, 0.1)


def with_a_broken_frame(stored, number):
    """In a way that its decoder notices, which for HEVC is only in the header."""
    content = bytes(films.packets_of(stored)[number])
    is_hevc = b"hvcC" in stored
    content = content[7 if is_hevc else len(content) // 2 :]
    assert stored.count(content) == 1
    return stored.replace(content, (b"\xff" if is_hevc else b"\0") * len(content))


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "libx264", films.X264),
        ("matroska", "libx264", films.X264),
        ("h264", "libx264", films.X264),
        ("mp4", "libx265", HEVC),
        ("avi", "mpeg4", {"g": "12", "bf": "2", "flags": "+cgop", "sc_threshold": "1000000000"}),
    ],
)
@pytest.mark.parametrize("after_key", [0, 1])
def test_damage_spoils_the_clips_that_need_it_and_no_others(format, codec, options, after_key):
    stored = film(format, codec, options, count=96, size=(128, 96))
    key = next(at for at, it in enumerate(films.packets_of(stored)) if it.is_keyframe and at > 44)
    damaged = with_a_broken_frame(stored, key + after_key)
    with pytest.raises(Unreadable, match="damaged in the frames that the clip needs"):
        films.clip(damaged, 4, 30, 0.56)
    for position in (0, 0.99):
        expected, _ = films.clip(stored, 4, 30, position)
        assert np.array_equal(films.clip(damaged, 4, 30, position)[0], expected)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "libx264", films.X264),
        ("mp4", "libx265", HEVC),
        ("webm", "libvpx-vp9", {"g": "12", "cpu-used": "5"}),
        ("avi", "mpeg4", {"bf": "2"}),
        ("mpegts", "libx264", films.X264),
    ],
)
def test_any_damage_gives_the_same_clip_each_time_or_is_unreadable(format, codec, options):
    stored, draw = film(format, codec, options), random.Random(0)

    def outcome(content, *request):
        try:
            return films.clip(content, *request)[0].tobytes()
        except Unreadable as error:
            return str(error)

    kinds = set()
    for _ in range(60):
        damaged = bytearray(stored[: draw.choice([None, None, draw.randrange(len(stored))])])
        for _ in range(draw.choice([1, 3, 20])):
            damaged[draw.randrange(len(damaged))] = draw.randrange(256)
        request = 4, draw.choice([None, 10]), draw.random()
        first = outcome(bytes(damaged), *request)
        assert outcome(Remote(bytes(damaged)), *request) == first
        kinds.add(type(first))
    assert kinds == {bytes, str}


@pytest.mark.parametrize("format", ["mp4", "mpegts"])
def test_frames_past_the_limit_are_refused(format, monkeypatch):
    monkeypatch.setattr(video_track, "MOST_PIXELS", 3000)
    with pytest.raises(Unreadable, match="64x48 pixels, over the limit of 3000"):
        films.clip(film(format), 4, None, 0)


def test_frames_that_grow_past_the_limit_are_never_decoded(monkeypatch):
    monkeypatch.setattr(video_track, "MOST_PIXELS", 10_000)
    stored = film("h264", count=200) + film("h264", count=30, size=(256, 192))
    assert films.clip(stored, 4, 30, 0.5)[0].shape == (4, 48, 64, 3)
    with pytest.raises(Unreadable):
        films.clip(stored, 4, 30, 0.999)


def test_a_video_of_over_a_day_is_refused():
    hour = 3_600_000
    assert films.clip(film("matroska", times=[0, 1, 23 * hour]), 2, 1, 0.5)[1] == 2
    with pytest.raises(Unreadable, match="over 24 hours"):
        films.clip(film("matroska", times=[0, 1, 25 * hour]), 2, 1, 0.5)


@pytest.mark.parametrize(
    ("format", "module", "limit"),
    [("h264", video_in_order, "MOST_FRAMES"), ("mpegts", video_seeking, "MOST_SCANNED_FRAMES")],
)
def test_too_many_frames_without_an_index_are_refused(format, module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 60)
    assert films.clip(film(format, count=60), 2, 30, 0)[1] == 2
    with pytest.raises(Unreadable, match="over 60 frames"):
        films.clip(film(format, count=61), 2, 30, 0)


class Remote(RemoteContent):
    def __init__(self, stored):
        self.requests = []

        def read(start, stop):
            self.requests.append(stop - start)
            return stored[start:stop]

        super().__init__(len(stored), read)


@pytest.fixture(scope="module")
def long_film(tmp_path_factory):
    """Tens of megabytes, of one second repeated."""
    second = film(options={"x264-params": "qp=20:scenecut=0"}, count=30, size=(96, 96), draw=noise)

    def repeated(_):
        for turn in range(150):
            for packet in films.packets_of(second):
                packet.pts += turn * 30 * packet.duration
                packet.dts += turn * 30 * packet.duration
                yield packet

    return {
        "mp4": films.copied(second, "mp4", repeated),
        "matroska": films.copied(second, "matroska", repeated),
        "fragments": films.copied(
            second,
            "mp4",
            repeated,
            {"movflags": "dash+global_sidx"},
            tmp_path_factory.mktemp("films") / "fragments.mp4",
        ),
    }


@pytest.mark.parametrize("format", ["mp4", "matroska", "fragments"])
@pytest.mark.parametrize(("fps", "most_requests"), [(10, 7), (None, 11)])
def test_a_remote_clip_takes_few_requests_and_bytes(long_film, format, fps, most_requests):
    stored = long_film[format]
    remote = Remote(stored)
    assert np.array_equal(films.clip(remote, 4, fps, 0.6)[0], films.clip(stored, 4, fps, 0.6)[0])
    fragment_headers = (1 if fps else 4) if format == "fragments" else 0
    assert len(remote.requests) <= most_requests + fragment_headers
    assert sum(remote.requests) < len(stored) / 7


@pytest.mark.parametrize("error", [OSError("gone"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("format", ["mp4", "matroska", "avi", "mpegts", "h264"])
def test_a_failed_read_comes_out_as_it_is(format, error):
    stored = film(format, count=90, size=(48, 48), draw=noise)
    for failing in itertools.count():
        reads = itertools.count()

        def read(start, stop, failing=failing, reads=reads):
            if next(reads) == failing:
                raise error
            return stored[start:stop]

        with contextlib.suppress(type(error)):
            films.clip(Content(len(stored), read), 3, None, 0.6)
            assert 2 < next(reads) <= failing
            break


@pytest.fixture
def decoded(monkeypatch):
    """The times of all frames that the decoder gives."""
    times, take = [], video_decoding.Decoding._take

    def noting(self, frames):
        times.extend(it.pts // 512 for it in frames)
        take(self, frames)

    monkeypatch.setattr(video_decoding.Decoding, "_take", noting)
    return times


def test_only_wanted_frames_and_those_they_may_refer_to_are_decoded(decoded):
    stored = film(options={"x264-params": "keyint=33:scenecut=0:bframes=3:b-adapt=0"}, count=132)
    films.clip(stored, 2, 10, 41.5 / 129)
    assert decoded == [33, 35, 37, 39, 41, 43, 44, 45]
    decoded.clear()
    films.clip(stored, 2, None, 4.5 / 66)
    assert decoded == [0, 4, 66, 70]


@pytest.mark.parametrize("format", ["mp4", "avi", "h264"])
def test_clips_leave_nothing_for_the_collector(format):
    def turned(stream):
        stream.set_display_rotation(90)

    stored = film(format, "mpeg4" if format == "avi" else "libx264", {"bf": "2"}, prepare=turned)
    damaged = with_a_broken_frame(stored, 0)
    films.clip(stored, 4, 10, 0.5, [ops.RandomCrop(8)])
    gc.collect()
    gc.disable()
    try:
        films.clip(stored, 4, 10, 0.5, [ops.RandomCrop(8)])
        with contextlib.suppress(Unreadable):
            films.clip(damaged, 4, 10, 0)
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(("codec", "options"), [("libx264", films.X264), ("libvpx-vp9", {})])
def test_no_thread_is_started(codec, options, monkeypatch):
    stored = film("matroska", codec, options, count=2, size=(1024, 768))
    counts, paint = [], video_decoding.Painter._window

    def counting(self, frame):
        window = paint(self, frame)
        counts.append(set(os.listdir("/proc/self/task")))
        return window

    monkeypatch.setattr(video_decoding.Painter, "_window", counting)
    before = set(os.listdir("/proc/self/task"))
    films.clip(stored, 2, None, 0)
    assert len(counts) == 2
    assert all(it <= before for it in counts)


def test_colours_that_cannot_be_converted_are_named():
    stored = film(options={"x264-params": "colormatrix=YCgCo"}, count=3)
    with pytest.raises(Unreadable, match="which are YCgCo"):
        films.clip(stored, 2, None, 0.5)
