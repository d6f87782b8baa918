"""A window equals the same stretch of the whole file, decoded in order."""

import functools
import io
import wave

import av
import numpy as np
import pytest

import sounds
from feedline._media import audio, audio_wav
from feedline._media.audio_track import Irregular, gathered
from feedline._media.content import Content
from sounds import APE, ID3V1, encoded, id3

POSITIONS = 0, 0.004, 0.13, 0.37, 0.5, 0.81, 0.995, 1 - 1e-12
NO_XING = {"write_xing": "0", "id3v2_version": "0"}
VBR = {"flags": "+qscale", "global_quality": "590"}
NO_NOISE = {"aac_pns": "0", "aac_coder": "fast"}
SPEECH = {"application": "voip", "b": "12000"}


def mp3(*arguments, options=None, **keywords):
    return encoded("mp3", "libmp3lame", *arguments, options=options or {"b": "64000"}, **keywords)


def aac(format, rate=8000, layout="mono", **keywords):
    """It is too long to be decoded from its start."""
    return encoded(format, "aac", 33, rate, layout, options=NO_NOISE, **keywords)


def opus(format, **keywords):
    return encoded(format, "libopus", 8, 48000, **keywords)


def vorbis(seconds=8, **keywords):
    return encoded("ogg", "vorbis", seconds, options={"strict": "-2"}, **keywords)


def cut_by_copying(stored, start):
    """As `ffmpeg -ss` does, it keeps packets from before the start, with negative times."""
    file = io.BytesIO()
    with av.open(io.BytesIO(stored)) as source, av.open(file, "w", "ogg") as target:
        stream = target.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and packet.pts > start - 10000:
                packet.pts = packet.dts = packet.pts - start
                packet.stream = stream
                target.mux(packet)
    return file.getvalue()


def with_seek_table(stored):
    """Its points are wrong, which may cost time but nothing else."""
    points = b"".join((n * 40960).to_bytes(8) + (n * 9999).to_bytes(8) + b"\x10\0" for n in (1, 4))
    return stored[:42] + b"\3" + len(points).to_bytes(3) + points + stored[42:]


def with_stated_length(stored, length):
    return stored[:22] + length.to_bytes(4) + stored[26:]


def with_chunk(stored, name, body):
    rest = stored[8:] + name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)
    return b"RIFF" + len(rest).to_bytes(4, "little") + rest


