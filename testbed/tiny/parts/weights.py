"""Random weights that are large enough for a wrong row or position to move the logits."""

import copy
import zlib

import numpy as np
from safetensors.numpy import save

from testbed.tiny.parts.files import write_json


def shapes(model_class, config):
    """Each tensor's shape, by its name in a published checkpoint, which keeps experts apart."""
    import torch

    with torch.device("meta"):
        model = model_class(model_class.config_class.from_dict(copy.deepcopy(config)))
    found = {}
    for name, tensor in model.state_dict().items():
        owner, _, last = name.rpartition(".")
        if not owner.endswith(".experts"):
            found[name] = tuple(tensor.shape)
            continue
        experts, rows, columns = tensor.shape
        parts = ("gate_proj", "up_proj") if last == "gate_up_proj" else (last,)
        for expert in range(experts):
            for part in parts:
                found[f"{owner}.{expert}.{part}.weight"] = (rows // len(parts), columns)
    return found


def draw(shapes_by_name, seed):
    return {name: _draw(name, shape, seed) for name, shape in shapes_by_name.items()}


def _draw(name, shape, seed):
    noise = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape)
    if len(shape) == 1:
        values = 0.1 * noise + name.endswith("weight")
    elif "embed_tokens" in name or "codec_embedding" in name:
        values = noise
    else:
        values = noise / np.sqrt(np.prod(shape[1:]))
    return values.astype(np.float32)


def write_file(path, tensors):
    # Not save_file, whose files only their owner can read.
    path.write_bytes(save(tensors, {"format": "pt"}))


def write_shards(folder, tensors, count):
    """Tensors are dealt out in turn, so that every module is spread over all of the shards."""
    names = sorted(tensors)
    weight_map = {}
    for index in range(count):
        shard = f"model-{index + 1:05}-of-{count:05}.safetensors"
        write_file(folder / shard, {name: tensors[name] for name in names[index::count]})
        weight_map |= dict.fromkeys(names[index::count], shard)
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    write_json(
        folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map}
    )
