"""llava-1.5-7b-hf, shrunk in depth, width and vocabulary."""

from testbed.tiny.parts import files, llava_common


def write(folder, seed):
    llava_common.checkpoint(
        folder,
        seed,
        "Llava",
        files.write_sentencepiece(folder, ("<image>", "<pad>"), "first", pad_token="<pad>"),
        template=llava_common.vicuna("image"),
        text={"model_type": "llama", "max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        vision=llava_common.CLIP_TOWER,
        images=llava_common.CLIP_PROCESSOR | {"image_processor_type": "CLIPImageProcessor"},
        processor=llava_common.CLIP_ROWS,
    )