# Each file's way of being read, and how it is made.
FILES = {
    **{
        f"wav {it}": ("Wav", functools.partial(encoded, "wav", it))
        for it in ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le"]
    },
    "wav mono": ("Wav", lambda: encoded("wav", "pcm_s16le", 8, 16000, "mono")),
    "wav odd size": ("Wav", lambda: encoded("wav", "pcm_s24le", 7, 11025, "mono")),
    "wav tagged": ("Wav", lambda: with_chunk(encoded("wav", "pcm_s16le"), b"id3 ", id3(901))),
    "wav with junk": ("_Blocks", lambda: encoded("wav", "pcm_s16le") + ID3V1),
    "wav rf64": ("_Blocks", lambda: encoded("wav", "pcm_s24le", muxing={"rf64": "always"})),
    "wav mulaw": ("_Blocks", lambda: encoded("wav", "pcm_mulaw")),
    "wav ima": ("_Blocks", lambda: encoded("wav", "adpcm_ima_wav")),
    "wav ms": ("_Blocks", lambda: encoded("wav", "adpcm_ms")),
    "wav streamed": ("_Blocks", lambda: encoded("wav", "pcm_s16le", piped=True)),
    "wav 5.1": ("Wav", lambda: encoded("wav", "pcm_s16le", 4, 48000, "5.1")),
    "aiff": ("_Blocks", lambda: encoded("aiff", "pcm_s16be")),
    "flac": ("Flac", lambda: encoded("flac", "flac")),
    "flac 5.1": ("Flac", lambda: encoded("flac", "flac", 4, 48000, "5.1")),
    "flac odd rate": ("Flac", lambda: encoded("flac", "flac", 8, 22254, "mono")),
    "flac with no length": ("Flac", lambda: encoded("flac", "flac", piped=True)),
    "flac with a table": ("Flac", lambda: with_seek_table(encoded("flac", "flac"))),
    "flac with tags": ("Flac", lambda: id3(9000) + encoded("flac", "flac") + ID3V1),
    "flac stated long": ("InOrder", lambda: with_stated_length(encoded("flac", "flac"), 10**7)),
    "flac stated short": ("InOrder", lambda: with_stated_length(encoded("flac", "flac"), 10**4)),
    "mp3": ("Constant", mp3),
    "mp3 bare": ("Constant", lambda: mp3(muxing=NO_XING)),
    "mp3 with tags": ("Constant", lambda: id3(90000) + mp3() + APE + ID3V1),
    "mp3 mpeg-2": ("Constant", lambda: mp3(8, 22050, "mono")),
    "mp3 tiny frames": ("Constant", lambda: mp3(12, 24000, options={"b": "8000"})),
    "mp3 8 kHz": ("Constant", lambda: mp3(8, 8000, "mono")),
    "mp3 cut from a stream": ("Constant", lambda: mp3(muxing=NO_XING)[:-100]),
    "mp3 from mid-frame": ("_Counted", lambda: mp3(muxing=NO_XING)[1000:]),
    "mp3 vbr": ("Scanned", lambda: mp3(30, options=VBR)),
    "mp3 vbr bare": ("Scanned", lambda: mp3(options=VBR, muxing=NO_XING) + APE + ID3V1),
    "mp3 joined": ("InOrder", lambda: mp3(4) + ID3V1 + id3(5000) + mp3(4, seed=1)),
    "mp3 that changes": (
        "InOrder",
        lambda: mp3(4, muxing=NO_XING) + mp3(4, 32000, "mono", muxing=NO_XING),
    ),
    "m4a": ("_Indexed", lambda: aac("mp4")),
    "m4a short": ("InOrder", lambda: encoded("mp4", "aac", 4)),
    "m4a late": ("_Indexed", lambda: aac("mp4", start=12345)),
    "m4a edited": ("_Indexed", lambda: aac("mp4", start=-3000)),
    "m4a fragments": (
        "_Counted",
        lambda: aac("mp4", muxing={"movflags": "empty_moov", "frag_duration": "2000000"}),
    ),
    "alac": ("_Indexed", lambda: encoded("mp4", "alac")),
    "adts": ("_Counted", lambda: aac("adts")),
    "adts that changes": ("InOrder", lambda: aac("adts") + aac("adts", 12000, "stereo")),
    "aac in ts": ("_Counted", lambda: aac("mpegts", start=80000)),
    "aac in matroska": ("_Counted", lambda: aac("matroska", 11025)),
    "mp2 in ts": ("_Counted", lambda: encoded("mpegts", "mp2")),
    "ac3 5.1": ("InOrder", lambda: encoded("ac3", "ac3", 4, 48000, "5.1(side)")),
    "vorbis": ("_Paged", vorbis),
    "vorbis cut": ("_Paged", lambda: cut_by_copying(vorbis(10), 77777)),
    "vorbis joined": ("InOrder", lambda: vorbis(4) + vorbis(12, seed=1)),
    "opus with a short end": ("InOrder", lambda: opus("ogg") + encoded("ogg", "libopus", 3, 48000)),
    "vorbis in webm": ("InOrder", lambda: encoded("webm", "vorbis", options={"strict": "-2"})),
    "flac in ogg": ("_Paged", lambda: encoded("ogg", "flac")),
    "opus": ("_Paged", lambda: opus("ogg")),
    "opus speech": ("_Paged", lambda: opus("ogg", layout="mono", options=SPEECH)),
    "opus joined": ("InOrder", lambda: opus("ogg") + opus("ogg", seed=1)),
    "opus in webm": ("_Counted", lambda: opus("webm")),
    "opus from a browser": ("_Counted", lambda: opus("webm", piped=True, muxing={"live": "1"})),
}


def tolerance(name):
    """Opus predicts from its whole past, so a late start only comes ever closer."""
    return 1e-4 if "opus" in name else 1e-6


@pytest.fixture
def ways(monkeypatch):
    """The classes of the tracks that gave results."""
    found, window = set(), audio._window

    def noting(track, *wanted):
        result = window(track, *wanted)
        found.add(type(track).__name__)
        return result

    monkeypatch.setattr(audio, "_window", noting)
    return found


def assert_windows_are_right(stored, rate, mono, error):
    whole = sounds.whole(stored, rate, mono)
    window = min(rate, whole.shape[-1] // 3)
    for wanted, position in [*((window, it) for it in POSITIONS), (None, 0.5), (10**8, 0.5)]:
        found = audio.read(Content.of(stored), rate, wanted, position, mono)
        right = sounds.stretch(whole, wanted or 10**8, position)
        assert found.shape == right.shape, (wanted, position)
        assert found.dtype == np.float32
        assert found.flags.c_contiguous
        assert found.flags.writeable
        assert np.abs(found - right).max() <= error, (wanted, position)


@pytest.mark.parametrize("name", FILES)
def test_a_window_is_that_stretch_of_the_whole_file(name, ways, capfd):
    way, make = FILES[name]
    stored = make()
    assert_windows_are_right(stored, 16000, True, tolerance(name))
    ways.clear()
    for position in POSITIONS:
        audio.read(Content.of(stored), 16000, 16000, position, True)
    assert ways == {way}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["wav pcm_s24le", "wav pcm_u8", "flac", "flac 5.1", "alac", "mp3"])
def test_channels_at_the_files_own_rate_are_exact(name):
    stored = FILES[name][1]()
    assert_windows_are_right(stored, sounds.runs(stored)[0][0], False, 0)


