"""Damage, limits, failing stores, and what a window costs in requests and memory."""

import gc
import tracemalloc

import numpy as np
import pytest

import sounds
from feedline._media import audio, limits
from feedline._media.content import Content, RemoteContent, Unreadable
from sounds import encoded

KINDS = {
    "wav": ("wav", "pcm_s16le", 8, 16000),
    "flac": ("flac", "flac", 8, 16000),
    "mp3": ("mp3", "libmp3lame", 8, 16000),
    "m4a": ("mp4", "alac", 8, 16000),
    "adts": ("adts", "aac", 6, 16000),
    "opus": ("ogg", "libopus", 8, 16000),
    "webm": ("webm", "libopus", 8, 16000),
}


@pytest.fixture(scope="module")
def files():
    """The MP4 file has its list of packets first, so that it survives a cut."""
    muxing = {"m4a": {"movflags": "empty_moov+delay_moov"}}
    return {name: encoded(*it, "mono", muxing=muxing.get(name)) for name, it in KINDS.items()}


def read(stored, window=8000, position=0.5):
    return audio.read(Content.of(stored), 16000, window, position, True)


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "m4a", "webm"])
def test_a_cut_file_is_unreadable_only_past_the_cut(files, kind):
    cut = files[kind][: len(files[kind]) // 2 + 1]
    assert np.array_equal(read(cut, position=0), read(files[kind], position=0))
    for wanted in ((8000, 0.9), (None, 0)):
        with pytest.raises(Unreadable, match=r"cut short|damaged"):
            read(cut, *wanted)


@pytest.mark.parametrize("kind", ["flac", "mp3", "adts", "opus"])
def test_damage_is_unreadable_only_where_it_is_needed(files, kind):
    stored = bytearray(files[kind])
    middle = len(stored) // 2
    stored[middle - 600 : middle + 600] = b"\x55" * 1200
    stored = bytes(stored)
    assert np.array_equal(read(stored, position=0), read(files[kind], position=0))
    for window in (48000, None):
        with pytest.raises(Unreadable, match="damaged"):
            read(stored, window)


def test_one_wrong_bit_in_flac_is_found(files):
    stored = bytearray(files["flac"])
    stored[len(stored) // 2] ^= 1
    with pytest.raises(Unreadable, match="damaged"):
        read(bytes(stored), 48000)


def test_files_without_sound_say_why():
    video = b"YUV4MPEG2 W2 H2 F1:1 C420\nFRAME\n" + bytes(6)
    wav = encoded("wav", "pcm_s16le", 0)
    for stored, cause in (
        (b"", "empty"),
        (b"<html>Not found</html>" * 9, "not an audio"),
        (video, "no audio stream"),
        (wav, "no samples"),
    ):
        with pytest.raises(Unreadable, match=cause):
            read(stored)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_samples_that_are_no_numbers_are_unreadable(value):
    samples = sounds.signal(2, 22050, 2)
    samples[1, 22050] = value
    stored = encoded("wav", "pcm_f32le", rate=22050, samples=samples)
    assert read(stored, position=0).shape == (8000,)
    with pytest.raises(Unreadable, match="NaN or infinite"):
        read(stored)


@pytest.mark.parametrize(
    ("shape", "rate", "cause"),
    [((65, 9), 8000, "65 channels"), ((9,), 999, "rate is 999"), ((0,), 8000, "no samples")],
)
def test_decoded_samples_have_the_same_limits(shape, rate, cause):
    with pytest.raises(Unreadable, match=cause):
        audio.convert(np.zeros(shape), rate, 16000, None, 0, True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_past_the_limit_is_refused_but_a_window_is_not(files, kind, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SAMPLES", 50000)
    assert read(files[kind]).shape == (8000,)
    with pytest.raises(Unreadable, match=r"50,000.*seconds="):
        read(files[kind], None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_the_fault_of_any_read_comes_out_unchanged(files, kind, fault, capfd):
    stored = files[kind]

    def failing_after(count):
        left = iter(range(count))

        def part(start, stop):
            if next(left, None) is None:
                raise fault("the store failed")
            return stored[start:stop]

        return Content(len(stored), part)

    for count in range(1000):
        try:
            found = audio.read(failing_after(count), 16000, 8000, 0.5, True)
            break
        except fault:
            continue
    assert count
    assert np.array_equal(found, read(stored))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", KINDS)
def test_mangled_files_give_samples_or_are_unreadable(files, kind, capfd):
    random = np.random.default_rng(0)
    for _ in range(30):
        stored = bytearray(files[kind])
        for at in random.integers(0, random.choice([50, 300, len(stored)]), random.integers(1, 5)):
            stored[at] = random.choice([0, 255, random.integers(256)])
        cut = random.choice([len(stored), len(stored), random.integers(len(stored)), 45])
        try:
            found = read(bytes(stored[:cut]), position=random.random())
        except Unreadable:
            continue
        assert 0 < len(found) <= 8000
        assert np.isfinite(found).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_leaves_nothing_for_the_garbage_collector(files, kind):
    read(files[kind])
    gc.collect()
    gc.disable()
    try:
        read(files[kind])
        assert not gc.collect()
    finally:
        gc.enable()


@pytest.mark.parametrize(("kind", "most_requests"), [("wav", 4), ("flac", 5), ("mp3", 3)])
def test_a_window_of_a_long_file_takes_few_requests_and_little_memory(kind, most_requests):
    format, codec, *_ = KINDS[kind]
    options = {"b": "320000", "compression_level": "9"} if kind == "mp3" else {}
    samples = np.tile(sounds.signal(10, 32000, 1), 9)
    stored = encoded(format, codec, rate=32000, layout="mono", samples=samples, options=options)
    sizes = []

    def request(start, stop):
        sizes.append(stop - start)
        return stored[start:stop]

    tracemalloc.start()
    try:
        found = audio.read(RemoteContent(len(stored), request), 16000, 16000, 0.6, True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, read(stored, 16000, 0.6))
    assert len(sizes) <= most_requests
    assert sum(sizes) < len(stored) / 4
    assert peak < 2 << 20


def test_a_file_too_long_to_keep_is_decoded_again(files, monkeypatch):
    kept = read(files["adts"], position=0.9)
    monkeypatch.setattr("feedline._media.audio_in_order._KEPT_BYTES", 1000)
    assert np.array_equal(read(files["adts"], position=0.9), kept)


def test_samples_of_64_bit_integers_are_unreadable():
    with pytest.raises(Unreadable, match="64-bit integers"):
        audio.read(Content.of(encoded("wav", "pcm_s64le", 1)), 8000, None, 0, True)
