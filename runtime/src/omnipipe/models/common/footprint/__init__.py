"""The sizes of a model's parts, worked out from its configs with neither torch nor weights."""

from collections.abc import Callable
from dataclasses import dataclass

from omnipipe.models.common.footprint.decoder import DecoderFootprint
from omnipipe.models.common.footprint.encoder import EncoderFootprint
from omnipipe.models.common.speech import TalkerMemory


@dataclass(frozen=True)
class Footprint:
    decoder: DecoderFootprint
    encoders: EncoderFootprint
    talker: Callable[[int, int], TalkerMemory] | None = None
    """Takes the context length and the bytes of one value."""
