"""The talker's device memory, worked out from config.json without torch."""

from msgspec import Struct

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.speech import MAX_UTTERANCES, TalkerMemory, room_tokens
from omnipipe.protocol.units import MiB

PAGE_TOKENS = 256
PREFILL_TOKENS = 1024
PREFILL_BYTES = 512 * MiB
"""The activations of one prefill step, which is the only work outside the CUDA graphs."""
_GRAPH_BYTES = 1024 * MiB
"""The CUDA graphs, the activations that they share, and the vocoder's state."""


class _DecoderSizes(Struct, frozen=True):
    num_hidden_layers: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int = 0
    vocab_size: int = 0

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def parameters(self, mlp_size: int) -> int:
        attention = 2 * (self.num_attention_heads + self.num_key_value_heads) * self.head_size
        return self.num_hidden_layers * self.hidden_size * (attention + 3 * mlp_size)


class _MoeDecoderSizes(_DecoderSizes, frozen=True, kw_only=True):
    num_experts: int
    moe_intermediate_size: int
    shared_expert_intermediate_size: int


class _TalkerSizes(Struct, frozen=True):
    text_config: _MoeDecoderSizes
    code_predictor_config: _DecoderSizes
    num_code_groups: int
    thinker_hidden_size: int


class _Code2WavSizes(_DecoderSizes, frozen=True, kw_only=True):
    codebook_size: int
    num_quantizers: int
    decoder_dim: int
    upsample_rates: list[int]
    upsampling_ratios: list[int]


class _SpeechSizes(Struct, frozen=True):
    talker_config: _TalkerSizes
    code2wav_config: _Code2WavSizes


def num_pages(tokens: int) -> int:
    """Each utterance may leave its last page partly empty, and one page is for padding."""
    return tokens // PAGE_TOKENS + MAX_UTTERANCES + 1


def talker_memory(checkpoint: Checkpoint, context_length: int, itemsize: int) -> TalkerMemory:
    """The weights leave out norms and biases, which are under 0.1% of them."""
    config = checkpoint.read("config.json", _SpeechSizes)
    text = config.talker_config.text_config
    parameters = _talker_parameters(config.talker_config) + _vocoder_parameters(
        config.code2wav_config
    )
    per_token = 2 * text.num_hidden_layers * text.num_key_value_heads * text.head_size
    kv = num_pages(room_tokens(context_length)) * PAGE_TOKENS * per_token
    return TalkerMemory(parameters * itemsize, kv * itemsize, PREFILL_BYTES + _GRAPH_BYTES)


def _talker_parameters(config: _TalkerSizes) -> int:
    text, predictor = config.text_config, config.code_predictor_config
    experts = text.num_experts * text.moe_intermediate_size + text.shared_expert_intermediate_size
    routers = text.num_hidden_layers * text.hidden_size * text.num_experts
    projections = 2 * text.intermediate_size * (config.thinker_hidden_size + text.hidden_size)
    codes = text.vocab_size + (config.num_code_groups - 1) * predictor.vocab_size
    decoders = text.parameters(experts) + predictor.parameters(predictor.intermediate_size)
    return decoders + routers + projections + 2 * codes * text.hidden_size


def _vocoder_parameters(config: _Code2WavSizes) -> int:
    hidden, channels = config.hidden_size, config.decoder_dim
    total = config.parameters(config.intermediate_size)
    total += hidden * (config.codebook_size * config.num_quantizers + 7 * channels)
    total += sum(hidden**2 * (ratio + 8) for ratio in config.upsampling_ratios)
    for rate in config.upsample_rates:
        # A transposed convolution halves the channels; three residual units follow it.
        channels //= 2
        total += channels**2 * (4 * rate + 3 * (7 + 1))
    return total
