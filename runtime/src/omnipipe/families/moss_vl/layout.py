"""How images and video read in a MOSS-VL prompt: one placeholder a frame, and rows beside it."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import mrope
from omnipipe.families.budget import VIDEO_SHARE, halvings
from omnipipe.families.cells import Grid, Picture
from omnipipe.families.clip import Clip
from omnipipe.families.conversation import Attachment
from omnipipe.families.habits import Habits
from omnipipe.families.moss_vl import config
from omnipipe.families.moss_vl.sampling import Sampling, samplings
from omnipipe.families.passage import Feed, Passage, Positions, Run, Size, unsupported_option
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import ImageTarget
from omnipipe.protocol.prompt import Kind

_LOW_DETAIL_PIXELS = 512 * 512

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
    end_of_turn = "<|im_end|>"
    habits = Habits()

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model = config.model(checkpoint)
        self._token_id = model.image_token_id
        self._cell = model.vision_config.cell
        self._pictures = config.pictures(checkpoint)
        self._frames = config.frames(checkpoint)
        self._video_cells = context_length // VIDEO_SHARE

    def sizes(self, attachment: Attachment) -> Iterator[Size]:
        match attachment.probe:
            case ImageProbe() as probe:
                yield from self._image_sizes(probe, attachment)
            case VideoProbe() | FramesProbe() as probe:
                yield from self._video_sizes(probe, attachment)

    def _image_sizes(self, probe: ImageProbe, attachment: Attachment) -> Iterator[Size]:
        least, most = attachment.options.image_min_pixels, attachment.options.image_max_pixels
        picture = Picture("image", probe.width, probe.height, self._cell, least, most)
        budget = most or self._pictures.most
        if attachment.detail == "low":
            budget = min(budget, _LOW_DETAIL_PIXELS)
        given = most or attachment.detail == "high"
        for pixels in [budget] if given else halvings(budget, self._pictures.least):
            grid = picture.grid(self._pictures.least, pixels)
            yield Size(_rows(grid), partial(self._image, grid))

    def _video_sizes(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[Size]:
        options = attachment.options
        clip = Clip.of(probe, options.video_fps or self._frames.video_fps)
        if options.use_audio_in_video and clip.sound_seconds:
            raise unsupported_option("use_audio_in_video", "this model does not hear")
        if options.video_position_id_per_seconds:
            why = "this model reads a frame's time as text"
            raise unsupported_option("video_position_id_per_seconds", why)
        least, most = options.video_min_pixels, options.video_max_pixels
        frame = Picture("video", probe.width, probe.height, self._cell, least, most)
        low = attachment.detail == "low"
        for each in samplings(clip, frame, self._frames, options, self._video_cells, low):
            yield Size(each.frames * _rows(each.grid), partial(self._video, each))

    def _image(self, grid: Grid) -> Passage:
        target = ImageTarget(grid.across * self._cell, grid.down * self._cell)
        feed = Feed("image", target, self._token_id)
        return Passage((Run(0, _rows(grid)),), (feed,), _positions(grid), beside=True)

    def _video(self, sampling: Sampling) -> Passage:
        clip, grid, indices = sampling.clip, sampling.grid, sampling.indices()
        target = clip.target(indices, grid.across * self._cell, grid.down * self._cell, "bicubic")
        pieces: list[str | Run] = []
        for index in indices:
            time = f"<|time_start|>{index / clip.fps:.1f} seconds<|time_end|>"
            pieces += time, Run(0, _rows(grid))
        return Passage(
            ("<|vision_start|>", *pieces, "<|vision_end|>"),
            (Feed("video", target, self._token_id),),
            (_positions(grid),) * len(indices),
            beside=True,
        )


def _rows(grid: Grid) -> int:
    """A frame's cells, and its separator."""
    return grid.cells + 1


def _positions(grid: Grid) -> Positions:
    cells = mrope.of_pictures(np.zeros(1), grid)
    return Positions(np.hstack([cells.offsets, np.full((3, 1), cells.after)]), cells.after + 1)
