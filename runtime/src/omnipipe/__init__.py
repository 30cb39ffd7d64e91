"""Serving for models that see, hear and speak.

`__version__` is the only public Python name. Every module is internal: use the commands, the HTTP
API and the resource.
"""

__all__ = ["__version__"]
__version__ = "0.2.0"
