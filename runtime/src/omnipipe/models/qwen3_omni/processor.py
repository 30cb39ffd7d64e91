"""How images, video and audio read in a Qwen3-Omni prompt."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import AudioTarget
from omnipipe.media.time_range import Excerpt
from omnipipe.models.common.clip import SLACK
from omnipipe.models.common.patches import mrope
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.images import PatchImages
from omnipipe.models.common.patches.videos import PatchVideos, VideoSampling
from omnipipe.models.common.syntax import chatml
from omnipipe.models.qwen3_omni import config
from omnipipe.models.qwen3_omni.capabilities import CAPABILITIES
from omnipipe.prompt.budget import VIDEO_SHARE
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


class Qwen3OmniProcessor:
    placeholders: Mapping[Kind, str] = {kind: f"<|{kind}_pad|>" for kind in KINDS}
    template = chatml.TEMPLATE
    end_of_turn = chatml.END_OF_TURN
    capabilities = CAPABILITIES

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._thinker = config.thinker(checkpoint)
        self._mel = config.feature_extractor(checkpoint)
        vision = self._thinker.vision_config
        side, token_id = vision.merged_patch_size, self._thinker.image_token_id
        self._images = PatchImages(image_processor(checkpoint), side, token_id)
        self._videos = PatchVideos(
            side=side, group=vision.temporal_patch_size, budget=context_length // VIDEO_SHARE
        )

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                yield from self._images.sizes(probe, attachment)
            case AudioProbe(seconds, excerpt=excerpt):
                sound = self._sound(seconds, excerpt, attachment.options, with_video=False)
                yield MediaSize(self._length(sound), partial(self._audio, sound))
            case probe:
                yield from self._video_sizes(probe, attachment)

    def _video_sizes(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[MediaSize]:
        options = attachment.options
        clip = self._videos.clip(probe, options)
        sound = None
        if clip.sound_seconds and options.use_audio_in_video is not False:
            sound = self._sound(clip.sound_seconds, clip.excerpt, options, with_video=True)
        pace = options.video_position_id_per_seconds or self._thinker.position_id_per_seconds
        for sampling in self._videos.samplings(probe, attachment):
            num_embeddings = sampling.num_embeddings + (self._length(sound) if sound else 0)
            yield MediaSize(num_embeddings, partial(self._video, sampling, sound, pace))

    def _sound(
        self, seconds: float, excerpt: Excerpt | None, options: MediaOptions, with_video: bool
    ) -> EncoderInput:
        rate, n_fft = self._mel.sampling_rate, self._mel.n_fft
        if options.audio_target_sr not in (None, rate):
            raise unsupported_option("audio_target_sr", f"this model hears only at {rate} Hz")
        samples = max(math.ceil(seconds * rate - SLACK), n_fft)
        bins = self._thinker.audio_config.num_mel_bins
        target = AudioTarget(rate, samples, bins, n_fft, self._mel.hop_length, with_video, excerpt)
        return EncoderInput("audio", target, self._thinker.audio_token_id)

    def _length(self, sound: EncoderInput) -> int:
        return self._thinker.audio_config.num_embeddings(sound.target.shape[0])

    def _audio(self, sound: EncoderInput) -> PromptReplacement:
        return PromptReplacement((EmbeddingRun(0, self._length(sound)),), (sound,))

    def _video(
        self, sampling: VideoSampling, sound: EncoderInput | None, pace: float
    ) -> PromptReplacement:
        grid, seconds = sampling.grid, sampling.seconds_a_picture
        target = sampling.target()
        pictures = EncoderInput(
            "video", target, self._thinker.video_token_id, (seconds, float(pace))
        )
        times = np.arange(sampling.pictures, dtype=np.float64) * seconds * pace
        if sound is None:
            run = EmbeddingRun(0, sampling.num_embeddings)
            return PromptReplacement((run,), (pictures,), mrope.of_pictures(times, grid))
        runs, positions = mrope.interleaved(times, grid, self._length(sound))
        return PromptReplacement(
            ("<|audio_start|>", *runs, "<|audio_end|>"), (pictures, sound), positions
        )
