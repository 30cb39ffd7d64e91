"""The tiny Qwen3-VL MoE as a fine-tune would be: loaded by transformers and saved again."""

import tempfile
from pathlib import Path

from testbed.tiny import qwen3_vl_moe


def write(folder, seed):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    with tempfile.TemporaryDirectory() as published:
        qwen3_vl_moe.write(Path(published), seed)
        for part in (AutoModelForImageTextToText, AutoProcessor):
            part.from_pretrained(published).save_pretrained(folder)
