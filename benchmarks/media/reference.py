"""The usual way: qwen-omni-utils, reading video with decord, and transformers' processor."""

from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from omnipipe.protocol.prompt import Kind
from testbed import tiny

NAME = "qwen-omni-utils and transformers"
PATCH = 16
TENSORS = {"image": "pixel_values", "video": "pixel_values_videos", "audio": "input_features"}


@cache
def parts() -> tuple[Any, Any]:
    """Imported late, so that a process which measures omnipipe has no torch in it."""
    from qwen_omni_utils import process_mm_info
    from transformers import AutoProcessor

    return process_mm_info, AutoProcessor.from_pretrained(tiny.checkpoint("qwen3_omni"))


def prepare(path: Path, kind: Kind) -> tuple[Any, Any]:
    """The processor's tensor, and the pixels or samples that it was given."""
    read, processor = parts()
    turns = [{"role": "user", "content": [{"type": kind, kind: str(path)}]}]
    audio, images, videos = read(turns, use_audio_in_video=False, image_patch_size=PATCH)
    text = getattr(processor, f"{kind}_token")
    inputs = processor(text=text, audio=audio, images=images, videos=videos, return_tensors="pt")
    return inputs[TENSORS[kind]], (audio or images or videos)[0]


def result(path: Path, kind: Kind) -> tuple[NDArray[Any], int]:
    """What the reference makes of a file, in omnipipe's layout, and the bytes of its tensor."""
    tensor, given = prepare(path, kind)
    if kind == "audio":
        return tensor[0].numpy().T, tensor.nbytes
    pixels = (
        np.asarray(given)[None] if kind == "image" else given.byte().permute(0, 2, 3, 1).numpy()
    )
    # The tensor holds an image twice, to fill a pair of frames.
    if tensor.numel() != pixels.size * (2 if kind == "image" else 1):
        raise RuntimeError(f"the processor has scaled {path.name} a second time")
    return pixels, tensor.nbytes


def decode_only(path: Path, kind: Kind) -> None:
    """Every pixel or sample decoded and dropped: Pillow for an image, and otherwise FFmpeg."""
    if kind == "image":
        with Image.open(path) as picture:
            picture.load()
        return
    with av.open(path) as container:
        container.streams[0].codec_context.thread_count = 1
        for _ in container.decode():
            pass
