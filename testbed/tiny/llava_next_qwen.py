"""LLaVA-NeXT on a Qwen, as llava-next-72b-hf is, but with features from two layers of the tower."""

from testbed.tiny import llava_next
from testbed.tiny.parts import llava_common


def write(folder, seed):
    llava_common.checkpoint(
        folder,
        seed,
        "LlavaNext",
        llava_common.qwen_tokenizer(folder, "<image>"),
        template=llava_common.chatml("image"),
        text={"model_type": "qwen2", "rope_theta": 1e6},
        vision=llava_common.CLIP_TOWER,
        images=llava_next.IMAGES,
        processor=llava_common.CLIP_ROWS,
        vision_feature_layer=[-2, -1],
    )
