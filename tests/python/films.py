"""Makes video files, and works out the slow way what a clip of one should be."""

import io
import itertools
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from feedline import decode
from feedline._media import video
from feedline._media.content import Content

X264 = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}


def picture(number, width=64, height=48):
    """Moving colours, so that frames refer to each other, under the frame's number in binary."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin((x + 2 * number) / 5), np.sin((y - number) / 4), np.sin((x + y + number) / 7)]
    pixels = (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)
    pixels[:8] = 255 * (number >> (x[:8, :, None] // 6).clip(max=30) & 1)
    return pixels


def film(
    format="mp4",
    codec="libx264",
    options=X264,
    *,
    count=60,
    rate=30,
    times=None,
    size=(64, 48),
    pix_fmt="yuv420p",
    muxing=None,
    prepare=None,
    sound=False,
    draw=picture,
    seekable=True,
):
    """`times` are in milliseconds. `prepare` is given the stream before it is opened."""
    file = io.BytesIO() if seekable else Pipe()
    with av.open(file, "w", format, container_options=muxing or {}) as container:
        stream = container.add_stream(codec, rate, dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height = size
        encoder.pix_fmt, encoder.thread_count = pix_fmt, 1
        encoder.time_base = base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if prepare:
            prepare(stream)
        track = container.add_stream("mp2", 32000, layout="mono") if sound else None
        for number, time in enumerate(times or range(count)):
            frame = av.VideoFrame.from_ndarray(draw(number, *size), "rgb24").reformat(
                format=pix_fmt,
                dst_colorspace=encoder.colorspace if encoder.colorspace != 2 else None,
                dst_color_range=encoder.color_range,
            )
            frame.pts, frame.time_base = time, base
            container.mux(stream.encode(frame))
            if track:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 1152), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 32000, 1152 * number
                container.mux(track.encode(silence))
        container.mux(stream.encode())
    return file.getvalue()


class Pipe:
    """A muxer cannot go back in it to write an index or a duration."""

    def __init__(self):
        self.parts = []

    def write(self, data):
        self.parts.append(bytes(data))

    def getvalue(self):
        return b"".join(self.parts)


def copied(stored, format="mp4", change=lambda packets: packets, muxing=None, path=None):
    """A stream copy of the packets that `change` gives. Some muxing needs a `path`."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(stored)) as source,
        av.open(path or file, "w", format, container_options=muxing or {}) as container,
    ):
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in change([it for it in source.demux(video=0) if it.size]):
            packet.stream = stream
            container.mux(packet)
    return Path(path).read_bytes() if path else file.getvalue()


def packets_of(stored):
    with av.open(io.BytesIO(stored)) as container:
        return [it for it in container.demux(video=0) if it.size]


class Whole:
    """Every frame of a file, decoded in order and upright, with its time in seconds."""

    def __init__(self, stored):
        self.frames, stamps = [], []
        with av.open(io.BytesIO(stored), options={"fflags": "-genpts"}) as container:
            stream = container.streams.best("video")
            base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
            side_data = stream.codec_context.coded_side_data
            stream.codec_context.thread_count = 1
            for frame in container.decode(stream):
                rgb = frame.to_ndarray(format="rgb24", src_color_range=frame.color_range, threads=1)
                self.frames.append(_upright(rgb, side_data))
                stamps.append(frame.dts if frame.pts is None else frame.pts)
                duration = frame.duration
        if None in stamps or len(set(stamps)) < len(stamps):
            steps = (
                duration if None in (one, next_one) or next_one <= one else next_one - one
                for one, next_one in itertools.pairwise(stamps)
            )
            stamps = list(itertools.accumulate(steps, initial=0))
        self.times = [stamp * base for stamp in sorted(stamps)]
        self.end = self.times[-1] + (duration * base or self.times[-1] - self.times[-2])

    def numbers(self, frames, fps, position):
        times, position = self.times, Fraction(position)
        # Each frame counts from a little before its time, for containers that round.
        edges = zip(times, [*times[1:], self.end], strict=True)
        *changes, end = [b - min(Fraction(2, 1000), (b - a) / 4) for a, b in edges]
        if fps is not None:
            step = 1 / Fraction(fps)
            room = max(end - times[0] - (frames - 1) * step, 0)
            start = max(it for it in times if it <= times[0] + position * room)
            moments = [start + k * step for k in range(frames) if start + k * step < end]
        elif len(times) <= frames:
            return list(range(len(times)))
        else:
            part = (self.end - times[0]) / frames
            moments = [times[0] + (k + position) * part for k in range(frames)]
        return [sum(change <= moment for change in changes) for moment in moments]

    def clip(self, frames, fps, position):
        numbers = self.numbers(frames, fps, position)
        padded = numbers + numbers[-1:] * (frames - len(numbers))
        return np.stack([self.frames[it] for it in padded]), len(numbers)


def _upright(rgb, side_data):
    top, bottom, left, right = struct.unpack("<4I", side_data.get("frame_cropping", bytes(16)))
    rgb = rgb[top : rgb.shape[0] - bottom, left : rgb.shape[1] - right]
    if "display_matrix" not in side_data:
        return rgb
    a, b, _, c, d, *_ = np.sign(struct.unpack("=9i", side_data["display_matrix"]))
    y, x = np.mgrid[: rgb.shape[0], : rgb.shape[1]]
    across, down = a * x + c * y, b * x + d * y
    across, down = across - across.min(), down - down.min()
    shown = np.empty((down.max() + 1, across.max() + 1, 3), np.uint8)
    shown[down, across] = rgb
    return shown


def clip(stored, frames, fps, position, transform=None, seed=0, layout="HWC", keeps_uint8=False):
    """The clip that feedline reads from bytes or a Content, and its true length."""
    output = decode.Image("", transform, layout=layout)._output(0, "")
    clips = video.Clips(output, keeps_uint8, frames, fps)
    dtype = clips.formats()[0][0].replace("bfloat16", "int16")
    placed = []

    def place(height, width):
        shape = (3, height, width) if layout == "CHW" else (height, width, 3)
        placed.append(np.full((frames, *shape), 77, dtype))
        return placed[-1]

    content = stored if isinstance(stored, Content) else Content.of(stored)
    length = clips.decode(content, position, seed, place)
    [pixels] = placed
    return pixels, length
