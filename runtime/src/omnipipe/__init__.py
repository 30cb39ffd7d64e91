"""Serving for models that see, hear and speak."""

__version__ = "0.1.0"
