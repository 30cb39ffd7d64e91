"""What omnipipe reads of a Qwen3.5 checkpoint's configs, which have Qwen3-VL's fields."""

from dataclasses import replace

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.configs import Dimensions
from omnipipe.models.qwen3_vl import config as qwen3_vl

DENSE, MOE = "qwen3_5", "qwen3_5_moe"


def dimensions(checkpoint: Checkpoint) -> Dimensions:
    return replace(qwen3_vl.dimensions(checkpoint), recurrent=True)
