"""The files that the media benchmark reads. They are generated once, into .cache/benchmarks."""

import io
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from testbed import samples

FOLDER = Path(__file__).resolve().parents[2] / ".cache/benchmarks/media"


def photo(width: int, height: int) -> bytes:
    return bytes(samples.encoded(samples.collage(width, height), "JPEG", quality=90))


def panning(seconds: int, fps: int = 30, size: tuple[int, int] = (1280, 720), **x264: str) -> bytes:
    """H.264 with x264's default preset, of a pan by fractions of a pixel, with sensor noise."""
    width, height = size
    scene = samples.collage(width * 3 // 2, height * 3 // 2)
    noise = np.random.default_rng(0).integers(0, 5, (2 * height, width, 3), np.uint8)

    def view(number: int) -> NDArray[np.uint8]:
        left = width / 5 * (1 + np.sin(number / fps / 2))
        top = height / 5 * (1 + np.cos(number / fps / 3))
        box = (left, top, left + width, top + height)
        pixels = np.asarray(scene.resize(size, Image.Resampling.BILINEAR, box))
        return np.asarray(np.minimum(pixels, 251) + noise[number * 37 % height :][:height])

    frames = map(view, range(seconds * fps))
    return bytes(samples.video(frames, fps=fps, options={"preset": "medium"} | x264))


def looped(paths: list[Path], times: int, muxer: str = "mp4") -> bytes:
    """The packets of each file's first track over and over, so that only the duration differs."""
    file = io.BytesIO()
    with ExitStack() as stack:
        clips = [stack.enter_context(av.open(path)) for path in paths]
        output = stack.enter_context(av.open(file, "w", muxer))
        copies = [output.add_stream_from_template(clip.streams[0]) for clip in clips]
        packets = [
            (packet, copy)
            for clip, copy in zip(clips, copies, strict=True)
            for packet in clip.demux(clip.streams[0])
            if packet.size and (packet.pts or 0) >= 0
        ]
        packets.sort(key=lambda pair: (pair[0].dts or 0) * pair[0].time_base)
        for turn, (packet, copy) in itertools.product(range(times), packets):
            assert packet.pts is not None and packet.dts is not None and packet.stream.duration
            moved = av.Packet(bytes(packet))
            moved.pts = packet.pts + turn * packet.stream.duration
            moved.dts = packet.dts + turn * packet.stream.duration
            moved.duration, moved.is_keyframe = packet.duration, packet.is_keyframe
            moved.time_base, moved.stream = packet.time_base, copy
            output.mux(moved)
    return file.getvalue()


def with_sound(times: int, muxer: str, clip: str = "20s") -> bytes:
    return looped([path_of(f"{clip}-pictures.mp4"), path_of(f"{clip}-sound.m4a")], times, muxer)


def stereo_mp3(seconds: int) -> bytes:
    channels = [samples.noise_samples(seconds, seed, 44100) for seed in (0, 1)]
    return bytes(samples.sound(np.stack(channels), 44100, "mp3"))


RECIPES: dict[str, Callable[[], bytes]] = {
    "1.2mp.jpg": lambda: photo(1350, 900),
    "12mp.jpg": lambda: photo(4032, 3024),
    "30s.mp4": lambda: panning(30),
    "2min.mp4": lambda: looped([path_of("30s.mp4")], 4),
    "20min.mp4": lambda: looped([path_of("30s.mp4")], 40),
    # At this rate two hours come to 0.8 GB, which is within the default limit on a request's media.
    "20s-pictures.mp4": lambda: panning(20, b="800k", g="60"),
    "20s-sound.m4a": lambda: samples.sound(
        samples.noise_samples(20, 0, 48000)[: 937 * 1024], 48000, "ipod"
    ),
    "20s.mp4": lambda: with_sound(1, "mp4"),
    "2h.mp4": lambda: with_sound(360, "mp4"),
    "20s.mkv": lambda: with_sound(1, "matroska"),
    "2h.mkv": lambda: with_sound(360, "matroska"),
    # A gigabyte is 29 minutes of these.
    "4s-pictures.mp4": lambda: panning(4, b="5M", minrate="5M", maxrate="5M", bufsize="2M", g="60"),
    "4s-sound.m4a": lambda: samples.sound(
        samples.noise_samples(4, 0, 48000)[: 187 * 1024], 48000, "ipod"
    ),
    "1gb.mp4": lambda: with_sound(440, "mp4", "4s"),
    "1gb.mkv": lambda: with_sound(440, "matroska", "4s"),
    "60s.mp3": lambda: stereo_mp3(60),
}


def path_of(name: str) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(RECIPES[name]())
        partial.rename(path)
    return path
