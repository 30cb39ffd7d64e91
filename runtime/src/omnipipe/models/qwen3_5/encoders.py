"""Qwen3.5's vision encoder, which is Qwen3-VL's without deepstack."""

from transformers import AutoModel, PreTrainedConfig, Qwen3_5Config, Qwen3_5MoeConfig

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.encoders import PatchEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.qwen3_5.config import DENSE
from omnipipe.models.qwen3_vl import config
from omnipipe.models.qwen3_vl.encoders import VISION


def whole_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    content = checkpoint.json("config.json")
    kind = Qwen3_5Config if content["model_type"] == DENSE else Qwen3_5MoeConfig
    whole: PreTrainedConfig = kind.from_dict(content)
    return whole


class Qwen35Encoders(PatchEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        theirs = whole_config(loader.checkpoint).vision_config
        vision = loader.load(
            lambda: AutoModel.from_config(theirs, trust_remote_code=False), VISION, whole=True
        )
        ours = config.model(loader.checkpoint).vision_config
        super().__init__(vision, ours, image_processor(loader.checkpoint))
