"""How images and video read in a Qwen3-VL prompt."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.models.common.patches import mrope
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.images import PatchImages
from omnipipe.models.common.patches.videos import PatchVideos, VideoSampling
from omnipipe.models.common.syntax import chatml
from omnipipe.models.common.syntax.qwen import QwenSyntax
from omnipipe.models.qwen3_vl import config
from omnipipe.prompt.budget import VIDEO_SHARE
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, MediaSize, PromptReplacement
from omnipipe.protocol.prompt import Kind


class Qwen3VLProcessor:
    placeholders: Mapping[Kind, str] = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    template = chatml.TEMPLATE
    end_of_turn = chatml.END_OF_TURN
    capabilities = Capabilities(syntax=QwenSyntax(), reasons=True)

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, video = config.model(checkpoint), config.video_processor(checkpoint)
        side = model.vision_config.merged_patch_size
        group = model.vision_config.temporal_patch_size
        self._video_token_id = model.video_token_id
        self._images = PatchImages(image_processor(checkpoint), side, model.image_token_id)
        self._videos = PatchVideos(
            side=side,
            group=group,
            budget=min(video.size.longest_edge // group // side**2, context_length // VIDEO_SHARE),
            fps=video.fps,
            fewest_frames=video.min_frames,
            most_frames=video.max_frames,
            whole_groups=False,
            fewest_tokens=max(1, video.size.shortest_edge // video.min_frames // side**2),
            trained_tokens=video.size.longest_edge // video.max_frames // side**2,
            most_tokens=video.max_video_tokens,
        )

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        probe, options = attachment.probe, attachment.options
        assert not isinstance(probe, AudioProbe)
        if isinstance(probe, ImageProbe):
            yield from self._images.sizes(probe, attachment)
            return
        self._videos.clip(probe, options).check_seen_only(options)
        for sampling in self._videos.samplings(probe, attachment):
            yield MediaSize(sampling.num_embeddings, partial(self._video, sampling))

    def _video(self, sampling: VideoSampling) -> PromptReplacement:
        """Each picture is placed like an image, after its time."""
        run = EmbeddingRun(0, sampling.grid.area)
        parts: list[str | EmbeddingRun] = []
        for seconds in _times(sampling):
            parts += (f"<{seconds:.1f} seconds><|vision_start|>", run, "<|vision_end|>")
        encoder_input = EncoderInput("video", sampling.target(), self._video_token_id)
        positions = mrope.of_pictures(np.zeros(1), sampling.grid)
        return PromptReplacement(tuple(parts), (encoder_input,), (positions,) * sampling.pictures)


def _times(sampling: VideoSampling) -> list[float]:
    """Midway between the first and last frame of each picture."""
    # Many fall on a twentieth of a second, where the last bit of the rate decides their digit.
    fps = float(Fraction(sampling.clip.fps).limit_denominator(1001)) or sampling.clip.fps
    frames = np.reshape(
        [sampling.clip.time_of(n, fps) for n in sampling.indices()], (-1, sampling.group)
    )
    times: list[float] = ((frames[:, 0] + frames[:, -1]) / 2).tolist()
    return times
