"""How images, video and audio read in a Qwen3-Omni prompt."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.families import mrope
from omnipipe.families.budget import VIDEO_SHARE, halvings
from omnipipe.families.cells import Grid, Picture
from omnipipe.families.clip import SLACK, Clip
from omnipipe.families.conversation import Attachment
from omnipipe.families.passage import Feed, Passage, Run, Size, unsupported_option
from omnipipe.families.qwen3_omni import config
from omnipipe.families.qwen3_omni.habits import HABITS
from omnipipe.families.qwen3_omni.sampling import FPS, Sampling, samplings
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import AudioTarget, ImageTarget
from omnipipe.protocol.prompt import KINDS, Kind
from omnipipe.protocol.settings import MediaOptions

_LOW_DETAIL_PIXELS = 512 * 512

_CHATML = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{% for part in message.content %}
{% if part.type == 'text' %}{{ part.text }}
{%- elif part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>
{%- elif part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>
{%- elif part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>
{%- endif %}
{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant{{ '\\n' }}"""


class Layout:
    placeholders: Mapping[Kind, str] = {kind: f"<|{kind}_pad|>" for kind in KINDS}
    untemplated: frozenset[Kind] = frozenset()
    template = _CHATML
    end_of_turn = "<|im_end|>"
    habits = HABITS

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._thinker = config.thinker(checkpoint)
        self._mel = config.feature_extractor(checkpoint)
        processor = config.image_processor(checkpoint)
        self._least_pixels = processor.min_pixels or processor.size.shortest_edge
        self._most_pixels = processor.max_pixels or processor.size.longest_edge
        self._cell = self._thinker.vision_config.cell
        self._video_rows = context_length // VIDEO_SHARE

    def sizes(self, attachment: Attachment) -> Iterator[Size]:
        match attachment.probe:
            case ImageProbe() as probe:
                yield from self._image_sizes(probe, attachment)
            case AudioProbe(seconds):
                sound = self._sound(seconds, attachment.options, with_video=False)
                yield Size(self._rows(sound), partial(self._audio, sound))
            case probe:
                yield from self._video_sizes(probe, attachment)

    def _image_sizes(self, probe: ImageProbe, attachment: Attachment) -> Iterator[Size]:
        least, most = attachment.options.image_min_pixels, attachment.options.image_max_pixels
        picture = Picture("image", probe.width, probe.height, self._cell, least, most)
        budget = most or self._most_pixels
        if attachment.detail == "low":
            budget = min(budget, _LOW_DETAIL_PIXELS)
        given = most or attachment.detail == "high"
        for pixels in [budget] if given else halvings(budget, self._least_pixels):
            grid = picture.grid(self._least_pixels, pixels)
            yield Size(grid.cells, partial(self._image, grid))

    def _video_sizes(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[Size]:
        options = attachment.options
        clip = Clip.of(probe, options.video_fps or FPS)
        least, most = options.video_min_pixels, options.video_max_pixels
        frame = Picture("video", probe.width, probe.height, self._cell, least, most)
        sound = None
        if clip.sound_seconds and options.use_audio_in_video is not False:
            sound = self._sound(clip.sound_seconds, options, with_video=True)
        pace = options.video_position_id_per_seconds or self._thinker.position_id_per_seconds
        group = self._thinker.vision_config.temporal_patch_size
        low = attachment.detail == "low"
        for sampling in samplings(clip, frame, group, options, self._video_rows, low):
            rows = sampling.rows + (self._rows(sound) if sound else 0)
            yield Size(rows, partial(self._video, sampling, sound, pace))

    def _sound(self, seconds: float, options: MediaOptions, with_video: bool) -> Feed:
        rate, n_fft = self._mel.sampling_rate, self._mel.n_fft
        if options.audio_target_sr not in (None, rate):
            raise unsupported_option("audio_target_sr", f"this model hears only at {rate} Hz")
        samples = max(math.ceil(seconds * rate - SLACK), n_fft)
        bins = self._thinker.audio_config.num_mel_bins
        target = AudioTarget(rate, samples, bins, n_fft, self._mel.hop_length, with_video)
        return Feed("audio", target, self._thinker.audio_token_id)

    def _rows(self, sound: Feed) -> int:
        return self._thinker.audio_config.rows(sound.target.shape[0])

    def _audio(self, sound: Feed) -> Passage:
        return Passage((Run(0, self._rows(sound)),), (sound,))

    def _image(self, grid: Grid) -> Passage:
        target = ImageTarget(grid.across * self._cell, grid.down * self._cell)
        feed = Feed("image", target, self._thinker.image_token_id)
        return Passage((Run(0, grid.cells),), (feed,), mrope.of_pictures(np.zeros(1), grid))

    def _video(self, sampling: Sampling, sound: Feed | None, pace: float) -> Passage:
        grid, seconds = sampling.grid, sampling.seconds_a_picture
        width, height = grid.across * self._cell, grid.down * self._cell
        target = sampling.clip.target(sampling.indices(), width, height, "bicubic")
        pictures = Feed("video", target, self._thinker.video_token_id, (seconds, float(pace)))
        times = np.arange(sampling.pictures, dtype=np.float64) * seconds * pace
        if sound is None:
            return Passage((Run(0, sampling.rows),), (pictures,), mrope.of_pictures(times, grid))
        runs, positions = mrope.interleaved(times, grid, self._rows(sound))
        return Passage(("<|audio_start|>", *runs, "<|audio_end|>"), (pictures, sound), positions)
