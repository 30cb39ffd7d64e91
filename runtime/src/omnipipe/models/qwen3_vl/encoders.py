"""Qwen3-VL's vision encoder."""

from transformers import PreTrainedConfig, Qwen3VLConfig, Qwen3VLMoeConfig, Qwen3VLVisionModel

from omnipipe.checkpoint import Checkpoint
from omnipipe.models.common.patches.config import image_processor
from omnipipe.models.common.patches.encoders import PatchEncoders
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.qwen3_vl import config

VISION = "model.visual"


def whole_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    content = checkpoint.json("config.json")
    dense = content["model_type"] == Qwen3VLConfig.model_type
    whole: PreTrainedConfig = (Qwen3VLConfig if dense else Qwen3VLMoeConfig).from_dict(content)
    return whole


class Qwen3VLEncoders(PatchEncoders):
    def __init__(self, loader: ModuleLoader) -> None:
        ours, whole = config.model(loader.checkpoint).vision_config, whole_config(loader.checkpoint)
        # The two architectures have the same encoder.
        vision = loader.load(lambda: Qwen3VLVisionModel(whole.vision_config), VISION, whole=True)
        super().__init__(vision, ours, image_processor(loader.checkpoint))
