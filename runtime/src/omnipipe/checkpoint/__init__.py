"""A model's files on this machine, whether they come from a folder, Hugging Face or S3."""

from omnipipe.checkpoint.folder import Checkpoint
from omnipipe.checkpoint.obtaining import obtain

__all__ = ["Checkpoint", "obtain"]
