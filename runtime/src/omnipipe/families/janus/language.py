"""Janus's Llama, for the embedded engine."""

from omnipipe.families.janus.config import NAMES
from omnipipe.families.janus.towers import whole_config
from omnipipe.families.weights.decoder import TextLanguage


class Language(TextLanguage):
    names = NAMES
    configure = staticmethod(whole_config)


shapes = Language.needed
