"""Gemma 3's decoder, for the `transformers` engine."""

from transformers.models.gemma3.modeling_gemma3 import create_masks_for_vision_model

from omnipipe.models.common.language_model import BidirectionalDecoder, TextLanguageModel
from omnipipe.models.common.weights.naming import LLAVA_STYLE
from omnipipe.models.gemma3.encoders import whole_config


class Gemma3LanguageModel(BidirectionalDecoder, TextLanguageModel):
    names = LLAVA_STYLE
    configure = staticmethod(whole_config)
    create_masks = staticmethod(create_masks_for_vision_model)
