"""Qwen3-Omni with random bfloat16 weights, for measuring speed and memory with no download.

The thinker's experts, 54 of the 66 GiB, are left as holes in a sparse file: they read as zeros and
take no disk. Its routers are random, so a GPU runs the same kernels over as many bytes.
"""

import functools
import json
import math
import struct
import zlib

import torch

from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.protocol.prompt import Prompt, Speech
from testbed.planning import at
from testbed.tiny.parts import files, weights
from testbed.tiny.qwen3_omni import write_configs

_BLOCK = 2**22 + 1
"""The values that are drawn once and then repeated. It is odd, so that rows do not repeat."""


def write(folder, full_size=True, prefixes=("",)):
    """A checkpoint with the tensors whose names start with one of `prefixes`."""
    from transformers import Qwen3OmniMoeForConditionalGeneration

    config = write_configs(folder, full_size) | {"dtype": "bfloat16"}
    files.write_json(folder / "config.json", config)
    shapes = weights.shapes(Qwen3OmniMoeForConditionalGeneration, config)
    shapes = {name: shape for name, shape in shapes.items() if name.startswith(prefixes)}
    tensors, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        tensors[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (start, end)}
    header = json.dumps({"__metadata__": {"format": "pt"}, **tensors}).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        data = file.write(struct.pack("<Q", len(header)) + header)
        for name, shape in shapes.items():
            if name == "thinker.lm_head.weight":  # control tokens keep a logit of zero
                shape = (config["im_start_token_id"] - 1, shape[1])
            if not (name.startswith("thinker.") and ".experts." in name):
                file.seek(data + tensors[name]["data_offsets"][0])
                file.writelines(part.view(torch.uint8).numpy() for part in _values(name, shape))
        file.truncate(data + end)


def _values(name, shape):
    if len(shape) == 1:
        yield torch.full(shape, name.endswith("weight"), dtype=torch.bfloat16)
        return
    is_table = "embed_tokens" in name or "codec_embedding" in name
    block = _block(1 if is_table else math.prod(shape[1:]))
    start, left = zlib.crc32(name.encode()) % _BLOCK, math.prod(shape)
    while left:
        yield (part := block[start : start + left])
        start, left = 0, left - len(part)


@functools.lru_cache(8)
def _block(fan_in):
    noise = torch.randn(_BLOCK, generator=torch.Generator().manual_seed(0))
    return (noise / math.sqrt(fan_in)).bfloat16()


def talker(folder, device, full_size=True):
    """A talker by itself, from a checkpoint that is written to `folder`."""
    from omnipipe.models.qwen3_omni.talker.model import Qwen3OmniTalker

    write(folder, full_size, ("talker.", "code2wav.", "thinker.model.embed_tokens."))
    return Qwen3OmniTalker(ModuleLoader(at(folder), device, torch.bfloat16))


def begin(runner, tokens, frames):
    """An utterance whose prompt is this many tokens of text, as the talker counts them."""
    ids = runner.talker.warm_up_prompt.token_ids
    prompt = Prompt([*ids[:2], *[0] * (tokens - 10), *ids[-4:]])
    return runner.begin(prompt, Speech("ethan", frames), seed=0)


def speak(runner, tokens, frames):
    """The chunks of such an utterance."""

    async def text():
        yield 0

    return runner.speak(begin(runner, tokens, frames), torch.empty(0), text(), audio=True)
