"""LLaVA-NeXT on a Qwen, as llava-next-72b-hf is, but with features from two layers of the tower."""

from testbed.tiny import llava_next, llavas


def write(folder, seed):
    llavas.checkpoint(
        folder,
        seed,
        "LlavaNext",
        llavas.qwen_tokenizer(folder, "<image>"),
        template=llavas.chatml("image"),
        text={"model_type": "qwen2", "rope_theta": 1e6},
        vision=llavas.CLIP_TOWER,
        images=llava_next.IMAGES,
        processor=llavas.CLIP_ROWS,
        vision_feature_layer=[-2, -1],
    )
