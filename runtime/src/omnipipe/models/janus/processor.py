"""How images and a video's frames read in a Janus prompt."""

from collections.abc import Iterator, Mapping
from functools import partial

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import Fit, ImageTarget
from omnipipe.models.common.tiles import fitting as tiles
from omnipipe.models.common.tiles import options as squares
from omnipipe.models.common.tiles.videos import FrameBudget, FrameSample
from omnipipe.models.janus import config
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, MediaSize, PromptReplacement
from omnipipe.protocol.prompt import Kind

_PLACEHOLDER = "<image_placeholder>"
_END = "<\uff5cend\u2581of\u2581sentence\uff5c>"
# The words that the model was tuned with. They are in no file of a checkpoint.
_SYSTEM_PROMPT = (
    "You are a helpful language and vision assistant. You are able to understand the visual "
    "content that the user provides, and assist the user with a variety of tasks using natural "
    "language.\n\n"
)

_TEMPLATE = """\
{% for message in messages %}
{% set speaker = message.role | capitalize %}
{{ '<|' ~ speaker ~ '|>' if speaker in ('User', 'Assistant') else speaker }}:{{ ' ' }}
{%- for part in message.content %}
{% if not loop.first %}
{{ {'texttext': ' ', 'imageimage': '\\n\\n'}.get(loop.previtem.type ~ part.type, '\\n') }}
{%- endif %}
{% set text = '<image_placeholder>' if part.type == 'image' else part.text %}
{% set text = text.lstrip() if loop.first else text %}
{{ text.rstrip() if loop.last else text }}
{%- endfor %}
{{ '\\n\\n' if speaker == 'User' else eos_token }}
{%- endfor %}
<|Assistant|>:"""


class JanusProcessor:
    placeholders: Mapping[Kind, str] = {"image": _PLACEHOLDER, "video": _PLACEHOLDER}
    template = _TEMPLATE
    end_of_turn = _END

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        model, processor = config.model(checkpoint), config.processor(checkpoint)
        instructed = config.prompting(checkpoint).use_default_system_prompt
        self.capabilities = Capabilities(preamble=_SYSTEM_PROMPT if instructed else "")
        self._token_id = model.image_token_id
        self._side = model.vision_config.image_size
        self._tokens = model.vision_config.patches
        self._view = ("<begin_of_image>", EmbeddingRun(0, self._tokens), "<end_of_image>")
        self._filter = squares.FILTERS[processor.resample]
        self._thinnest = processor.min_size
        self._colour = tiles.colour_of(processor.image_mean)
        self._frames = FrameBudget(self._side, self._tokens, context_length)

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                squares.allowed([1], self._side, attachment.options)
                yield MediaSize(self._tokens, partial(self._image, self._fit(probe)))
            case VideoProbe() | FramesProbe() as probe:
                fit = self._fit(probe)
                for sample in self._frames.samples(probe, attachment):
                    yield MediaSize(sample.count * self._tokens, partial(self._video, sample, fit))

    def _fit(self, probe: ImageProbe | VideoProbe | FramesProbe) -> Fit:
        picture = probe.width, probe.height
        scale = self._side / max(picture)
        width, height = (max(round(each * scale), self._thinnest) for each in picture)
        return tiles.centred((width, height), (self._side, self._side), self._colour)

    def _image(self, fit: Fit) -> PromptReplacement:
        target = ImageTarget(self._side, self._side, self._filter, fits=(fit,))
        return PromptReplacement(self._view, (EncoderInput("image", target, self._token_id),))

    def _video(self, sample: FrameSample, fit: Fit) -> PromptReplacement:
        """The frames stand apart as the chat template sets images apart."""
        parts = (*self._view, *("\n\n", *self._view) * (sample.count - 1))
        return PromptReplacement(
            parts, (EncoderInput("video", sample.target(self._filter, fit), self._token_id),)
        )
