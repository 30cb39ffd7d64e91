"""LLaVA-NeXT-Video-7B-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny import llava_next
from testbed.tiny.parts import files, llava_common

VICUNA = {
    "model_type": "llama",
    "max_position_embeddings": 4096,
    "rope_scaling": {"type": "linear", "factor": 2.5},
}


def write(folder, seed):
    llava_common.checkpoint(
        folder,
        seed,
        "LlavaNextVideo",
        files.write_sentencepiece(folder, ("<video>", "<image>"), "first", pad_token="<unk>"),
        template=llava_common.vicuna("image", "video"),
        text=VICUNA,
        vision=llava_common.CLIP_TOWER,
        images=llava_next.IMAGES,
        processor=llava_common.CLIP_ROWS,
        image_grid_pinpoints=llava_common.PINPOINTS,
    )
    videos = llava_common.CLIP_PROCESSOR | {"video_processor_type": "LlavaNextVideoVideoProcessor"}
    files.write_json(folder / "video_preprocessor_config.json", videos)
