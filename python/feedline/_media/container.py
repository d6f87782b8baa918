"""Opens a media file with FFmpeg, which may read nothing but that file."""

import contextlib
from collections.abc import Iterator, Mapping

import av
from av.container import InputContainer

from feedline._media.content import Content, Unreadable

# Playlists and lists of files are left out, since they name other files and hosts.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dts,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,"
    "mov,mp3,mpeg,mpegts,mpegvideo,mxf,nistsphere,nut,ogg,rm,shn,tta,voc,w64,wav,wv,yuv4mpegpipe"
)
_CONFINED = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}


@contextlib.contextmanager
def opened(
    content: Content, options: Mapping[str, str] | None = None, format: str | None = None
) -> Iterator[InputContainer]:
    """Whatever FFmpeg refuses meanwhile is Unreadable. `options` go to its demuxer and probes."""
    if not content.size:
        raise Unreadable("the file is empty")
    content.seek(0)
    cause = "it is not an audio or video file of a kind that is read, or its header is damaged"
    try:
        with av.open(content, "r", format, {**(options or {}), **_CONFINED}) as container:
            cause = "it is damaged"
            yield container
    except av.FFmpegError as error:
        raise Unreadable(f"{cause} (FFmpeg: {error.strerror})") from None
