"""A media file as FFmpeg opens it. FFmpeg may read nothing but that file."""

import contextlib
from collections.abc import Iterator, Mapping

import av
from av.container import Container, InputContainer
from av.stream import Discard, Stream

from feedline._media.content import Content, Unreadable

# Playlists and lists of files are left out, since they name other files and hosts.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dts,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,"
    "mov,mp3,mpeg,mpegts,mpegvideo,mxf,nistsphere,nut,ogg,rm,shn,tta,voc,w64,wav,wv,yuv4mpegpipe"
)
_CONFINED = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}


class _Held(Content):
    """Holds a read's exception until FFmpeg is done. PyAV would print and drop an interrupt."""

    def __init__(self, content: Content) -> None:
        super().__init__(content.size, content.read_at)
        self._fault: BaseException | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        try:
            return super().read(size) if self._fault is None else b""
        except BaseException as error:
            self._fault = error
            return b""

    def raise_fault(self) -> None:
        try:
            if self._fault is not None:
                raise self._fault from self._fault.__cause__
        finally:
            self._fault = None


@contextlib.contextmanager
def opened(
    content: Content, options: Mapping[str, str] | None = None, format: str | None = None
) -> Iterator[InputContainer]:
    """Whatever FFmpeg refuses meanwhile is Unreadable. `options` go to its demuxer and probes."""
    if not content.size:
        raise Unreadable("the file is empty")
    held = _Held(content)
    cause = "it is not an audio or video file of a kind that is read, or its header is damaged"
    try:
        with av.open(held, "r", format, {**(options or {}), **_CONFINED}) as container:
            cause = "it is damaged"
            yield container
    except av.FFmpegError as error:
        raise Unreadable(f"{cause} (FFmpeg: {error.strerror})") from None
    finally:
        held.raise_fault()


def format_of(container: Container) -> str:
    return container.format.name.partition(",")[0]


def keep_only(stream: Stream) -> None:
    for other in stream.container.streams:
        if other is not stream:
            other.discard = Discard.all


def is_cut_mp4(content: Content, stream: Stream) -> bool:
    """Whether its index lists bytes that the file lacks."""
    index = stream.index_entries
    is_listed = format_of(stream.container) == "mov" and len(index) > 0
    return is_listed and index[-1].pos + index[-1].size > content.size