def stereo_wav(data):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 48000, 0, "NONE", ""))
        writer.writeframes(data)
    return file.getvalue()


@pytest.mark.parametrize("kind", [("spdif", "ac3"), ("ac3", "ac3"), ("adts", "aac")])
def test_compressed_sound_that_poses_as_pcm_is_decoded(kind):
    stored = stereo_wav(encoded(*kind, 2, 48000))
    found = audio.read(Content.of(stored), 48000, None, 0, True)
    assert np.abs(found - sounds.whole(stored, 48000)).max() <= 1e-6
    assert found.std() == pytest.approx(sounds.signal(2, 48000, 2).mean(axis=0).std(), rel=0.1)


@pytest.mark.parametrize("words", [(0x7FFE, 0x8001), (0x1FFF, 0xE800)])
@pytest.mark.parametrize("order", "<>")
def test_what_may_be_dts_is_left_to_ffmpeg(words, order, ways):
    samples = np.zeros(48000, f"{order}u2")
    samples[1000:1002] = words
    audio.read(Content.of(stereo_wav(samples.tobytes())), 48000, None, 0, True)
    assert ways in ({"_Blocks"}, {"InOrder"})


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le"])
def test_a_wav_header_that_is_taken_means_what_it_does_to_ffmpeg(codec):
    clean, random = encoded("wav", codec, 0.2, 8000), np.random.default_rng(0)
    compared = 0
    for _ in range(400):
        stored = bytearray(clean)
        for at in random.integers(12, clean.index(b"data") + 8, random.integers(1, 3)):
            stored[at] = random.choice([0, 1, 2, 3, 4, 8, 16, 24, 32, 255, random.integers(256)])
        try:
            track = audio_wav.Wav(Content.of(bytes(stored)))
            [(rate, right)] = sounds.runs(stored)
        except (Irregular, av.FFmpegError):  # FFmpeg also refuses damage in tags.
            continue
        assert track.runs == [(rate, right.shape[1])], stored[:80]
        assert np.array_equal(gathered(track, 0, right.shape[1], False), right), stored[:80]
        compared += 1
    assert compared > 50


def test_after_a_seek_aac_differs_by_no_more_than_the_noise_it_substitutes():
    noise = np.random.default_rng(0).normal(0, 0.02, 33 * 16000).astype(np.float32)
    options = {"aac_coder": "fast", "aac_pns": "1", "b": "16000"}
    samples = sounds.signal(33, 16000, 1) + noise
    stored = encoded("mp4", "aac", rate=16000, layout="mono", options=options, samples=samples)
    right = sounds.stretch(sounds.whole(stored, 16000), 16000, 0.7)
    found = audio.read(Content.of(stored), 16000, 16000, 0.7, True)
    assert (found - right).std() < 2 * noise.std()


def test_a_layout_that_changes_is_mixed_to_the_first():
    found = audio.read(Content.of(FILES["mp3 that changes"][1]()), 16000, 8000, 0.9, False)
    assert found.shape == (2, 8000)
    assert found.std() > 0.1
    assert np.array_equal(found[0], found[1])


def test_starts_cover_the_file_evenly():
    ramp = np.arange(10, dtype=np.float32)
    starts = [audio.convert(ramp, 8000, 8000, 6, n / 100, True)[0] for n in range(100)]
    assert np.bincount(np.array(starts, int)).tolist() == [20] * 5


@pytest.mark.parametrize(
    ("stored_rate", "rate"),
    [(44100, 16000), (48000, 16000), (8000, 16000), (16000, 44100), (44101, 16000), (48000, 22050)],
)
def test_resampling_keeps_low_tones_in_place_and_removes_high_ones(stored_rate, rate):
    def tone(hertz, at):
        return np.sin(2 * np.pi * hertz * np.arange(at // 2) / at)

    def resampled(hertz):
        return audio.convert(tone(hertz, stored_rate), stored_rate, rate, None, 0, True)

    nyquist, inner = min(stored_rate, rate) / 2, slice(500, rate // 2 - 500)
    for hertz in np.linspace(0.01, 0.85, 9) * nyquist:
        assert np.abs(resampled(hertz)[inner] - tone(hertz, rate)[inner]).max() < 2e-5
    for hertz in np.geomspace(1.05 * nyquist, stored_rate / 2, 30) if rate < stored_rate else []:
        assert np.abs(resampled(hertz)[inner]).max() < 1e-5

    samples = sounds.signal(0.5, stored_rate, 2)
    whole = audio.convert(samples, stored_rate, rate, None, 0, False)
    assert whole.shape == (2, -(-samples.shape[1] * rate // stored_rate))
    for window, position in zip((1, 5, 17, 160, 999, 2000, 3001, 16), POSITIONS, strict=True):
        found = audio.convert(samples, stored_rate, rate, window, position, False)
        assert np.array_equal(found, sounds.stretch(whole, window, position))
