"""How images and video read in a Qwen3-VL prompt."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.budget import VIDEO_SHARE
from omnipipe.families.conversation import Attachment
from omnipipe.families.geometry import mrope
from omnipipe.families.geometry.cell_config import image_processor
from omnipipe.families.geometry.cell_images import CellImages
from omnipipe.families.geometry.cell_videos import CellVideos, Sampling
from omnipipe.families.habits import Habits
from omnipipe.families.passage import Feed, Passage, Run, Size
from omnipipe.families.qwen3_vl import config
from omnipipe.families.text import chatml
from omnipipe.media.probes import AudioProbe, ImageProbe
from omnipipe.protocol.prompt import Kind


class Layout:
    placeholders: Mapping[Kind, str] = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    untemplated: frozenset[Kind] = frozenset()
    template = chatml.TEMPLATE
    end_of_turn = chatml.END_OF_TURN
    habits = Habits(reasons=True)

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, video = config.model(checkpoint), config.video_processor(checkpoint)
        cell, group = model.vision_config.cell, model.vision_config.temporal_patch_size
        self._video_token_id = model.video_token_id
        self._images = CellImages(image_processor(checkpoint), cell, model.image_token_id)
        self._videos = CellVideos(
            cell=cell,
            group=group,
            rows=min(video.size.longest_edge // group // cell**2, context_length // VIDEO_SHARE),
            fps=video.fps,
            fewest_frames=video.min_frames,
            most_frames=video.max_frames,
            whole_groups=False,
            fewest_cells=max(1, video.size.shortest_edge // video.min_frames // cell**2),
            trained_cells=video.size.longest_edge // video.max_frames // cell**2,
            most_cells=video.max_video_tokens,
        )

    def sizes(self, attachment: Attachment) -> Iterator[Size]:
        probe, options = attachment.probe, attachment.options
        assert not isinstance(probe, AudioProbe)
        if isinstance(probe, ImageProbe):
            yield from self._images.sizes(probe, attachment)
            return
        self._videos.clip(probe, options).check_seen_only(options)
        for sampling in self._videos.samplings(probe, attachment):
            yield Size(sampling.rows, partial(self._video, sampling))

    def _video(self, sampling: Sampling) -> Passage:
        """Each picture is placed like an image, after its time."""
        run = Run(0, sampling.grid.cells)
        pieces: list[str | Run] = []
        for seconds in _times(sampling):
            pieces += (f"<{seconds:.1f} seconds><|vision_start|>", run, "<|vision_end|>")
        feed = Feed("video", sampling.target(), self._video_token_id)
        positions = mrope.of_pictures(np.zeros(1), sampling.grid)
        return Passage(tuple(pieces), (feed,), (positions,) * sampling.pictures)


def _times(sampling: Sampling) -> list[float]:
    """Midway between the first and last frame of each picture."""
    # Many fall on a twentieth of a second, where the last bit of the rate decides their digit.
    fps = float(Fraction(sampling.clip.fps).limit_denominator(1001)) or sampling.clip.fps
    frames = np.reshape(sampling.indices(), (-1, sampling.group)) / fps
    times: list[float] = ((frames[:, 0] + frames[:, -1]) / 2).tolist()
    return times
