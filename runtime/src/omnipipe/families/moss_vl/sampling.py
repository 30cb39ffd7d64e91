"""How many of a video's frames MOSS-VL sees, and how large."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omnipipe.families.budget import halvings
from omnipipe.families.cells import Grid, Picture
from omnipipe.families.clip import SLACK, Clip
from omnipipe.families.moss_vl.config import Frames
from omnipipe.families.passage import unsupported_option
from omnipipe.protocol.settings import MediaOptions

_LEGIBLE_CELLS = 128
"""Rather than make frames smaller than this, a budget takes fewer of them."""


@dataclass(frozen=True)
class Sampling:
    """`frames` spread evenly over a clip, from its first to its last."""

    clip: Clip
    frames: int
    grid: Grid

    def indices(self) -> list[int]:
        spread: list[int] = np.linspace(0, self.clip.frames - 1, self.frames).astype(int).tolist()
        return spread


def samplings(
    clip: Clip, frame: Picture, own: Frames, options: MediaOptions, default_cells: int, low: bool
) -> Iterator[Sampling]:
    """Within a budget of cells, frames get smaller, and then fewer.

    A given rate or count fixes the frames, and a given maximum their size, so the other gives way.
    """
    area = frame.cell**2
    wanted = _frames(clip, own, options)
    count_is_given = options.video_max_frames or (options.video_fps and not clip.listed)
    fewest = wanted if count_is_given else min(wanted, own.min_frames)
    largest = frame.given_most or own.most
    if low:
        largest = min(largest, _LEGIBLE_CELLS * area)

    def within(cells: int) -> Sampling:
        most: float = largest
        if options.video_total_pixels or not frame.given_most:
            share = max(cells / wanted, min(_LEGIBLE_CELLS, cells / fewest)) * area
            most = min(most, share if options.video_total_pixels else max(share, own.least))
        grid = frame.grid(own.least, most)
        return Sampling(clip, min(wanted, max(fewest, cells // grid.cells)), grid)

    if not (total := options.video_total_pixels):
        if own.video_max_pixels:
            default_cells = min(default_cells, own.video_max_pixels // area)
        yield from map(within, halvings(default_cells, 1))
        return
    sampling = within(total // area)
    if (needed := sampling.frames * sampling.grid.cells * area) > total:
        why = f"with the other options, this video needs {needed} pixels"
        raise unsupported_option("video_total_pixels", why)
    yield sampling


def _frames(clip: Clip, own: Frames, options: MediaOptions) -> int:
    at_rate = math.ceil(clip.seconds * (options.video_fps or own.video_fps) - SLACK)
    return min(
        max(at_rate, own.min_frames), options.video_max_frames or own.max_frames, clip.frames
    )
