"""How images and video read in a DeepSeek-VL2 prompt."""

from collections.abc import Iterator, Mapping
from functools import partial

from omnipipe.checkpoint import Checkpoint
from omnipipe.media.probes import FramesProbe, ImageProbe, VideoProbe
from omnipipe.media.targets import Fit, ImageTarget
from omnipipe.models.common.patches.grid import Grid
from omnipipe.models.common.tiles import fitting as tiles
from omnipipe.models.common.tiles.options import allowed
from omnipipe.models.common.tiles.videos import FrameBudget, FrameSample
from omnipipe.models.deepseek_vl2 import config
from omnipipe.prompt.budget import halvings
from omnipipe.prompt.capabilities import Capabilities
from omnipipe.prompt.conversation import Attachment
from omnipipe.prompt.replacement import EmbeddingRun, EncoderInput, MediaSize, PromptReplacement
from omnipipe.protocol.prompt import Kind

_MOST_TILED_IMAGES = 2
_UNTILED = Grid(1, 1)

# The model expects a picture before its question, so media that only follow the text go first.
_TEMPLATE = """\
{{ bos_token }}
{%- for message in messages %}
    {% set texts = message.content | selectattr('type', 'eq', 'text') | list %}
    {% set media = message.content | rejectattr('type', 'eq', 'text') | list %}
    {% set content %}
        {% for part in (media + texts if message.content == texts + media else message.content) %}
            {{- part.text if part.type == 'text' else '<image>\\n' -}}
        {% endfor %}
    {% endset %}
    {% if message.role == 'user' %}
        {{- '<|User|>: ' ~ content ~ '\\n\\n' -}}
    {% elif message.role == 'assistant' %}
        {{- '<|Assistant|>: ' ~ content ~ eos_token -}}
    {% elif message.role != 'system' %}
        {{- raise_exception('it has no ' ~ message.role ~ ' role') -}}
    {% elif content %}
        {{- content ~ '\\n\\n' -}}
    {% endif %}
{% endfor %}
<|Assistant|>:"""


class DeepseekVL2Processor:
    placeholders: Mapping[Kind, str] = {"image": config.IMAGE, "video": config.IMAGE}
    template = _TEMPLATE
    end_of_turn = "<｜end▁of▁sentence｜>"  # noqa: RUF001
    capabilities = Capabilities(
        markup=("<|ref|>", "<|/ref|>", "<|det|>", "<|/det|>", "<|grounding|>")
    )

    def __init__(self, checkpoint: Checkpoint, context_length: int) -> None:
        self._model, processor = config.model(checkpoint), config.processor(checkpoint)
        self._token_id = config.image_token_id(checkpoint)
        self._side = side = self._model.vision_config.image_size
        self._colour = tiles.colour_of(processor.image_mean)
        self._grids = [Grid(w // side, h // side) for w, h in processor.candidate_resolutions]
        self._frames = FrameBudget(side, self._model.num_embeddings(*_UNTILED), context_length)

    def sizes(self, attachment: Attachment) -> Iterator[MediaSize]:
        match attachment.probe:
            case ImageProbe() as probe:
                picture = (probe.width, probe.height)
                for grid in self._grids_for(picture, attachment):
                    yield MediaSize(
                        self._model.num_embeddings(*grid), partial(self._image, picture, grid)
                    )
            case VideoProbe() | FramesProbe() as probe:
                picture = (probe.width, probe.height)
                for sample in self._frames.samples(probe, attachment):
                    count = sample.count * self._frames.num_embeddings
                    yield MediaSize(count, partial(self._video, picture, sample))

    def _grids_for(self, picture: tiles.WidthHeight, attachment: Attachment) -> Iterator[Grid]:
        counts = allowed({grid.area for grid in self._grids}, self._side, attachment.options)
        # A video's frames count as images, and any but the shortest has two.
        crowded = attachment.images + 2 * attachment.videos > _MOST_TILED_IMAGES
        if crowded or attachment.detail == "low":
            limits = counts[:1]
        elif attachment.detail == "high" or attachment.options.image_max_pixels:
            limits = counts[-1:]
        else:
            limits = list(halvings(counts[-1], counts[0]))
        for limit in limits:
            grids = (grid for grid in self._grids if counts[0] <= grid.area <= limit)
            yield tiles.best_grid(picture, grids, self._side)

    def _image(self, picture: tiles.WidthHeight, grid: Grid) -> PromptReplacement:
        # A grid of one tile is the global view again, which is sent and encoded once.
        views = dict.fromkeys((_UNTILED, grid))
        grids = tuple((view.down, view.across) for view in views)
        fits = tuple(self._padded(picture, view) for view in views)
        target = ImageTarget(self._side, self._side, "bicubic", grids, fits)
        encoder_input = EncoderInput("image", target, self._token_id, arrangement=grid)
        return PromptReplacement(
            (EmbeddingRun(0, self._model.num_embeddings(*grid)),), (encoder_input,)
        )

    def _video(self, picture: tiles.WidthHeight, sample: FrameSample) -> PromptReplacement:
        target = sample.target("bicubic", self._padded(picture, _UNTILED))
        parts = (EmbeddingRun(0, self._frames.num_embeddings), "\n") * sample.count
        return PromptReplacement(parts[:-1], (EncoderInput("video", target, self._token_id),))

    def _padded(self, picture: tiles.WidthHeight, grid: Grid) -> Fit:
        """As Pillow's `ImageOps.pad`, which rounds half a pixel of margin to the even side."""
        (width, height), across, down = picture, grid.across * self._side, grid.down * self._side
        spare_x = across - min(across, max(1, round(width / height * down)))
        spare_y = down - min(down, max(1, round(height / width * across)))
        left, top = round(spare_x / 2), round(spare_y / 2)
        return Fit(margins=(left, top, spare_x - left, spare_y - top), colour=self._colour)
