"""Janus's Llama, for the `transformers` engine."""

from omnipipe.models.common.language_model import TextLanguageModel
from omnipipe.models.janus.config import NAMES
from omnipipe.models.janus.encoders import whole_config


class JanusLanguageModel(TextLanguageModel):
    names = NAMES
    configure = staticmethod(whole_config)
