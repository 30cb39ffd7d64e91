"""The sizes of Qwen3-Omni's parts, from its configs."""

from dataclasses import replace
from functools import partial

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.footprint import Footprint
from omnipipe.models.common.footprint.decoder import Decoder
from omnipipe.models.common.footprint.encoder import deepstack_encoder, layer_parameters, linear
from omnipipe.models.common.footprint.sections import Size, read_section
from omnipipe.models.qwen3_omni import config
from omnipipe.models.qwen3_omni.talker.memory import talker_memory


class _Audio(config.Qwen3OmniAudioConfig, frozen=True):
    encoder_layers: Size = 32
    d_model: Size = 1280
    encoder_ffn_dim: Size = 5120
    downsample_hidden_size: Size = 480
    output_dim: Size = 3584

    @property
    def parameters(self) -> int:
        hidden, channels = self.d_model, self.downsample_hidden_size
        convolutions = linear(9, channels) + 2 * linear(9 * channels, channels)
        convolutions += channels * -(-self.num_mel_bins // 8) * hidden
        layers = self.encoder_layers * layer_parameters(hidden, self.encoder_ffn_dim)
        head = 2 * hidden + linear(hidden, hidden) + linear(hidden, self.output_dim)
        return convolutions + layers + head

    @property
    def values(self) -> int:
        """The peak is the first convolution's output, before and after its activation."""
        inputs = self.num_mel_bins * self.chunk
        chunk = 2 * self.downsample_hidden_size * inputs // 4 + 3 * inputs
        return -(-chunk // self.num_embeddings(self.chunk))


def footprint(checkpoint: Checkpoint) -> Footprint:
    text = read_section(checkpoint, "thinker_config.text_config", Decoder)
    audio = read_section(checkpoint, "thinker_config.audio_config", _Audio)
    vision = deepstack_encoder(checkpoint, "thinker_config.vision_config", 3584 * 3584)
    return Footprint(
        text.footprint(("thinker.model", "model"), text.tensors(tied=False, qk_norm=True)),
        replace(vision, parameters=vision.parameters + audio.parameters, audio_values=audio.values),
        partial(talker_memory, checkpoint) if config.dimensions(checkpoint).speaks else None,
    )
