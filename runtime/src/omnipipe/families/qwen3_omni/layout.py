"""How images, video and audio read in a Qwen3-Omni prompt."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from omnipipe.checkpoint import Checkpoint
from omnipipe.families.budget import VIDEO_SHARE
from omnipipe.families.conversation import Attachment
from omnipipe.families.geometry import mrope
from omnipipe.families.geometry.cell_config import image_processor
from omnipipe.families.geometry.cell_images import CellImages
from omnipipe.families.geometry.cell_videos import CellVideos, Sampling
from omnipipe.families.geometry.clip import SLACK
from omnipipe.families.passage import Feed, Passage, Run, Size, unsupported_option
from omnipipe.families.qwen3_omni import config
from omnipipe.families.qwen3_omni.habits import HABITS
from omnipipe.families.text import chatml
from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import AudioTarget
from omnipipe.protocol.prompt import KINDS, Kind
from omnipipe.protocol.settings import MediaOptions


class Layout:
    placeholders: Mapping[Kind, str] = {kind: f"<|{kind}_pad|>" for kind in KINDS}
    untemplated: frozenset[Kind] = frozenset()
    template = chatml.TEMPLATE
    end_of_turn = chatml.END_OF_TURN
    habits = HABITS

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._thinker = config.thinker(checkpoint)
        self._mel = config.feature_extractor(checkpoint)
        vision, rows = self._thinker.vision_config, context_length // VIDEO_SHARE
        processor = image_processor(checkpoint)
        self._images = CellImages(processor, vision.cell, self._thinker.image_token_id)
        self._videos = CellVideos(cell=vision.cell, group=vision.temporal_patch_size, rows=rows)

    def sizes(self, attachment: Attachment) -> Iterator[Size]:
        match attachment.probe:
            case ImageProbe() as probe:
                yield from self._images.sizes(probe, attachment)
            case AudioProbe(seconds):
                sound = self._sound(seconds, attachment.options, with_video=False)
                yield Size(self._rows(sound), partial(self._audio, sound))
            case probe:
                yield from self._video_sizes(probe, attachment)

    def _video_sizes(
        self, probe: VideoProbe | FramesProbe, attachment: Attachment
    ) -> Iterator[Size]:
        options = attachment.options
        clip = self._videos.clip(probe, options)
        sound = None
        if clip.sound_seconds and options.use_audio_in_video is not False:
            sound = self._sound(clip.sound_seconds, options, with_video=True)
        pace = options.video_position_id_per_seconds or self._thinker.position_id_per_seconds
        for sampling in self._videos.samplings(probe, attachment):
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

    def _video(self, sampling: Sampling, sound: Feed | None, pace: float) -> Passage:
        grid, seconds = sampling.grid, sampling.seconds_a_picture
        target = sampling.target()
        pictures = Feed("video", target, self._thinker.video_token_id, (seconds, float(pace)))
        times = np.arange(sampling.pictures, dtype=np.float64) * seconds * pace
        if sound is None:
            return Passage((Run(0, sampling.rows),), (pictures,), mrope.of_pictures(times, grid))
        runs, positions = mrope.interleaved(times, grid, self._rows(sound))
        return Passage(("<|audio_start|>", *runs, "<|audio_end|>"), (pictures, sound), positions)
