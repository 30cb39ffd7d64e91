"""How many of a video's frames Qwen3-Omni sees, and how large."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omnipipe.families.budget import halvings
from omnipipe.families.cells import Grid, Picture
from omnipipe.families.clip import SLACK, Clip
from omnipipe.families.passage import unsupported_option
from omnipipe.protocol.settings import MediaOptions

# What the model was trained on. Its checkpoints do not record these.
FPS = 2.0
FEWEST_FRAMES, MOST_FRAMES = 4, 768
FEWEST_CELLS, MOST_CELLS = 128, 768

_LAST_RESORT_CELLS = 4


@dataclass(frozen=True)
class Sampling:
    """`frames` spread evenly over a clip, in groups of `group` that each become one picture."""

    clip: Clip
    frames: int
    group: int
    grid: Grid

    @property
    def pictures(self) -> int:
        return -(-self.frames // self.group)

    @property
    def rows(self) -> int:
        return self.pictures * self.grid.cells

    @property
    def seconds_a_picture(self) -> float:
        return self.group / (self.frames / self.clip.seconds)

    def indices(self) -> list[int]:
        """The last frame is repeated to fill its group."""
        spread: list[int] = (
            np.linspace(0, self.clip.frames - 1, self.frames).round().astype(int).tolist()
        )
        return spread + spread[-1:] * (-self.frames % self.group)


def samplings(
    clip: Clip, frame: Picture, group: int, options: MediaOptions, default_rows: int, low: bool
) -> Iterator[Sampling]:
    """Within a budget of rows, frames get smaller down to the size trained on, and then fewer.

    A given rate or count fixes the frames, and a given maximum their size, so the other gives way.
    """
    area = frame.cell**2
    wanted = _frames(clip, group, options)
    count_is_given = options.video_max_frames or (options.video_fps and not clip.listed)
    fewest = wanted if count_is_given else min(wanted, FEWEST_FRAMES)

    def within(rows: int) -> Sampling:
        def share(frames: int) -> float:
            return rows * area / -(-frames // group)

        most: float = frame.given_most or (FEWEST_CELLS if low else MOST_CELLS) * area
        if options.video_total_pixels or not frame.given_most:
            trained = min(FEWEST_CELLS * area, share(fewest))
            most = min(most, max(share(wanted), trained, _LAST_RESORT_CELLS * area))
        grid = frame.grid(FEWEST_CELLS * area, most)
        return Sampling(clip, min(wanted, max(fewest, rows // grid.cells * group)), group, grid)

    if not (total := options.video_total_pixels):
        yield from map(within, halvings(default_rows, 1))
    elif (sampling := within(total // area)).rows * area <= total:
        yield sampling
    else:
        why = f"with the other options, this video needs {sampling.rows * area} pixels"
        raise unsupported_option("video_total_pixels", why)


def _frames(clip: Clip, group: int, options: MediaOptions) -> int:
    most = options.video_max_frames or MOST_FRAMES
    if clip.listed and clip.frames <= most:
        return clip.frames
    at_rate = int(clip.seconds * (options.video_fps or FPS) + SLACK)
    frames = min(max(at_rate, FEWEST_FRAMES), most, clip.frames)
    return frames - frames % group or frames
