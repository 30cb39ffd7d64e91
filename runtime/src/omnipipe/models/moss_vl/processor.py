"""How images and video read in a MOSS-VL prompt: each frame is one placeholder in the text."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.models.common.clip import SLACK, Clip
from omnipipe.models.common.patches import mrope
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.images import PatchImages
from omnipipe.models.common.patches.videos import PatchVideos, VideoSampling
from omnipipe.models.common.syntax import chatml
from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.models.moss_vl import config
from omnipipe.prompt.budget import VIDEO_SHARE
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import (
    EmbeddingRun,
    EncoderInput,
    MediaSize,
    Positions,
    PromptReplacement,
)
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


class MossVLProcessor:
    placeholders: Mapping[Kind, str] = {"image": "<|image|>", "video": "<|video|>"}
    template = _CHATML
    end_of_turn = chatml.END_OF_TURN
    capabilities = Capabilities(syntax=QwenSyntax())

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, frames = config.model(checkpoint), config.frames(checkpoint)
        side = model.vision_config.merged_patch_size
        self._token_id = model.image_token_id
        self._images = PatchImages(image_processor(checkpoint), side, self._token_id)
        share = context_length // VIDEO_SHARE
        self._videos = _Videos(
            side=side,
            group=1,
            budget=min(share, (frames.video_max_pixels or 0) // side**2 or share),
            fps=frames.video_fps,
            fewest_frames=frames.min_frames,
            most_frames=frames.max_frames,
            fewest_tokens=math.ceil(frames.least_pixels / side**2),
            most_tokens=frames.most_pixels // side**2,
        )

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        """Each frame has one embedding more than it has merged patches, for its separator."""
        probe, options = attachment.probe, attachment.options
        assert not isinstance(probe, AudioProbe)
        if isinstance(probe, ImageProbe):
            for size in self._images.sizes(probe, attachment):
                yield MediaSize(size.num_embeddings + 1, partial(_image, size.write))
            return
        self._videos.clip(probe, options).check_seen_only(options)
        for sampling in self._videos.samplings(probe, attachment):
            yield MediaSize(
                sampling.num_embeddings + sampling.frames, partial(self._video, sampling)
            )

    def _video(self, sampling: VideoSampling) -> PromptReplacement:
        clip, grid, side = sampling.clip, sampling.grid, sampling.side
        indices = np.linspace(0, clip.frames - 1, sampling.frames, dtype=int).tolist()
        target = clip.target(indices, grid.across * side, grid.down * side, "bicubic")
        parts: list[str | EmbeddingRun] = []
        for index in indices:
            time = f"<|time_start|>{clip.time_of(index):.1f} seconds<|time_end|>"
            parts += time, EmbeddingRun(0, grid.area + 1)
        return PromptReplacement(
            ("<|vision_start|>", *parts, "<|vision_end|>"),
            (EncoderInput("video", target, self._token_id),),
            (_separated(mrope.of_pictures(np.zeros(1), grid)),) * len(indices),
            cross_attention=True,
        )


class _Videos(PatchVideos):
    def _frames(self, clip: Clip, options: MediaOptions) -> int:
        """Unlike Qwen, the makers round the count up."""
        at_rate = math.ceil(clip.seconds * (options.video_fps or self.fps) - SLACK)
        most = options.video_max_frames or self.most_frames
        return min(max(at_rate, self.fewest_frames), most, clip.frames)


def _image(write_plain: Callable[[], PromptReplacement]) -> PromptReplacement:
    plain = write_plain()
    assert isinstance(plain.positions, Positions)
    positions = _separated(plain.positions)
    return PromptReplacement(
        (EmbeddingRun(0, positions.offsets.shape[1]),),
        plain.inputs,
        positions,
        cross_attention=True,
    )


def _separated(plain: Positions) -> Positions:
    """The separator stands where text would go on after the merged patches."""
    return Positions(np.hstack([plain.offsets, np.full((3, 1), plain.after)]), plain.after + 1)
