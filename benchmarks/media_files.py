"""Makes the videos and recordings that the audio and video suites read."""

import functools
import hashlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT, FRAME_RATE, VIDEO_SECONDS = 1280, 720, 30, 10
SAMPLE_RATE, AUDIO_SECONDS = 44_100, 600

# x264 starts a group of frames at each cut, and otherwise at every 250th frame.
_SHOTS_BY_VIDEO = 1, 2, 1, 2
VIDEOS = [f"720p-{number}.mp4" for number in range(len(_SHOTS_BY_VIDEO))]

_TILE = 640, 480
_MOVING_PARTS = 3
_GRAIN = 2.0
_HISS = 0.002


def _music(seconds: int, seed: int) -> Iterator[NDArray[np.int16]]:
    """A second at a time, as (samples, 2): plucked notes and drums over a room's hiss."""
    random = np.random.default_rng(seed)
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    overtones = np.arange(1, 13)[:, None]
    sounds = [
        (np.sin(2 * np.pi * pitch * overtones * time) / overtones).sum(0) * np.exp(-6 * time)
        for pitch in 110 * 2 ** (np.arange(36) / 12)
    ]
    sounds += [0.5 * random.standard_normal(SAMPLE_RATE) * np.exp(-40 * time) for _ in range(6)]
    ringing = np.zeros((2, SAMPLE_RATE))
    for _ in range(seconds):
        mix = np.hstack([ringing, np.zeros_like(ringing)])
        for start in random.integers(SAMPLE_RATE, size=random.integers(6, 16)):
            left, loudness = random.uniform(0.2, 0.8), random.uniform(0.05, 0.25)
            sound = loudness * sounds[random.integers(len(sounds))]
            mix[:, start : start + SAMPLE_RATE] += np.outer([left, 1 - left], sound)
        second, ringing = np.hsplit(mix, 2)
        second = second + _HISS * random.standard_normal(second.shape)
        yield (np.clip(second.T, -1, 1) * 32767).astype(np.int16, order="C")


def sound_frames(seconds: int, seed: int) -> Iterator[av.AudioFrame]:
    for number, second in enumerate(_music(seconds, seed)):
        frame = av.AudioFrame.from_ndarray(second.reshape(1, -1), "s16", "stereo")
        frame.sample_rate, frame.pts = SAMPLE_RATE, number * SAMPLE_RATE
        yield frame


def write_sound(
    path: Path, codec: str, seconds: int = AUDIO_SECONDS, options: dict[str, str] | None = None
) -> None:
    with av.open(path, "w") as file:
        stream: Any = file.add_stream(codec, SAMPLE_RATE, options, layout="stereo")
        for frame in sound_frames(seconds, seed=0):
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def write_constant_mp3(path: Path, seconds: int = AUDIO_SECONDS) -> None:
    """At 128 kbit/s, by libsndfile's LAME. PyAV's often fails to end a file of a constant rate."""
    with soundfile.SoundFile(
        path, "w", SAMPLE_RATE, 2, compression_level=0.67, bitrate_mode="CONSTANT"
    ) as file:
        for second in _music(seconds, seed=0):
            file.write(second / 32768)  # It garbles an MP3 of 16-bit stereo samples.


def _write_variable_mp3(path: Path) -> None:
    """FFmpeg counts a quality in units of 118, so this is LAME's -V2."""
    write_sound(path, "libmp3lame", options={"flags": "+qscale", "global_quality": str(2 * 118)})


def _write_speech_wav(path: Path) -> None:
    """As corpora of speech are stored: mono, at the rate that models take."""
    with av.open(path, "w") as file:
        stream: Any = file.add_stream("pcm_s16le", 16000, layout="mono")
        for frame in [*sound_frames(AUDIO_SECONDS, seed=0), None]:
            file.mux(stream.encode(frame))


RECORDINGS: dict[str, tuple[str, Callable[[Path], None]]] = {
    "FLAC": ("ten-minutes.flac", functools.partial(write_sound, codec="flac")),
    "MP3 at a constant rate": ("ten-minutes-cbr.mp3", write_constant_mp3),
    "MP3 at a variable rate": ("ten-minutes-vbr.mp3", _write_variable_mp3),
    "WAV": ("ten-minutes.wav", _write_speech_wav),
}


