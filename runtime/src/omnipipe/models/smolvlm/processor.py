"""How images and video read in a SmolVLM prompt."""

import math
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial

import numpy as np
from num2words import num2words

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import ImageTarget
from omnipipe.models.common.clip import SLACK
from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.common.tiles.options import allowed
from omnipipe.models.common.tiles.videos import FrameBudget, FrameSample
from omnipipe.models.smolvlm import config
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import (
    EmbeddingRun,
    EncoderInput,
    MediaSize,
    PromptReplacement,
)
from omnipipe.protocol.prompt import Kind

# This family is the default without a GPU, where each tile or frame costs seconds.
_DEFAULT_FRAMES = 8
_UNTILED = Grid(1, 1)

_AROUND = "<fake_token_around_image>"

_TEMPLATE = """\
<|im_start|>{% for message in messages %}
{{ message.role | capitalize }}:{{ '' if message.content[0].type == 'image' else ' ' }}
{%- for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}
<end_of_utterance>
{% endfor %}
Assistant:"""


class SmolVLMProcessor:
    placeholders: Mapping[Kind, str] = {"image": "<image>", "video": "<video>"}
    template = _TEMPLATE
    end_of_turn = "<end_of_utterance>"
    capabilities = Capabilities(untemplated=frozenset({"video"}))

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        self._token_id = model.image_token_id
        self._side = model.vision_config.image_size
        self._tile = EmbeddingRun(0, model.tile_embeddings)
        self._most_tiles = math.ceil(processor.size.longest_edge / self._side)
        video = processor.video_sampling
        self._frames = FrameBudget(
            self._side,
            model.tile_embeddings,
            context_length,
            _DEFAULT_FRAMES,
            video.max_frames,
            video.fps,
        )

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                grid = self._grid(probe, attachment)
                tiles = 1 if grid == _UNTILED else grid.area + 1
                yield MediaSize(tiles * self._tile.length, partial(self._image, grid))
            case VideoProbe() | FramesProbe() as probe:
                for sample in self._frames.samples(probe, attachment):
                    yield MediaSize(sample.count * self._tile.length, partial(self._video, sample))

    def _grid(self, probe: ImageProbe, attachment: Attachment) -> Grid:
        grids = [self._tiling(probe, along) for along in range(1, self._most_tiles + 1)]
        if attachment.detail == "high":
            wanted = grids[-1]
        elif attachment.options.image_max_pixels and attachment.detail == "auto":
            wanted = grids[: math.ceil(max(probe.width, probe.height) / self._side)][-1]
        else:
            wanted = _UNTILED

        areas = allowed((grid.area for grid in grids), self._side, attachment.options)
        offered = (grid for grid in grids if grid.area in areas)
        return min(offered, key=lambda grid: abs(grid.area - wanted.area))

    def _tiling(self, probe: ImageProbe, along: int) -> Grid:
        """The grid with `along` tiles on the picture's longer side."""
        edge, aspect = along * self._side, probe.width / probe.height
        wide = probe.width >= probe.height
        short = int(edge / aspect if wide else edge * aspect)
        other = max(1, math.ceil(short / self._side))
        return Grid(along, other) if wide else Grid(other, along)

    def _image(self, grid: Grid) -> PromptReplacement:
        parts: list[str | EmbeddingRun] = []
        grids: tuple[tuple[int, int], ...] = ((1, 1),)
        if grid != _UNTILED:
            grids = ((grid.down, grid.across), *grids)
            for row in range(1, grid.down + 1):
                for column in range(1, grid.across + 1):
                    parts += (f"{_AROUND}<row_{row}_col_{column}>", self._tile)
                parts.append("\n")
            parts.append("\n")
        target = ImageTarget(self._side, self._side, "lanczos", grids)
        return PromptReplacement(
            (*parts, *self._whole()), (EncoderInput("image", target, self._token_id),)
        )

    def _whole(self) -> tuple[str | EmbeddingRun, ...]:
        return (f"{_AROUND}<global-img>", self._tile, _AROUND)

    def _video(self, sample: FrameSample) -> PromptReplacement:
        clip, count = sample.clip, sample.count
        # transformers leaves out the first and last second of a video that it must thin out.
        trimmed = not clip.listed and clip.seconds - 2 > sample.reach
        first = int(clip.fps + SLACK)
        last = min(int(clip.frames - clip.fps + SLACK), clip.frames - 1)
        if not trimmed or last - first < max(count - 1, 1):
            first, last = 0, clip.frames - 1
        indices: list[int] = np.linspace(first, last, count, dtype=int).tolist()
        duration = timedelta(seconds=int(clip.whole_seconds + SLACK))
        parts: list[str | EmbeddingRun] = [
            f"You are provided the following series of {num2words(count)} frames "
            f"from a {duration} [H:MM:SS] video.\n"
        ]
        for index in indices:
            minutes, seconds = divmod(int(clip.time_of(index) + SLACK), 60)
            parts += (f"\nFrame from {minutes:02}:{seconds:02}:", *self._whole())
        target = clip.target(indices, self._side, self._side, "lanczos")
        return PromptReplacement((*parts, "\n\n"), (EncoderInput("video", target, self._token_id),))
