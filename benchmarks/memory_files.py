"""Makes small media files of several kinds, and very long ones, to weigh an executor on."""

import itertools
import tarfile
from pathlib import Path
from typing import Any

import av
import numpy as np

from media_files import FRAME_RATE, SAMPLE_RATE, sound_frames, write_constant_mp3, write_sound

_SMALL = {
    "audio": {
        ".wav": "pcm_s16le",
        ".flac": "flac",
        ".m4a": "aac",
        ".ogg": "vorbis",
        ".mka": "flac",
        ".mp3": "",
    },
    "video": {
        ".mp4": "libx264",
        ".mkv": "libx264",
        ".ts": "libx264",
        ".webm": "libvpx-vp9",
        ".avi": "mpeg4",
    },
}
LONG = (
    ("audio", ".flac"),
    ("audio", ".mp3"),
    ("audio", ".m4a"),
    ("video", ".mp4"),
    ("video", ".mkv"),
)
_PIECE_SECONDS = 4


def _write_video(path: Path, codec: str, seconds: int, width: int, height: int) -> None:
    """Noise that drifts, with a key frame each second."""
    noise = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    with av.open(path, "w") as file:
        options = {"g": str(FRAME_RATE)}
        stream: Any = file.add_stream(codec, FRAME_RATE, options, width=width, height=height)
        for index in range(seconds * FRAME_RATE):
            frame = av.VideoFrame.from_ndarray(np.roll(noise, 2 * index, axis=1))
            frame.pts = index
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def _write(path: Path, seconds: int, width: int, height: int) -> Path:
    if path.suffix == ".mp3":
        write_constant_mp3(path, seconds)
    elif path.suffix in _SMALL["audio"]:
        # FFmpeg's own Vorbis encoder counts as experimental.
        write_sound(path, _SMALL["audio"][path.suffix], seconds, {"strict": "experimental"})
    else:
        _write_video(path, _SMALL["video"][path.suffix], seconds, width, height)
    return path


def small(kind: str, folder: Path) -> list[Path]:
    return [_write(folder / f"small{suffix}", 2, 48, 32) for suffix in _SMALL[kind]]


def _repeat_packets(piece: Path, path: Path, seconds: int) -> None:
    with av.open(piece) as source, av.open(path, "w") as file:
        stream = file.add_stream_from_template(source.streams[0])
        packets: list[Any] = [packet for packet in source.demux() if packet.size]
        time_base = packets[0].time_base
        period = sum(packet.duration for packet in packets)
        for lap in range(round(seconds / (period * time_base))):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.duration = stream, time_base, packet.duration
                copy.pts, copy.dts = packet.pts + lap * period, packet.dts + lap * period
                copy.is_keyframe = packet.is_keyframe
                file.mux(copy)


def _write_long_flac(path: Path, seconds: int) -> None:
    """Its packets are numbered, so they cannot be repeated. In stereo no record could hold it."""
    frames = itertools.cycle(sound_frames(_PIECE_SECONDS, seed=0))
    with av.open(path, "w") as file:
        stream = file.add_stream("flac", SAMPLE_RATE, {"lpc_type": "fixed"}, layout="mono")
        for second, frame in zip(range(seconds), frames, strict=False):
            frame.pts = second * SAMPLE_RATE
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def long(suffix: str, seconds: int, folder: Path) -> Path:
    path = folder / f"{seconds}{suffix}"
    if suffix == ".flac":
        _write_long_flac(path, seconds)
    else:
        # Matroska keeps no decoding times, which the repeats need.
        piece = folder / f"piece{suffix.replace('.mkv', '.mp4')}"
        _repeat_packets(_write(piece, _PIECE_SECONDS, 192, 108), path, seconds)
    return path


def in_tar(path: Path) -> Path:
    with tarfile.open(shard := path.with_suffix(".tar"), "w") as file:
        file.add(path, "0.media")
    return shard
