"""A model's files on this machine, whether they come from a folder, Hugging Face or S3."""

from omnipipe.checkpoint.folder import Checkpoint
from omnipipe.checkpoint.obtaining import check_unchanged, obtain, with_weights

__all__ = ["Checkpoint", "check_unchanged", "obtain", "with_weights"]
