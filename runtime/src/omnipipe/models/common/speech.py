"""How much speech one thinker takes on at once, and the memory for it. Needs no torch."""

from dataclasses import dataclass

MAX_UTTERANCES = 32
"""The most answers that are spoken at once."""
MAX_FRAMES = 32_768
"""The most codec frames in one answer."""
CHUNK_FRAMES = 4
"""The frames that are turned into sound together, which is 0.32 s with Qwen3-Omni."""
_TOKENS_PER_UTTERANCE = 6144
"""The default `max_frames` of 4,096, and a prompt of 2,048 tokens."""


def room_tokens(context_length: int) -> int:
    """The size of the talker's KV cache: enough for a full batch, or for the longest answer."""
    return max(MAX_UTTERANCES * _TOKENS_PER_UTTERANCE, context_length + 2 * MAX_FRAMES)


@dataclass(frozen=True)
class TalkerMemory:
    """Bytes on the talker's device."""

    weights: int
    kv: int
    working: int
    """CUDA graphs and activations."""

    @property
    def total(self) -> int:
        return self.weights + self.kv + self.working
