"""llava-v1.6-mistral-7b-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny import files, llavas

MISTRAL = {
    "model_type": "mistral",
    "max_position_embeddings": 32768,
    "rope_theta": 1e6,
    "sliding_window": None,
}
IMAGES = llavas.CLIP_PROCESSOR | {
    "image_processor_type": "LlavaNextImageProcessor",
    "image_grid_pinpoints": llavas.PINPOINTS,
    "do_pad": True,
}


def write(folder, seed):
    llavas.checkpoint(
        folder,
        seed,
        "LlavaNext",
        files.write_sentencepiece(folder, ("<image>", "<pad>"), "always", pad_token="<pad>"),
        template=llavas.mistral(),
        text=MISTRAL,
        vision=llavas.CLIP_TOWER,
        images=IMAGES,
        processor=llavas.CLIP_ROWS,
        image_grid_pinpoints=llavas.PINPOINTS,
    )
