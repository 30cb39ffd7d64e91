"""llava-v1.6-mistral-7b-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny.parts import files, llava_common

MISTRAL = {
    "model_type": "mistral",
    "max_position_embeddings": 32768,
    "rope_theta": 1e6,
    "sliding_window": None,
}
IMAGES = llava_common.CLIP_PROCESSOR | {
    "image_processor_type": "LlavaNextImageProcessor",
    "image_grid_pinpoints": llava_common.PINPOINTS,
    "do_pad": True,
}


def write(folder, seed):
    llava_common.checkpoint(
        folder,
        seed,
        "LlavaNext",
        files.write_sentencepiece(folder, ("<image>", "<pad>"), "always", pad_token="<pad>"),
        template=llava_common.mistral(),
        text=MISTRAL,
        vision=llava_common.CLIP_TOWER,
        images=IMAGES,
        processor=llava_common.CLIP_ROWS,
        image_grid_pinpoints=llava_common.PINPOINTS,
    )
