"""How images and video read in a MOSS-VL prompt: one placeholder a frame, and rows beside it."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.budget import VIDEO_SHARE
from omnipipe.families.conversation import Attachment
from omnipipe.families.geometry import mrope
from omnipipe.families.geometry.cell_config import image_processor
from omnipipe.families.geometry.cell_images import CellImages
from omnipipe.families.geometry.cell_videos import CellVideos, Sampling
from omnipipe.families.geometry.clip import SLACK, Clip
from omnipipe.families.habits import Habits
from omnipipe.families.moss_vl import config
from omnipipe.families.passage import Feed, Passage, Positions, Run, Size
from omnipipe.families.text import chatml
from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.protocol.prompt import Kind
from omnipipe.protocol.settings import MediaOptions

_CHATML = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{% for part in message.content %}
{% if part.type == 'text' %}{{ part.text }}{% else %}<|{{ part.type }}|>{% endif %}
{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant{{ '\\n' }}"""


class Layout:
    placeholders: Mapping[Kind, str] = {"image": "<|image|>", "video": "<|video|>"}
    untemplated: frozenset[Kind] = frozenset()
    template = _CHATML
    end_of_turn = chatml.END_OF_TURN
    habits = Habits()

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, frames = config.model(checkpoint), config.frames(checkpoint)
        cell = model.vision_config.cell
        self._token_id = model.image_token_id
        self._images = CellImages(image_processor(checkpoint), cell, self._token_id)
        share = context_length // VIDEO_SHARE
        self._videos = _Videos(
            cell=cell,
            group=1,
            rows=min(share, (frames.video_max_pixels or 0) // cell**2 or share),
            fps=frames.video_fps,
            fewest_frames=frames.min_frames,
            most_frames=frames.max_frames,
            fewest_cells=math.ceil(frames.least_pixels / cell**2),
            most_cells=frames.most_pixels // cell**2,
        )

    def sizes(self, attachment: Attachment) -> Iterator[Size]:
        """Each frame has one row more than it has cells, for its separator."""
        probe, options = attachment.probe, attachment.options
        assert not isinstance(probe, AudioProbe)
        if isinstance(probe, ImageProbe):
            for size in self._images.sizes(probe, attachment):
                yield Size(size.rows + 1, partial(_image, size.write))
            return
        self._videos.clip(probe, options).check_seen_only(options)
        for sampling in self._videos.samplings(probe, attachment):
            yield Size(sampling.rows + sampling.frames, partial(self._video, sampling))

    def _video(self, sampling: Sampling) -> Passage:
        clip, grid, cell = sampling.clip, sampling.grid, sampling.cell
        indices = np.linspace(0, clip.frames - 1, sampling.frames, dtype=int).tolist()
        target = clip.target(indices, grid.across * cell, grid.down * cell, "bicubic")
        pieces: list[str | Run] = []
        for index in indices:
            time = f"<|time_start|>{index / clip.fps:.1f} seconds<|time_end|>"
            pieces += time, Run(0, grid.cells + 1)
        return Passage(
            ("<|vision_start|>", *pieces, "<|vision_end|>"),
            (Feed("video", target, self._token_id),),
            (_separated(mrope.of_pictures(np.zeros(1), grid)),) * len(indices),
            beside=True,
        )


class _Videos(CellVideos):
    def _frames(self, clip: Clip, options: MediaOptions) -> int:
        """Unlike Qwen, the makers round the count up."""
        at_rate = math.ceil(clip.seconds * (options.video_fps or self.fps) - SLACK)
        most = options.video_max_frames or self.most_frames
        return min(max(at_rate, self.fewest_frames), most, clip.frames)


def _image(write_cells: Callable[[], Passage]) -> Passage:
    cells = write_cells()
    assert isinstance(cells.positions, Positions)
    positions = _separated(cells.positions)
    return Passage((Run(0, positions.offsets.shape[1]),), cells.feeds, positions, beside=True)


def _separated(cells: Positions) -> Positions:
    """The separator stands where text would go on after the cells."""
    return Positions(np.hstack([cells.offsets, np.full((3, 1), cells.after)]), cells.after + 1)
