"""How images, their pan-and-scan crops and a video's frames read in a Gemma 3 prompt."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import STRETCHED, Fit, ImageTarget
from omnipipe.models.common.tiles import fitting as tiles
from omnipipe.models.common.tiles import options as squares
from omnipipe.models.common.tiles.videos import FrameBudget, FrameSample
from omnipipe.models.gemma3 import config
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, MediaSize, PromptReplacement
from omnipipe.protocol.prompt import Kind

_START = "<start_of_image>"

_TEMPLATE = """\
{% set system = messages[0].role == 'system' %}
{{ bos_token }}{% for message in (messages[1:] if system else messages) %}
{% if message.role != loop.cycle('user', 'assistant') %}
{{ raise_exception('the roles must be user and assistant in turn') }}
{% endif %}
<start_of_turn>{{ loop.cycle('user', 'model') }}
{{ messages[0].content[0].text ~ '\\n\\n' if system and loop.first else '' }}
{%- for part in message.content %}
{{ '<start_of_image>' if part.type == 'image' else part.text | trim }}
{%- endfor %}
<end_of_turn>
{% endfor %}
<start_of_turn>model
{{ '' }}"""


class Gemma3Processor:
    placeholders: Mapping[Kind, str] = {"image": _START, "video": _START}
    template = _TEMPLATE
    end_of_turn = "<end_of_turn>"
    capabilities = Capabilities()

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        self._token_id = model.image_token_index
        self._side = model.vision_config.image_size
        self._tokens = model.mm_tokens_per_image
        self._view = (f"\n\n{_START}", EmbeddingRun(0, self._tokens), "<end_of_image>\n\n")
        self._filter = squares.FILTERS[processor.resample]
        self._frames = FrameBudget(self._side, self._tokens, context_length)
        self._scans = bool(processor.do_pan_and_scan)
        # The published configs have nulls, for which transformers' processor has these.
        self._most_crops = processor.pan_and_scan_max_num_crops or 4
        self._least_side = processor.pan_and_scan_min_crop_size or 256
        self._least_aspect = processor.pan_and_scan_min_ratio_to_activate or 1.2

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                yield from self._image_sizes(probe, attachment)
            case VideoProbe() | FramesProbe() as probe:
                for sample in self._frames.samples(probe, attachment):
                    yield MediaSize(sample.count * self._tokens, partial(self._video, sample))

    def _image_sizes(self, probe: ImageProbe, attachment: Attachment) -> Iterator[MediaSize]:
        scans = ((), *(self._crops(probe, most) for most in range(2, self._most_crops + 1)))
        by_views = {1 + len(crops): crops for crops in scans}
        counts = squares.allowed(by_views, self._side, attachment.options)
        if attachment.detail == "high":
            counts = counts[-1:]
        elif attachment.detail == "low" or not self._scans:
            counts = counts[:1]
        for views in reversed(counts):
            yield MediaSize(views * self._tokens, partial(self._image, by_views[views]))

    def _crops(self, probe: ImageProbe, most: int) -> tuple[Fit, ...]:
        """Nearly square parts along the longer side; none of a squarish or a small picture."""
        picture = width, height = probe.width, probe.height
        short, long = sorted(picture)
        count = min(max(min(int(long / short + 0.5), long // self._least_side), 2), most)
        step = math.ceil(long / count)
        if long / short < self._least_aspect or min(step, short) < self._least_side:
            return ()
        edges = [(start, min(start + step, long)) for start in range(0, long, step)]
        if width >= height:
            return tuple(tiles.part(picture, left, 0, right, height) for left, right in edges)
        return tuple(tiles.part(picture, 0, top, width, bottom) for top, bottom in edges)

    def _image(self, crops: tuple[Fit, ...]) -> PromptReplacement:
        parts: list[str | EmbeddingRun] = [*self._view]
        if crops:
            parts.insert(0, "Here is the original image ")
            parts.append(" and here are some crops to help you see better")
            parts += (" ", *self._view) * len(crops)
        fits = (STRETCHED, *crops)
        target = ImageTarget(self._side, self._side, self._filter, ((1, 1),) * len(fits), fits)
        return PromptReplacement(tuple(parts), (EncoderInput("image", target, self._token_id),))

    def _video(self, sample: FrameSample) -> PromptReplacement:
        parts: list[str | EmbeddingRun] = []
        for index in sample.indices:
            parts += (f"Frame at {sample.clip.time_of(index):.1f} s:", *self._view)
        encoder_input = EncoderInput("video", sample.target(self._filter), self._token_id)
        return PromptReplacement(tuple(parts), (encoder_input,))
