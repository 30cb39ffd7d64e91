"""How images and video read in a LLaVA prompt."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import STRETCHED, Fit, ImageTarget
from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.models.common.tiles import fitting as tiles
from omnipipe.models.common.tiles.videos import FrameBudget, FrameSample
from omnipipe.models.llava import config
from omnipipe.models.llava.chat_formats import DIALECTS
from omnipipe.models.llava.config import Next, NextVideo, OneVision
from omnipipe.models.llava.tile_layout import ENDED, Mosaic
from omnipipe.prompt.budget import halvings
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import (
    EmbeddingRun,
    EncoderInput,
    MediaSize,
    PromptReplacement,
    check_range,
    unsupported_option,
)
from omnipipe.protocol.prompt import Kind

_VIDEO_FRAMES = 32
"""What the models with a video input were trained on."""
_IMAGE_FRAMES = 8
_FPS = 2
_VIDEO_SHARE = 2
"""A quarter of LLaVA 1.5's context would hold a single frame."""


class LlavaProcessor:
    capabilities = Capabilities(syntax=QwenSyntax())

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._model = model = config.model(checkpoint)
        self._images = config.image_processor(checkpoint)
        self._videos = config.video_processor(checkpoint)
        self._mean_colour = tiles.colour_of(self._images.image_mean)
        self.template, self.end_of_turn, self._between_frames = DIALECTS[model.text_type]
        watches = isinstance(model, NextVideo | OneVision)
        self.placeholders: Mapping[Kind, str] = {
            "image": "<image>",
            "video": "<video>" if watches else "<image>",
        }
        self._frames = FrameBudget(
            model.side,
            model.frame_embeddings,
            context_length,
            _VIDEO_FRAMES if watches else _IMAGE_FRAMES,
            fps=_FPS,
            share=_VIDEO_SHARE,
        )

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe(width, height):
                for grid in self._grids((width, height), attachment):
                    yield self._image((width, height), grid)
            case VideoProbe(width, height) | FramesProbe(width, height) as probe:
                for sample in self._frames.samples(probe, attachment):
                    yield self._video((width, height), sample)

    def _grids(self, picture: tiles.WidthHeight, attachment: Attachment) -> Iterator[Grid | None]:
        """The grid that the options give, then smaller ones. None is the whole picture alone."""
        least, most = attachment.options.image_min_pixels, attachment.options.image_max_pixels
        check_range("image", least, most)
        side, grids = self._model.side, self._model.grids
        why = f"this model sees an image in tiles of {side**2} pixels"
        if isinstance(self._model, OneVision) and attachment.images > 1:
            grids, why = [], f"this model sees each of several images at {side**2} pixels"
        if most and most < side**2:
            raise unsupported_option("image_max_pixels", why)
        fewest, greatest = (least or 0) / side**2, (most or math.inf) / side**2
        grids = [grid for grid in grids if fewest <= grid.area <= greatest]
        if fewest > 1 and not grids:
            counts = sorted({1, *(grid.area for grid in self._model.grids)})
            raise unsupported_option("image_min_pixels", f"{why}, and its grids have {counts}")

        smallest = min(grids, key=lambda grid: grid.area) if fewest > 1 else None
        if attachment.detail == "low" and smallest:
            grids = [grid for grid in grids if grid.area == smallest.area]
        elif attachment.detail == "low" or not grids:
            yield None
            return
        best = tiles.best_grid(picture, grids, side)
        yield best
        if attachment.detail == "auto" and not most:
            for area in halvings(best.area // 2, smallest.area if smallest else 0):
                fewer = [grid for grid in grids if grid.area <= area]
                yield tiles.best_grid(picture, fewer, side) if fewer else None

    def _image(self, picture: tiles.WidthHeight, grid: Grid | None) -> MediaSize:
        model, side = self._model, self._model.side
        target = partial(ImageTarget, side, side, self._images.filter)
        arrangement: tuple[int, ...]
        if grid and isinstance(model, Next):
            canvas = grid.across * side, grid.down * side
            fits = STRETCHED, tiles.centred(_within(picture, canvas), canvas)
            views = target(((1, 1), (grid.down, grid.across)), fits)
            mosaic = Mosaic.of(*picture, grid, model)
            count, arrangement = mosaic.num_embeddings(model), tuple(mosaic)
        else:
            views = target(fits=(self._lone_fit(picture),))
            arrangement = ENDED if isinstance(model, Next) else ()
            count = model.tile_embeddings + bool(arrangement)
        encoded = EncoderInput("image", views, model.image_token_index, arrangement=arrangement)
        return MediaSize(count, partial(PromptReplacement, (EmbeddingRun(0, count),), (encoded,)))

    def _lone_fit(self, picture: tiles.WidthHeight) -> Fit:
        model = self._model
        if isinstance(model, Next) and not isinstance(model, OneVision):
            return STRETCHED
        if isinstance(model, OneVision) or self._images.do_pad:
            return tiles.contained(picture, model.side, self._mean_colour)
        return self._plain_fit(picture, self._images)

    def _plain_fit(self, picture: tiles.WidthHeight, processor: config.LlavaProcessorConfig) -> Fit:
        shortest = processor.shortest_edge
        return tiles.covering(picture, self._model.side, shortest) if shortest else STRETCHED

    def _video(self, picture: tiles.WidthHeight, sample: FrameSample) -> MediaSize:
        count = sample.count * self._model.frame_embeddings + isinstance(self._model, OneVision)
        return MediaSize(count, partial(self._write_video, picture, sample, count))

    def _write_video(
        self, picture: tiles.WidthHeight, sample: FrameSample, count: int
    ) -> PromptReplacement:
        model = self._model
        if isinstance(model, NextVideo | OneVision):
            target = sample.target(self._videos.filter, self._plain_fit(picture, self._videos))
            arrangement = ENDED if isinstance(model, OneVision) else ()
            encoded = EncoderInput(
                "video", target, model.video_token_index, arrangement=arrangement
            )
            return PromptReplacement((EmbeddingRun(0, count),), (encoded,))
        _, *parts = (self._between_frames, EmbeddingRun(0, model.frame_embeddings)) * sample.count
        target = sample.target(self._images.filter, self._lone_fit(picture))
        return PromptReplacement(
            tuple(parts), (EncoderInput("video", target, model.image_token_index),)
        )


def _within(picture: tiles.WidthHeight, canvas: tiles.WidthHeight) -> tiles.WidthHeight:
    scale = min(canvas[0] / picture[0], canvas[1] / picture[1])
    width, height = (math.ceil(side * scale) for side in picture)
    return min(width, canvas[0]), min(height, canvas[1])
