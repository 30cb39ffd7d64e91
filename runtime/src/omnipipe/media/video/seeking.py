"""Finding the frames that a plan asks for, with as little decoding as is safe."""

import errno
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final, cast

import av
from av.container import InputContainer
from av.packet import PacketSideData
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from omnipipe.media.ffmpeg.containers import (
    Packet,
    is_indexed,
    is_still,
    open_container,
    packets,
    seek,
    video_track,
)
from omnipipe.media.probes import Source
from omnipipe.media.refusals import allowed_shortfall, check_pixels, invalid, too_many_pixels
from omnipipe.media.video.timeline import Timeline
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.settings import MediaLimits

GROWTH_PIXELS = 4096 * 2304
"""Frames may grow to this size in mid-stream, since the memory estimate allows for no more."""
MP4_GROWTH_PIXELS = 2560 * 1600
"""Less for MP4 and MOV, which seldom change size and would all pay for it in their estimate."""
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders are quicker, but leave out a WebM's transparency."""
SEEK_PACKETS = 300
"""Fewer packets than this are read and dropped rather than sought past."""
SKIPPABLE = ("h264", "hevc", "mpeg2video", "mpeg1video", "mpeg4")
"""Decoders that can leave out a frame that no other refers to, packet by packet."""
SETUP: Final = "new_extradata"
"""Where clips were joined, one packet brings the decoder's settings for all that follow it."""


class Player:
    """The video track of an open container, and its decoder. Frames carry their packet's number."""

    def __init__(self, container: InputContainer, limits: MediaLimits) -> None:
        track = video_track(container)
        if track is None:
            raise invalid("the file has no video track; if it is a sound, send it as audio")
        if track.codec_context is None:
            raise invalid("the video's codec is not supported; H.264, HEVC, VP9 and AV1 are")
        self.container = container
        self.track = track
        self._limits = limits
        check_pixels(track.width, track.height, limits)
        growth = MP4_GROWTH_PIXELS if container.format.name.startswith("mov") else GROWTH_PIXELS
        self.most_pixels = min(max(track.width * track.height, growth), limits.max_source_pixels)
        self.decoder = _decoder_for(track, self.most_pixels)
        self._packets = packets(container, track)
        self._passed_setup: PacketSideData | None = None
        self.next = 0

    def read(self) -> Packet | None:
        packet = next(self._packets, None)
        if packet is not None:
            packet.pts = packet.dts = self.next
            self.next += 1
            if self._passed_setup is not None and not packet.has_sidedata(SETUP):
                packet.set_sidedata(self._passed_setup)
            self._passed_setup = None
        return packet

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        """The frames that this packet releases, none if it is damaged. None releases the rest."""
        try:
            frames = self.decoder.decode(packet)
        except av.FFmpegError as error:
            # Some decoders forget the size that they have refused.
            if error.errno == errno.EINVAL and not self.decoder.width:
                raise self._outgrown() from error
            frames = []
            self._check(self.decoder.width, self.decoder.height)
        for frame in frames:
            self._check(frame.width, frame.height)
        return frames

    def play(self) -> Iterator[av.VideoFrame]:
        while (packet := self.read()) is not None:
            yield from self.decode(packet)
        yield from self.decode(None)

    def jump(self, timeline: Timeline, entry: int) -> bool:
        """Moves on to a keyframe without decoding. False if a seek lands elsewhere."""
        number = timeline.keyframes[entry]
        self.decoder.flush_buffers()
        if number - self.next > SEEK_PACKETS and is_indexed(self.container):
            return self._seek(timeline, entry)
        while self.next < number:
            if (packet := next(self._packets, None)) is None:
                return False
            self._pass_over(packet)
            self.next += 1
        return True

    def _pass_over(self, packet: Packet) -> None:
        if packet.is_keyframe and packet.has_sidedata(SETUP):
            self._passed_setup = packet.get_sidedata(SETUP)

    def _seek(self, timeline: Timeline, entry: int) -> bool:
        try:
            self.container.seek(int(timeline.stamps[entry]), stream=self.track)
        except av.FFmpegError:
            return False
        # Seeks tend to land early, so the keyframe is known by its place in the file.
        self._packets = packets(self.container, self.track)
        for packet in self._packets:
            if (packet.pos or 0) >= timeline.positions[entry]:
                self._packets = itertools.chain([packet], self._packets)
                self.next = int(timeline.keyframes[entry])
                return bool(packet.pos == timeline.positions[entry])
            self._pass_over(packet)
        return False

    def _check(self, width: int, height: int) -> None:
        check_pixels(width, height, self._limits)
        if width * height > self.most_pixels:
            raise self._outgrown()

    def _outgrown(self) -> RequestError:
        if is_still(self.container):
            if self.most_pixels == self._limits.max_source_pixels:
                return too_many_pixels("the picture is too large", self._limits)
            return invalid(
                f"the picture is damaged, or has over {self.most_pixels:,} pixels, "
                "which is the most for its format; send it as PNG or JPEG"
            )
        if self.most_pixels == self._limits.max_source_pixels:
            return too_many_pixels("the video's frames grow in mid-stream", self._limits)
        return invalid(
            f"the video's frames grow past {self.most_pixels:,} pixels in mid-stream; "
            "encode it again at one size"
        )


