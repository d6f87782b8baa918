"""Makes audio files, and decodes them whole and in order as the right answer."""

import io
import itertools

import av
import numpy as np

from feedline._media import audio
from films import Pipe


def signal(seconds, rate, channels, seed=0):
    """Gliding tones, clicks and noise that swell and fall, so that no stretch is like another."""
    random = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate)) / rate
    rows = []
    for pitch in random.uniform(150, 900, channels):
        tone = np.sin(2 * np.pi * pitch * time + 40 * np.sin(time * 1.7) + time**2)
        loud = np.sin(time * 2.3) ** 8 + 3 * (time % 0.7 < 0.004)
        rows.append(0.3 * tone + random.normal(0, 0.04, len(time)) * loud)
    return np.array(rows, np.float32)


def encoded(
    format,
    codec,
    seconds=8.0,
    rate=44100,
    layout="stereo",
    *,
    options=None,
    muxing=None,
    piped=False,
    start=0,
    samples=None,
    seed=0,
):
    """With `piped` the muxer cannot go back to complete its header."""
    if samples is None:
        samples = signal(seconds, rate, av.AudioLayout(layout).nb_channels, seed)
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format, container_options=muxing or {}) as container:
        stream = container.add_stream(codec, rate, options or {}, layout=layout)
        container.start_encoding()
        for at in range(0, samples.shape[1], 4000):
            frame = av.AudioFrame.from_ndarray(samples[:, at : at + 4000].copy(), "fltp", layout)
            frame.sample_rate, frame.pts = rate, start + at
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def id3(size):
    """An ID3v2 tag, full of bytes that could be a picture's."""
    body = b"\0" + np.random.default_rng(size).bytes(size)
    frame = b"PRIV" + len(body).to_bytes(4) + b"\0\0" + body
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
_ITEM = (5).to_bytes(4, "little") + bytes(4) + b"Title\0Hello"
APE = _ITEM + b"APETAGEX" + np.array([2000, len(_ITEM) + 32, 1, 0, 0, 0], "<u4").tobytes()


def runs(stored):
    """The rate and (C, T) floats of each run of like frames. Like FFmpeg, it skips bad packets."""
    frames = []
    with av.open(io.BytesIO(stored)) as container:
        for packet in container.demux(container.streams.best("audio")):
            try:
                frames += packet.decode()
            except av.FFmpegError:
                continue
    found = []
    for (rate, _), alike in itertools.groupby(frames, lambda it: (it.rate, it.layout.name)):
        floats = av.AudioResampler("fltp")
        parts = [it.to_ndarray() for frame in alike for it in floats.resample(frame)]
        found.append((rate, np.concatenate(parts, axis=1)))
    return found


def whole(stored, rate, mono=True):
    parts = [(own, it.mean(axis=0) if mono else it) for own, it in runs(stored)]
    joined = [
        (own, np.concatenate([it for _, it in alike], axis=-1))
        for own, alike in itertools.groupby(parts, lambda it: it[0])
    ]
    resampled = [audio.convert(it, own, rate, None, 0, mono) for own, it in joined]
    return np.concatenate(resampled, axis=-1)


def stretch(samples, window, position):
    start = int(position * (max(samples.shape[-1] - window, 0) + 1))
    return samples[..., start : start + window]
