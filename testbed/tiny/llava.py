"""llava-1.5-7b-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny import files, llavas


def write(folder, seed):
    llavas.checkpoint(
        folder,
        seed,
        "Llava",
        files.write_sentencepiece(folder, ("<image>", "<pad>"), "first", pad_token="<pad>"),
        template=llavas.vicuna("image"),
        text={"model_type": "llama", "max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        vision=llavas.CLIP_TOWER,
        images=llavas.CLIP_PROCESSOR | {"image_processor_type": "CLIPImageProcessor"},
        processor=llavas.CLIP_ROWS,
    )
