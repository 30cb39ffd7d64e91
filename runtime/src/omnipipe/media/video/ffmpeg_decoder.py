"""Video: what a file shows, and its frames at planned times."""

from collections.abc import Iterator
from itertools import groupby, repeat

import av

from omnipipe.media.audio.decoder import AudioScan
from omnipipe.media.ffmpeg.containers import audio_track, is_still, packet_bytes, packets
from omnipipe.media.ffmpeg.scaling import PartScaler
from omnipipe.media.fitting import padded
from omnipipe.media.orientation import Pixels, orientation_of
from omnipipe.media.probes import Source, VideoProbe
from omnipipe.media.refusals import allowed_shortfall, check_duration, invalid
from omnipipe.media.targets import VideoTarget
from omnipipe.media.video.seeking import Player, find_frames, open_player
from omnipipe.media.video.timeline import Timeline, VideoScan
from omnipipe.protocol.settings import MediaLimits

# References, frames waiting for their turn, and the decoder's tables for each.
FRAMES_HELD = {"h264": 24, "hevc": 24, "vvc": 24}
FRAMES_HELD_BY_OTHERS = 14
USUAL_BITS = 12
BYTES_PER_PACKET = 200
"""In the timeline and in the container's index."""


def probe(source: Source, limits: MediaLimits) -> VideoProbe:
    with open_player(source, limits) as player:
        pictures = VideoScan(player.track, limits)
        if (sound_track := audio_track(player.container)) is None:
            timeline, span = _scan(player, pictures), None
        else:
            sound = AudioScan(sound_track, limits)
            for packet in packets(player.container, player.track, sound_track):
                (sound if packet.stream_index == sound_track.index else pictures).add(packet)
            timeline, span = pictures.finish(), sound.span()
    audio_seconds = max(0.0, span[1] - timeline.origin) if span else 0.0
    # Encoders round a sound up to whole packets, which must not push a video over the limit.
    check_duration(audio_seconds - 0.1, limits)

    # Rotation and the shape of the pixels may be known to the decoder alone.
    with open_player(source, limits) as player:
        if (first := next(player.play(), None)) is None:
            if is_still(player.container):
                raise invalid("the picture is damaged or cut short")
            raise invalid("the video is damaged: none of its frames can be decoded")
        width, height = _display_size(player, first)
        held = _held_bytes(player, max(first.format.padded_bits_per_pixel, USUAL_BITS))
    return VideoProbe(
        width,
        height,
        timeline.seconds,
        len(timeline.shown),
        has_audio=audio_seconds > 0,
        audio_seconds=audio_seconds,
        decoder_bytes=held + packet_bytes(source) + BYTES_PER_PACKET * len(timeline.times),
    )


def probing_bytes(source: Source, limits: MediaLimits) -> int:
    """The depth is not known yet, but a probe's few frames leave room for deep ones."""
    with open_player(source, limits) as player:
        return _held_bytes(player, USUAL_BITS)


def timeline_of(source: Source, limits: MediaLimits) -> Timeline:
    with open_player(source, limits) as player:
        return _scan(player, VideoScan(player.track, limits))


def decode(source: Source, target: VideoTarget, limits: MediaLimits) -> Iterator[Pixels]:
    timeline = timeline_of(source, limits)
    check_reach(target, timeline.seconds)
    runs = [(number, len(list(run))) for number, run in groupby(timeline.on_show(target.times))]
    frames = find_frames(source, timeline, [number for number, _ in runs], limits)
    fit, scale = target.fit, None
    for frame, (_, repeats) in zip(frames, runs, strict=True):
        if scale is None:
            orientation = orientation_of(frame)
            size = orientation.size(*fit.inner(target.width, target.height))
            scale = PartScaler(*size, target.filter, orientation.stored(fit.crop))
        yield from repeat(padded(orientation.upright(scale(frame)), fit), repeats)


def check_reach(target: VideoTarget, seconds: float) -> None:
    if target.times[-1] > seconds + allowed_shortfall(seconds):
        raise invalid(
            f"the video ends at {seconds:.1f} s, but a frame at {target.times[-1]:.1f} s is planned"
        )


def _scan(player: Player, scan: VideoScan) -> Timeline:
    for packet in packets(player.container, player.track):
        scan.add(packet)
    return scan.finish()


def _held_bytes(player: Player, bits: int) -> int:
    frames = FRAMES_HELD.get(player.decoder.name, FRAMES_HELD_BY_OTHERS)
    return frames * player.most_pixels * bits // 8


def _display_size(player: Player, frame: av.VideoFrame) -> tuple[int, int]:
    aspect = player.track.sample_aspect_ratio or player.decoder.sample_aspect_ratio or 1
    if not 1 / 10 <= aspect <= 10:
        aspect = 1
    return orientation_of(frame).size(max(1, round(frame.width * aspect)), frame.height)
