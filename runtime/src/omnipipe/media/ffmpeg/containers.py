"""FFmpeg, confined to the bytes that it is given and to one thread."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream
from av.video.stream import VideoStream
from PIL import Image

from omnipipe.media import signatures
from omnipipe.media.image import exr, opening
from omnipipe.media.probes import Source
from omnipipe.media.refusals import invalid
from omnipipe.media.sources import open_source, size_of
from omnipipe.media.time_range import Link

# Formats that hold their own data. Playlists, scripts and manifests name other files.
FORMATS = (
    "mov,matroska,avi,asf,flv,live_flv,mpeg,mpegts,ogg,mxf,nut,dv,rm,wtv,ivf,yuv4mpegpipe,dhav,"
    "h264,hevc,vvc,m4v,mpegvideo,h263,obu,av1,vc1,mjpeg,mpjpeg,gif,apng,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,loas,ac3,eac3,dts,dtshd,truehd,amr,amrnb,amrwb,"
    "ape,wv,tta,tak,mpc,mpc8,dsf,iff,voc,nistsphere,ircam,sox,shn,qcp,oma,xwma,dss,ilbc"
)
STILLS = ("exr_pipe", "dpx_pipe", "tiff_pipe", "jpeg_pipe")
"""Pictures that Pillow does not read, or not in every layout."""
HEADERLESS = (
    *("mjpeg", "jpeg_pipe", "mpjpeg", "mpeg", "mpegts", "h264", "hevc", "m4v", "mpegvideo", "h263"),
    *("mp3", "aac", "loas", "ac3", "eac3", "dts"),
)
"""Formats that FFmpeg recognises by frames anywhere near the start of a file."""
INDEXED = ("mov", "matroska")
"""Formats with an index of their keyframes, and one clock from start to end."""
READ_WHOLE = (exr.SIGNATURE, b"SDPX", b"XPDS", b"II*\0", b"MM\0*")
"""How the stills begin that FFmpeg reads as one packet, as soon as it opens them."""
LONG_TAG = 2**18
"""FFmpeg looks only so far for a format, and takes all that has a longer ID3 tag for MP3."""

if TYPE_CHECKING:
    Packet = av.Packet[Any]
else:
    Packet = av.Packet


class _Input:
    """A file whose bad seeks fail as FFmpeg expects; PyAV would keep an exception for later."""

    def __init__(self, file: BinaryIO, link: Link | None) -> None:
        self._file = file
        self._end = link[1] if link else file.seek(0, os.SEEK_END)
        self._start = file.seek(link[0] if link else _long_tag_bytes(file))

    def read(self, count: int) -> bytes:
        return self._file.read(max(0, min(count, self._end - self._file.tell())))

    def tell(self) -> int:
        return self._file.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            base = (self._start, self._file.tell(), self._end)[whence]
            return self._file.seek(base + offset) - self._start
        except (OSError, ValueError, OverflowError, IndexError):
            return -1


def _long_tag_bytes(file: BinaryIO) -> int:
    """The length of an ID3 tag with large cover art at the start of the file, or 0."""
    file.seek(0)
    head = file.read(10)
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(head[6:])))
    footer = 10 if head[5] & 0x10 else 0
    return len(head) + length + footer if length > LONG_TAG else 0


def _refuse_reference(url: str, flags: int, options: dict[str, str]) -> NoReturn:
    raise invalid("the file refers to another file or address; send the media itself")


@cache
def _audio_decoders() -> str:
    names = []
    for name in av.codecs_available:
        with suppress(av.codec.codec.UnknownCodecError):  # only an encoder has this name
            if av.Codec(name, "r").type == "audio":
                names.append(name)
    return ",".join(names)


@cache
def _extensions() -> frozenset[str]:
    """Of the formats that FFmpeg or Pillow reads for us."""
    formats = (name for name in FORMATS.split(",") if name in av.formats_available)
    names = {each for name in formats for each in av.ContainerFormat(name).extensions}
    pictures = (
        end for end, name in Image.registered_extensions().items() if name in opening.FORMATS
    )
    return frozenset((*pictures, *(f".{name}" for name in (*names, "exr", "dpx"))))


@contextmanager
def open_container(
    source: Source, link: Link | None = None, as_sound: bool = False
) -> Iterator[InputContainer]:
    """`link` limits it to those bytes. `as_sound` only chooses the advice in a refusal."""
    options = {
        "format_whitelist": ",".join((FORMATS, *STILLS)),
        "protocol_whitelist": "none",
        # Opening would otherwise decode pictures, before their size has been checked.
        "codec_whitelist": _audio_decoders(),
    }
    with open_source(source) as file:
        if exr.is_cut_short(file):
            raise invalid("the picture is damaged or cut short")
        if signatures.is_pdf(file):
            raise signatures.misplaced_pdf()
        try:
            container = av.open(
                _Input(file, link),
                "r",
                container_options=options,
                metadata_errors="ignore",
                io_open=_refuse_reference,
            )
        except av.FFmpegError as error:
            raise signatures.unreadable(file, _extensions(), as_sound) from error
        with container:
            if container.format.name in HEADERLESS:
                with open_source(source) as again:
                    signatures.check_not_a_wrapper(again, _extensions())
            yield container


def packet_bytes(source: Source) -> int:
    """The memory that `open_container` takes, in the formats where it reads all of a file."""
    with open_source(source) as file:
        return 3 * size_of(source) if file.read(16).startswith(READ_WHOLE) else 0


def is_still(container: InputContainer) -> bool:
    return container.format.name in STILLS


def is_indexed(container: InputContainer) -> bool:
    return container.format.name.startswith(INDEXED)


def seek(track: Stream, time: float) -> None:
    """To a keyframe at or before this time on the container's clock."""
    assert isinstance(track.container, InputContainer) and track.time_base
    track.container.seek(round(time / track.time_base), stream=track)


def video_track(container: InputContainer) -> VideoStream | None:
    """The track that a player shows. Cover art and thumbnails are not video."""

    def merit(track: VideoStream) -> tuple[bool, bool, bool, int]:
        decoder = track.codec_context
        pixels = decoder.width * decoder.height if decoder else 0
        return bool(decoder), track.frames != 1, Disposition.default in track.disposition, pixels

    tracks = container.streams.video
    shown = (track for track in tracks if Disposition.attached_pic not in track.disposition)
    return max(shown, key=merit, default=None)


def audio_track(container: InputContainer) -> AudioStream | None:
    def merit(track: AudioStream) -> tuple[bool, bool]:
        return bool(track.codec_context), Disposition.default in track.disposition

    return max(container.streams.audio, key=merit, default=None)


def packets(container: InputContainer, *tracks: Stream) -> Iterator[Packet]:
    """The packets of `tracks` from the current position on. A torn end counts as the end."""
    wanted = {track.index for track in tracks}
    for track in container.streams:
        track.discard = Discard.default if track.index in wanted else Discard.all
    last = None
    try:
        for packet in container.demux(*tracks):
            if packet.size:
                yield (last := packet)
            elif packet.pts is None and packet.dts is None:
                return
    except av.FFmpegError:
        if last is None or (last.pos or 0) < 0.9 * (container.size or 0):
            raise
