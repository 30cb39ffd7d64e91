"""A sound's packets with their true times: from any landmark, and through every link of a chain."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from omnipipe.media.ffmpeg.containers import (
    HEADERLESS,
    Packet,
    audio_track,
    open_container,
    packets,
    seek,
    video_track,
)
from omnipipe.media.probes import Source
from omnipipe.media.refusals import invalid
from omnipipe.media.sources import open_source, size_of
from omnipipe.media.time_range import LEAD_IN, Landmark, Link

MOST_LINKS = 4096
_OGG = re.compile(rb"OggS\0\x02\0{8}")
_MARKS = (_OGG, re.compile(rb"fLaC[\0\x80]\0\0\x22"))
"""How a whole stream begins."""
_LONGEST_MARK = 14
_PAGE_HEADER_BYTES = 27
_CHUNK_BYTES = 2**20
_UNSTAMPED = ("mp3", "aac", "loas", "ac3", "eac3")
"""Bare streams of frames. FFmpeg counts their times from the start, so we seek in them by bytes."""
_FORMS: dict[str, Callable[[memoryview], object]] = {
    "aac": lambda packet: (packet[2], packet[6] & 3) if len(packet) > 6 else None,
    "loas": lambda _: object(),
}
"""FFmpeg times these formats' packets by the first. Those of one form last equally long."""


def links(source: Source, start: int = 0) -> Iterator[Link | None]:
    """The whole streams that an Ogg or FLAC file joins, from `start`. Another file gives None."""
    with open_source(source) as file:
        head, size = file.read(_LONGEST_MARK), size_of(source)
        if not (mark := next((each for each in _MARKS if each.match(head)), None)):
            yield None
            return
        for _ in range(MOST_LINKS):
            if start >= size:
                return
            end = _find(file, mark, _past_marks(file, start)) or size
            yield start, end
            start = end
    raise invalid(f"the file joins {MOST_LINKS} streams or more; encode it again as one")


def _past_marks(file: BinaryIO, start: int) -> int:
    """An Ogg stream has a first page for each of its tracks, and they come together."""
    file.seek(at := start)
    while _OGG.match(header := file.read(_PAGE_HEADER_BYTES)):
        lengths = file.read(header[-1])
        at = file.seek(file.tell() + sum(lengths))
    return max(at, start + 1)


def _find(file: BinaryIO, mark: re.Pattern[bytes], at: int) -> int | None:
    while file.seek(at) and (chunk := file.read(_CHUNK_BYTES + _LONGEST_MARK)):
        if found := mark.search(chunk):
            return at + found.start()
        at += _CHUNK_BYTES
    return None


@contextmanager
def open_track(
    source: Source, link: Link | None, landmark: Landmark | None = None
) -> Iterator[tuple[AudioStream, Iterator[Packet]]]:
    """The track that a player plays, and its packets from the landmark or from before it."""
    if landmark:
        with open_container(source, link, as_sound=True) as container:
            track = _playable_track(container)
            if rest := _packets_from(container, track, landmark):
                yield track, rest
                return
    with open_container(source, link, as_sound=True) as container:
        track = _playable_track(container)
        every = packets(container, track)
        yield track, _retimed(track, every, 0) if container.format.name in _FORMS else every


def decoded(decoder: av.AudioCodecContext, packet: Packet | None) -> list[av.AudioFrame] | None:
    """None for a damaged packet."""
    if not decoder.is_open:
        decoder.thread_count = 1
    try:
        return decoder.decode(packet)
    except av.FFmpegError:
        return None


def _playable_track(container: InputContainer) -> AudioStream:
    track = audio_track(container)
    if track is None:
        # FFmpeg now and then takes bare samples for a stream of video frames.
        hint = "; raw PCM needs a WAV header" if container.format.name in HEADERLESS else ""
        raise invalid(f"the file has no audio track{hint}")
    if track.codec_context is None:
        raise invalid("the audio's codec is not supported; AAC, MP3, Opus, FLAC and PCM are")
    return track


def _packets_from(
    container: InputContainer, track: AudioStream, landmark: Landmark
) -> Iterator[Packet] | None:
    """None if the seek fails or lands too late."""
    tick, position = float(track.time_base or 0), landmark.position
    by_bytes = container.format.name in _UNSTAMPED
    try:
        if by_bytes and position is not None:
            container.seek(position, unsupported_byte_offset=True)
        else:  # Matroska's index has only the video's keyframes
            seek(video_track(container) or track, landmark.time)
        first = next(rest := packets(container, track), None)
    except av.FFmpegError:
        return None
    if first is None or (position is not None and (first.pos or 0) > position):
        return None
    every = chain([first], rest)
    if by_bytes:
        return (
            _retimed(track, every, round(landmark.time / tick)) if first.pos == position else None
        )
    # Matroska drops the sound that comes before the keyframe, which the lead-in has room for.
    in_time = first.pts is not None and first.pts * tick <= landmark.time + LEAD_IN / 4
    return every if in_time else None


def _retimed(track: AudioStream, stream: Iterable[Packet], stamp: int) -> Iterator[Packet]:
    """Packets one after another from `stamp`, each as long as it really plays."""
    form_of, tick = _FORMS.get(track.container.format.name), float(track.time_base or 0)
    trial = av.CodecContext.create(track.codec_context.name, "r")
    assert isinstance(trial, av.AudioCodecContext)
    form, duration = None, 0
    for packet in stream:
        changed = form_of and (new := form_of(memoryview(packet))) != form
        if changed and (frames := decoded(trial, packet)):
            form, duration = new, round(sum(f.samples / f.sample_rate for f in frames) / tick)
        packet.pts = packet.dts = stamp
        packet.duration = duration or packet.duration or 0
        stamp += packet.duration
        yield packet
