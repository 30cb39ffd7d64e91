"""llava-onevision-qwen2-0.5b-ov-hf, shrunk in depth, width and vocabulary. Its head is tied."""

from testbed.tiny.parts import files, llava_common

PIXELS = {
    "size": {"height": 384, "width": 384},
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "resample": 3,
    "do_pad": True,
}
SIGLIP = {
    "model_type": "siglip_vision_model",
    "image_size": 384,
    "patch_size": 14,
    "vision_use_head": False,
}


def write(folder, seed):
    llava_common.checkpoint(
        folder,
        seed,
        "LlavaOnevision",
        llava_common.qwen_tokenizer(folder, "<image>", "<video>"),
        template=llava_common.chatml("image", "video"),
        text={"model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True},
        vision=SIGLIP,
        images=PIXELS | {"image_processor_type": "LlavaOnevisionImageProcessor"},
        processor={"num_image_tokens": 729, "vision_feature_select_strategy": "full"},
        tie_word_embeddings=False,
    )
    videos = PIXELS | {"video_processor_type": "LlavaOnevisionVideoProcessor"}
    files.write_json(folder / "video_preprocessor_config.json", videos)
