"""The fastest recipes that were found for clips and windows in torch's DataLoader.

Each takes a path and a position in [0, 1), which says where in the file to start.
Libraries are imported late, since torchcodec runs with an FFmpeg of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from media_files import FRAME_RATE, HEIGHT, WIDTH
from recipes import MEAN, SIDE, STD

FRAMES = 16
WINDOW_SECONDS, WINDOW_RATE = 5, 16_000

_CROP = v2.RandomResizedCrop(SIDE)
_FINISH = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
)
# An MP4's index has decoding times, which x264 puts so many frames before those of showing.
_REORDERED = 2
# An MP3 frame leans on those before it, so the first few after a seek are wrong.
_LEAD_IN_SECONDS = 0.1


def _indices(count: int, position: float, fps: float | None) -> list[int]:
    if fps is None:
        return [int((part + position) * count / FRAMES) for part in range(FRAMES)]
    step = round(FRAME_RATE / fps)
    first = int(position * (count - (FRAMES - 1) * step))
    return list(range(first, first + FRAMES * step, step))


def _draw_crop(height: int, width: int) -> Any:
    return _CROP.get_params(torch.empty(0, height, width), _CROP.scale, _CROP.ratio)


def _torchcodec_frames(path: str, position: float, fps: float | None, *transforms: Any) -> Any:
    """The approximate mode saves a scan of 2 ms, but near a key frame it decodes much again."""
    from torchcodec.decoders import VideoDecoder

    video: Any = VideoDecoder(path, seek_mode="exact", num_ffmpeg_threads=1, transforms=transforms)
    return video.get_frames_at(_indices(len(video), position, fps)).data


def torchcodec_clip(path: str, position: float, fps: float | None) -> Any:
    return _FINISH(_CROP(_torchcodec_frames(path, position, fps)))


def torchcodec_cropping_clip(path: str, position: float, fps: float | None) -> Any:
    """The decoder crops before it converts the colours. For that the size must be known ahead."""
    from torchcodec.transforms import RandomCrop

    frames = _torchcodec_frames(path, position, fps, RandomCrop(_draw_crop(HEIGHT, WIDTH)[2:]))
    return _FINISH(v2.functional.resize(frames, [SIDE, SIDE]))


def pyav_clip(path: str, position: float, fps: float | None) -> Any:
    """FFmpeg's filters crop and resize, which is faster than torchvision on whole RGB frames."""
    import av.filter

    with av.open(path) as file:
        stream: Any = file.streams.video[0]
        stream.cctx.thread_count = 1
        top, left, height, width = _draw_crop(stream.cctx.height, stream.cctx.width)
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add_buffer(template=stream),
            graph.add("crop", f"{width}:{height}:{left}:{top}"),
            graph.add("scale", f"{SIDE}:{SIDE}:flags=bilinear"),
            graph.add("format", "rgb24"),
            graph.add("buffersink"),
        ).configure()
        ticks = round(1 / (stream.average_rate * stream.time_base))
        frames: list[Any] = []
        decoded: Any = None
        reached = -1
        for index in _indices(stream.frames, position, fps):
            entries = stream.index_entries
            key_frame = entries[entries.search_timestamp((index - _REORDERED) * ticks)]
            if decoded is None or key_frame.timestamp > reached:
                file.seek(index * ticks, stream=stream)
                decoded = file.decode(stream)
            frame = next(it for it in decoded if it.pts >= index * ticks)
            reached = frame.pts
            graph.push(frame)
            frames.append(torch.from_numpy(graph.pull().to_ndarray()))
    return _FINISH(torch.stack(frames).permute(0, 3, 1, 2))


def _finish_window(channels: Any, rate: int) -> Any:
    """Adding the channels is several times as fast as mean() on interleaved samples."""
    import soxr

    mono = functools.reduce(np.add, channels) / len(channels) if len(channels) > 1 else channels[0]
    return torch.from_numpy(mono if rate == WINDOW_RATE else soxr.resample(mono, rate, WINDOW_RATE))


def soundfile_window(path: str, position: float) -> Any:
    import soundfile

    with soundfile.SoundFile(path) as file:
        count = WINDOW_SECONDS * file.samplerate
        file.seek(int(position * (file.frames - count)))
        return _finish_window(file.read(count, "float32", always_2d=True).T, file.samplerate)


def torchcodec_window(path: str, position: float) -> Any:
    from torchcodec.decoders import AudioDecoder

    sound: Any = AudioDecoder(path)
    start = position * (sound.metadata.duration_seconds - WINDOW_SECONDS - 2 * _LEAD_IN_SECONDS)
    start += _LEAD_IN_SECONDS
    window = sound.get_samples_played_in_range(start, start + WINDOW_SECONDS + 0.001)
    samples = window.data.numpy()[:, : WINDOW_SECONDS * window.sample_rate]
    return _finish_window(samples, window.sample_rate)


def pyav_window(path: str, position: float, **options: str) -> Any:
    import av

    with av.open(path, options=options) as file:
        stream: Any = file.streams.audio[0]
        stream.cctx.thread_count = 1
        rate = stream.cctx.sample_rate
        room = float(stream.duration * stream.time_base) - WINDOW_SECONDS - 1
        file.seek(int(position * room / stream.time_base), stream=stream)
        lead_in, count = int(_LEAD_IN_SECONDS * rate), WINDOW_SECONDS * rate
        queue = av.AudioFifo()
        frame: Any
        for frame in file.decode(stream):
            frame.pts = None
            queue.write(frame)
            if queue.samples >= lead_in + count:
                break
    queue.read(lead_in)
    (window,) = av.AudioResampler("fltp").resample(queue.read(count))
    return _finish_window(window.to_ndarray(), rate)


CLIPS: dict[str, Callable[[str, float, float | None], Any]] = {
    "torchcodec": torchcodec_clip,
    "torchcodec_cropping": torchcodec_cropping_clip,
    "pyav": pyav_clip,
}
WINDOWS: dict[str, Callable[[str, float], Any]] = {
    "soundfile": soundfile_window,
    "torchcodec": torchcodec_window,
    "pyav": pyav_window,
    # In an MP3 it guesses where a time is, and does not read the frames before it.
    "pyav_inexact": functools.partial(pyav_window, fflags="+fastseek"),
}
