"""The files that the media benchmark reads. They are generated once, into .cache/benchmarks."""

import io
import itertools
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tests import samples

FOLDER = Path(__file__).resolve().parent.parent / ".cache/benchmarks/media"


def photo(width, height):
    return samples.encoded(samples.collage(width, height), "JPEG", quality=90)


def panning(seconds, fps=30, size=(1280, 720)):
    """H.264 with x264's default preset, of a pan by fractions of a pixel, with sensor noise."""
    width, height = size
    scene = samples.collage(width * 3 // 2, height * 3 // 2)
    grain = np.random.default_rng(0).integers(0, 5, (2 * height, width, 3), np.uint8)

    def view(number):
        left = width / 5 * (1 + np.sin(number / fps / 2))
        top = height / 5 * (1 + np.cos(number / fps / 3))
        box = (left, top, left + width, top + height)
        pixels = np.asarray(scene.resize(size, Image.Resampling.BILINEAR, box))
        return np.minimum(pixels, 251) + grain[number * 37 % height :][:height]

    frames = map(view, range(seconds * fps))
    return samples.video(frames, fps=fps, options={"preset": "medium"})


def looped(path, times):
    """The same packets over and over, so that only the duration differs."""
    file = io.BytesIO()
    with av.open(path) as clip, av.open(file, "w", "mp4") as output:
        track = clip.streams.video[0]
        copy = output.add_stream_from_template(track)
        packets = [packet for packet in clip.demux(track) if packet.size]
        for turn, packet in itertools.product(range(times), packets):
            moved = av.Packet(bytes(packet))
            moved.pts = packet.pts + turn * track.duration
            moved.dts = packet.dts + turn * track.duration
            moved.duration, moved.is_keyframe = packet.duration, packet.is_keyframe
            moved.time_base, moved.stream = track.time_base, copy
            output.mux(moved)
    return file.getvalue()


def stereo_mp3(seconds):
    channels = [samples.noise_samples(seconds, seed, 44100) for seed in (0, 1)]
    return samples.sound(np.stack(channels), 44100, "mp3")


RECIPES = {
    "1.2mp.jpg": lambda: photo(1350, 900),
    "12mp.jpg": lambda: photo(4032, 3024),
    "30s.mp4": lambda: panning(30),
    "2min.mp4": lambda: looped(path_of("30s.mp4"), 4),
    "20min.mp4": lambda: looped(path_of("30s.mp4"), 40),
    "60s.mp3": lambda: stereo_mp3(60),
}


def path_of(name):
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(RECIPES[name]())
        partial.rename(path)
    return path
