"""LLaVA-NeXT-Video-7B-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny import files, llava_next, llavas

VICUNA = {
    "model_type": "llama",
    "max_position_embeddings": 4096,
    "rope_scaling": {"type": "linear", "factor": 2.5},
}


def write(folder, seed):
    llavas.checkpoint(
        folder,
        seed,
        "LlavaNextVideo",
        files.write_sentencepiece(folder, ("<video>", "<image>"), "first", pad_token="<unk>"),
        template=llavas.vicuna("image", "video"),
        text=VICUNA,
        vision=llavas.CLIP_TOWER,
        images=llava_next.IMAGES,
        processor=llavas.CLIP_ROWS,
        image_grid_pinpoints=llavas.PINPOINTS,
    )
    videos = llavas.CLIP_PROCESSOR | {"video_processor_type": "LlavaNextVideoVideoProcessor"}
    files.write_json(folder / "video_preprocessor_config.json", videos)
