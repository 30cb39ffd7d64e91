"""Photos and videos that no server has seen, and conversations about them."""

import base64
import io
import random
from collections.abc import Iterator
from functools import cache

import av
import numpy as np
from PIL import Image

from benchmarks.harness.client import Json
from testbed import samples

PHOTO_SIZE = (1350, 900)
VIDEO_SIZE = (1280, 720)
VIDEO_SECONDS = 6
_FPS = 30
_SCENES = 12

# Unseeded, so that a second run against the same server finds nothing cached.
_chance = random.Random()


def photo(**settings: str) -> Json:
    width, height = PHOTO_SIZE
    left, top = _chance.randrange(width), _chance.randrange(height)
    view = _backdrop(width, height).crop((left, top, left + width, top + height))
    return part("image", "image/jpeg", samples.encoded(view, "JPEG", quality=90), **settings)


def video(seconds: int = VIDEO_SECONDS) -> Json:
    """One-second scenes of H.264 in a new order, which saves encoding each video."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as output:
        for second in range(seconds):
            with av.open(io.BytesIO(_scene(_chance.randrange(_SCENES))), "r") as scene:
                track = scene.streams.video[0]
                assert track.time_base
                if not second:
                    copy = output.add_stream_from_template(track)
                for packet in scene.demux(track):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts += int(second / track.time_base)
                        packet.dts += int(second / track.time_base)
                        packet.stream = copy
                        output.mux(packet)
    return part("video", "video/mp4", file.getvalue())


def part(kind: str, media_type: str, content: bytes, **settings: str) -> Json:
    url = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url, **settings}}


def turns(count: int, *media: Json) -> Iterator[list[Json]]:
    """The messages of each request of a conversation."""
    question = {"type": "text", "text": f"Describe scene {_chance.randrange(10**6):06}."}
    messages: list[Json] = [{"role": "user", "content": [*media, question]}]
    for turn in range(count):
        yield messages
        messages = [
            *messages,
            {"role": "assistant", "content": [{"type": "text", "text": "Several pictures."}]},
            {"role": "user", "content": [{"type": "text", "text": f"What is in number {turn}?"}]},
        ]


@cache
def _backdrop(width: int, height: int) -> Image.Image:
    backdrop: Image.Image = samples.collage(2 * width, 2 * height)
    return backdrop


@cache
def _scene(number: int) -> bytes:
    """A pan by fractions of a pixel, with sensor noise."""
    width, height = VIDEO_SIZE
    backdrop = _backdrop(width, height)
    grain = np.random.default_rng(number).integers(0, 5, (height + _FPS, width, 3), np.uint8)

    def view(frame: int) -> object:
        left, top = 90 * number + 3.3 * frame, 50 * number + 1.7 * frame
        box = (left, top, left + width, top + height)
        pixels = np.asarray(backdrop.resize(VIDEO_SIZE, Image.Resampling.BILINEAR, box))
        return np.minimum(pixels, 251) + grain[frame * 7 % _FPS :][:height]

    scene: bytes = samples.video(map(view, range(_FPS)), fps=_FPS)
    return scene
