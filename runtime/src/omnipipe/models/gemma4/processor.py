"""How images, video and audio read in a Gemma 4 prompt."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import get_args

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import AudioTarget, ImageTarget
from omnipipe.media.time_range import Excerpt
from omnipipe.models.common.clip import SLACK, Clip
from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.common.tiles import options as squares
from omnipipe.models.gemma4 import config
from omnipipe.models.gemma4.capabilities import CAPABILITIES
from omnipipe.prompt.budget import VIDEO_SHARE, halvings
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import (
    EmbeddingRun,
    EncoderInput,
    MediaSize,
    PromptReplacement,
    unsupported_option,
)
from omnipipe.protocol.prompt import KINDS, Kind
from omnipipe.protocol.settings import MediaOptions

Parts = list[str | EmbeddingRun]

_BUDGETS: tuple[int, ...] = get_args(config.PictureBudget)
_FPS = 1
"""The rate of a list of frames, and of a video when only the most frames are given."""
_MOST_FRAMES = 768

_TEMPLATE = """\
{{ bos_token }}{% for message in messages %}
<|turn>{{ message.role | replace('assistant', 'model') }}
{% for part in message.content %}
{{ part.text | trim if part.type == 'text' else '<|' ~ part.type ~ '|>' }}
{%- endfor %}
<turn|>
{% endfor %}
{{ '<|turn>model\\n' if add_generation_prompt else '' }}"""


class Gemma4Processor:
    template = _TEMPLATE
    end_of_turn = "<turn|>"
    capabilities = CAPABILITIES

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._model = config.model(checkpoint)
        self._images = config.image_processor(checkpoint)
        self._videos = config.video_processor(checkpoint)
        self._mel = config.feature_extractor(checkpoint) if self._model.audio_config else None
        self._side = self._model.vision_config.merged_patch_size
        self._video_budget = context_length // VIDEO_SHARE
        self.placeholders: Mapping[Kind, str] = {
            kind: f"<|{kind}|>" for kind in KINDS if self._mel or kind != "audio"
        }

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                for grid in self._grids(probe, attachment, self._images.max_soft_tokens):
                    yield MediaSize(grid.area, partial(self._image, grid))
            case AudioProbe(seconds, excerpt=excerpt):
                sound = self._sound(seconds, excerpt, attachment.options, with_video=False)
                yield MediaSize(_length(sound), partial(_audio, sound))
            case probe:
                yield from self._video_sizes(probe, attachment)

    def _grids(
        self, probe: ImageProbe | VideoProbe | FramesProbe, attachment: Attachment, budget: int
    ) -> list[Grid]:
        """The grid for the options and a default token budget, then any that it may shrink to."""
        kind, high = attachment.kind, attachment.detail == "high"
        if high:  # a video has many frames, so they only get as large as a usual image
            budget = _BUDGETS[-1] if kind == "image" else max(budget, self._images.max_soft_tokens)
        elif attachment.detail == "low":
            budget = _BUDGETS[0]
        grids = (_grid(probe.width, probe.height, each) for each in _BUDGETS)
        by_area = {grid.area: grid for grid in grids}
        areas = squares.allowed(by_area, self._side, attachment.options, kind)
        # The limit is this budget's grid. The budget itself would be too loose: a narrow picture's
        # grid for the next budget up can have few enough tokens to pass it.
        largest = _grid(probe.width, probe.height, budget).area
        areas = [area for area in areas if area <= largest] or areas[:1]
        return [by_area[area] for area in reversed(areas[-1:] if high else areas)]

    def _image(self, grid: Grid) -> PromptReplacement:
        resampling = squares.FILTERS[self._images.resample]
        target = ImageTarget(grid.across * self._side, grid.down * self._side, resampling)
        encoder_input = EncoderInput("image", target, self._model.image_token_id)
        return PromptReplacement(tuple(_picture(grid)), (encoder_input,))

    def _video_sizes(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[MediaSize]:
        options = attachment.options
        clip, sound = Clip.of(probe, options.video_fps or _FPS), None
        if self._mel and clip.sound_seconds and options.use_audio_in_video is not False:
            sound = self._sound(clip.sound_seconds, clip.excerpt, options, with_video=True)
            clip = replace(clip, sound_seconds=None)
        clip.check_seen_only(options)
        grid = self._grids(probe, attachment, self._videos.max_soft_tokens)[0]
        for count in self._frame_counts(clip, grid, options):
            num_embeddings = count * grid.area + (_length(sound) if sound else 0)
            yield MediaSize(num_embeddings, partial(self._video, clip, count, grid, sound))

    def _frame_counts(self, clip: Clip, grid: Grid, options: MediaOptions) -> Iterator[int]:
        """Options fix the count. With none it is the checkpoint's, which gives way to fit."""
        usual, total = self._videos.num_frames, options.video_total_pixels
        if not (options.video_fps or options.video_max_frames or total):
            most = min(usual, clip.frames, self._video_budget // grid.area)
            return halvings(most, 1)
        most = min(options.video_max_frames or _MOST_FRAMES, clip.frames)
        if total and not (most := min(most, total // (pixels := grid.area * self._side**2))):
            raise unsupported_option("video_total_pixels", f"one frame has {pixels} pixels")
        at_rate = round((options.video_fps or _FPS) * clip.seconds)
        return iter([min(max(at_rate, 1 if options.video_fps else usual), most)])

    def _video(
        self, clip: Clip, count: int, grid: Grid, sound: EncoderInput | None
    ) -> PromptReplacement:
        indices = [index * clip.frames // count for index in range(count)]
        parts: Parts = []
        for index in indices:
            minutes, seconds = divmod(int(clip.time_of(index) + SLACK), 60)
            parts += (f"{' ' * bool(parts)}{minutes:02}:{seconds:02} ", *_picture(grid))
        size = grid.across * self._side, grid.down * self._side
        target = clip.target(indices, *size, squares.FILTERS[self._videos.resample])
        frames = EncoderInput("video", target, self._model.video_token_id)
        if sound is None:
            return PromptReplacement(tuple(parts), (frames,))
        return PromptReplacement((*parts, *_clips(sound, 1)), (frames, sound))

    def _sound(
        self, seconds: float, excerpt: Excerpt | None, options: MediaOptions, with_video: bool
    ) -> EncoderInput:
        mel, audio = self._mel, self._model.audio_config
        assert mel and audio
        if options.audio_target_sr not in (None, rate := mel.sampling_rate):
            raise unsupported_option("audio_target_sr", f"this model hears only at {rate} Hz")
        samples = max(math.ceil(seconds * rate - SLACK), mel.frame_length)
        target = partial(AudioTarget, rate, with_video=with_video, excerpt=excerpt)
        if self._model.unified:
            step = audio.audio_embed_dim
            made = target(samples + -samples % step, step, hop=step, features="waveform")
        else:
            made = target(
                samples, mel.feature_size, mel.frame_length, mel.hop_length, features="usm"
            )
        return EncoderInput("audio", made, self._model.audio_token_id)


def _grid(width: int, height: int, budget: int) -> Grid:
    """The largest with the picture's aspect, however small the picture is."""
    # In pixels of the published size, as the reference computes it, so that both round alike.
    scale = math.sqrt(budget * 48**2 / (width * height))
    across, down = (math.floor(scale * side / 48) for side in (width, height))
    if across and down:
        return Grid(across, down)
    return Grid(min(max(width // height, 1), budget), min(max(height // width, 1), budget))


def _picture(grid: Grid) -> Parts:
    return ["<|image>", EmbeddingRun(0, grid.area), "<image|>"]


def _length(sound: EncoderInput) -> int:
    target = sound.target
    assert isinstance(target, AudioTarget)
    return -(-target.shape[0] // (config.FRAMES_PER_EMBEDDING if target.features == "usm" else 1))


def _audio(sound: EncoderInput) -> PromptReplacement:
    return PromptReplacement(tuple(_clips(sound, 0)), (sound,))


def _clips(sound: EncoderInput, index: int) -> Parts:
    """A long sound reads as several in a row, since the model knows none longer than a clip."""
    parts: Parts = []
    for left in range(_length(sound), 0, -config.CLIP_EMBEDDINGS):
        parts += ("<|audio>", EmbeddingRun(index, min(left, config.CLIP_EMBEDDINGS)), "<audio|>")
    return parts