def _decoder_for(track: VideoStream, most_pixels: int) -> VideoCodecContext:
    decoder = track.codec_context
    tags = {name.lower(): value for name, value in track.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ALPHA_DECODERS:
        with_alpha = av.CodecContext.create(ALPHA_DECODERS[decoder.name], "r")
        decoder = cast("VideoCodecContext", with_alpha)
    decoder.thread_count = 1
    # FFmpeg counts the padding around a frame too.
    decoder.options = {"max_pixels": str(min(most_pixels * 9 // 8 + 2**16, 2**31 - 1))}
    return decoder


@contextmanager
def open_player(
    source: Source, limits: MediaLimits, sought: float | None = None
) -> Iterator[Player]:
    """With `sought`, a time on the container's clock, packets count from where that leads."""
    with open_container(source) as container:
        player = Player(container, limits)
        if sought is not None:
            seek(player.track, sought)
        yield player


def find_frames(
    source: Source, timeline: Timeline, numbers: Sequence[int], limits: MediaLimits
) -> Iterator[av.VideoFrame]:
    """The frame of each of these packets, which are distinct and in the order shown."""
    found = 0
    for frame in skim_frames(source, timeline, numbers, limits):
        yield frame
        found += 1
    if found == len(numbers):
        return
    # The file's index or flags have misled us, or a frame is damaged: leave nothing out.
    with open_player(source, limits, timeline.sought) as player:
        yield from _playing(player, timeline, numbers[found:])


def skim_frames(
    source: Source, timeline: Timeline, numbers: Sequence[int], limits: MediaLimits
) -> Iterator[av.VideoFrame]:
    """As `find_frames`, up to the first frame that decoding from its keyframe does not give."""
    if timeline.stamped:
        with open_player(source, limits, timeline.sought) as player:
            for number, frame in zip(numbers, _skimming(player, timeline, numbers), strict=False):
                if frame.pts != number:
                    return
                yield frame


def _skimming(
    player: Player, timeline: Timeline, numbers: Sequence[int]
) -> Iterator[av.VideoFrame]:
    """Decodes each wanted frame from its keyframe, skipping frames that no other refers to."""
    wanted = set(numbers)
    skippable = player.decoder.name in SKIPPABLE
    _expect_reordering(player, timeline)
    if skippable and timeline.keyframes[timeline.entry(min(wanted))] > 1:
        # Only the first packet names the encoder, some of whose faults the decoder must copy.
        player.decoder.skip_frame = "ALL"
        player.decode(player.read())
    for number in sorted(wanted):
        entry = timeline.entry(number)
        if timeline.keyframes[entry] > player.next:
            if player.next:
                yield from (frame for frame in player.decode(None) if frame.pts in wanted)
            if not player.jump(timeline, entry):
                return
        while player.next <= number:
            if (packet := player.read()) is None:
                return
            if skippable:
                player.decoder.skip_frame = "DEFAULT" if packet.pts == number else "NONREF"
            yield from (frame for frame in player.decode(packet) if frame.pts in wanted)
    yield from (frame for frame in player.decode(None) if frame.pts in wanted)


def _playing(player: Player, timeline: Timeline, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    """Decodes every frame. A near neighbour replaces one that is missing."""
    _expect_reordering(player, timeline)
    frames = _timed(player, timeline)
    showing = upcoming = next(frames, None)
    for moment in timeline.times[list(numbers)]:
        while upcoming is not None and upcoming[0] <= moment:
            showing, upcoming = upcoming, next(frames, None)
        if showing is None or abs(showing[0] - moment) > allowed_shortfall(timeline.seconds):
            raise invalid(
                f"the video is damaged: it has no picture at {moment:.1f} s "
                f"of its {timeline.seconds:.1f} s"
            )
        yield showing[1]


def _timed(player: Player, timeline: Timeline) -> Iterator[tuple[float, av.VideoFrame]]:
    if not timeline.stamped:
        yield from zip(timeline.times[timeline.shown], player.play(), strict=False)
        return
    for frame in player.play():
        if frame.pts is not None and frame.pts >= len(timeline.times):
            return
        if frame.pts is not None and (time := timeline.times[frame.pts]) >= 0:
            yield time, frame


def _expect_reordering(player: Player, timeline: Timeline) -> None:
    """An H.264 stream need not declare this, and its decoder drops frames while it finds out."""
    if player.decoder.name == "h264":
        player.decoder.reorder_depth = min(timeline.reordering, 16)