def _shot(photos: Sequence[Path], frames: int, draws: random.Random) -> Iterator[Image.Image]:
    """A hand-held camera pans and zooms over a wall of photos, and others move in front of it."""

    def photo(size: tuple[int, int]) -> Image.Image:
        return ImageOps.fit(Image.open(draws.choice(photos)).convert("RGB"), size)

    wall = Image.new("RGB", (3 * _TILE[0], 3 * _TILE[1]))
    for column, row in itertools.product(range(3), repeat=2):
        wall.paste(photo(_TILE), (column * _TILE[0], row * _TILE[1]))
    parts = [(photo((300, 300)), draws.uniform(0.4, 1.2)) for _ in range(_MOVING_PARTS)]
    outline = Image.new("L", (300, 300))
    ImageDraw.Draw(outline).ellipse((40, 0, 260, 300), 255)
    phase = draws.uniform(0, 6)
    for time in phase + np.arange(frames) / FRAME_RATE:
        zoom = 0.8 + 0.15 * np.sin(0.4 * time)
        left = 300 + 280 * np.sin(0.3 * time) + 2 * np.sin(9 * time)
        top = 350 + 200 * np.cos(0.2 * time) + 2 * np.sin(7 * time)
        view = left, top, left + zoom * WIDTH, top + zoom * HEIGHT
        picture = wall.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, view)
        for number, (part, speed) in enumerate(parts):
            angle = speed * time + 2 * number
            place = int(490 + 450 * np.sin(angle)), int(210 + 180 * np.cos(1.3 * angle))
            picture.paste(part.rotate(20 * np.sin(2 * angle)), place, outline)
        yield picture


def _write_video(path: Path, photos: Sequence[Path], number: int) -> None:
    draws, shots = random.Random(number), _SHOTS_BY_VIDEO[number]
    frames = FRAME_RATE * VIDEO_SECONDS
    cuts = [0, *sorted(draws.sample(range(FRAME_RATE, frames - FRAME_RATE), shots - 1)), frames]
    pictures = (it for a, b in itertools.pairwise(cuts) for it in _shot(photos, b - a, draws))
    grain = np.random.default_rng(number).normal(0, _GRAIN, (2 * HEIGHT, 2 * WIDTH))
    grain = grain.round().astype(np.int16)
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", FRAME_RATE, width=WIDTH, height=HEIGHT)
        video.thread_type = "FRAME"  # As the ffmpeg program has it. PyAV's default makes slices.
        sound = file.add_stream("aac", SAMPLE_RATE, {"b": "128000"}, layout="stereo")
        seconds = sound_frames(VIDEO_SECONDS, number)
        for index, picture in enumerate(pictures):
            planes = av.VideoFrame.from_ndarray(np.asarray(picture)).to_ndarray(format="yuv420p")
            noise = grain[draws.randrange(HEIGHT) :, draws.randrange(WIDTH) :][:HEIGHT, :WIDTH]
            planes[:HEIGHT] = np.clip(planes[:HEIGHT] + noise, 16, 235)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts = index
            file.mux(video.encode(frame))
            if index % FRAME_RATE == 0:
                file.mux(sound.encode(next(seconds)))
        file.mux(video.encode() + sound.encode())


def keep(path: Path, write: Callable[[Path], None]) -> Path:
    """Writes the file unless an earlier run has finished it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_stem("partial"))
        partial.rename(path)
    return path


def videos(folder: Path, cache: Path) -> list[Path]:
    """Each set of photos gets its own."""
    photos = sorted({path.resolve() for path in folder.glob("*/*")})
    digest = hashlib.sha256(repr([(it.name, it.stat().st_size) for it in photos]).encode())
    home = cache / digest.hexdigest()[:12]
    return [
        keep(home / name, functools.partial(_write_video, photos=photos, number=number))
        for number, name in enumerate(VIDEOS)
    ]


def recording(kind: str, cache: Path) -> Path:
    name, write = RECORDINGS[kind]
    return keep(cache / name, write)
