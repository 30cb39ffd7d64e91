"""SGLang is told of a slightly longer context than the model has, so that it serves all of it."""

import logging

CONTEXT_MARGIN = 6
"""SGLang refuses a prompt that comes this close to its context length."""


def silence_warning() -> None:
    """SGLang warns of wrong answers in the margin, which the thinker lets no request reach."""
    logger = logging.getLogger("sglang.srt.configs.model_config")
    logger.addFilter(lambda record: "User-specified context_length" not in record.getMessage())
