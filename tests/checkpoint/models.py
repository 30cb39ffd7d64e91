"""A checkpoint's files with no model in them, and short ways to obtain one."""

import json
import subprocess
import sys
import traceback

import numpy as np
import pytest
from safetensors.numpy import save_file

from omnipipe.checkpoint import obtain
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ModelSettings

CONFIGS = {"config.json", "preprocessor_config.json", "tokenizer.json", "chat_template.jinja"}
SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
INDEX = "model.safetensors.index.json"
WEIGHTS = {INDEX, *SHARDS}
UNWANTED = ("README.md", "modeling.py", "pytorch_model.bin", "consolidated.safetensors")


def write_model(folder, seed=0, shard_bytes=4096):
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    for name in (*CONFIGS, *UNWANTED, "onnx/config.json", "onnx/model.safetensors"):
        (folder / name).write_text(json.dumps({"name": name}))
    random = np.random.default_rng(seed)
    for name in SHARDS:
        save_file({name: np.frombuffer(random.bytes(shard_bytes), np.uint8)}, folder / name)
    (folder / INDEX).write_text(json.dumps({"weight_map": {name: name for name in SHARDS}}))
    return folder


def get(source, cache=None, weights=True, **settings):
    chosen = ModelSettings(source=str(source), model_cache=cache and str(cache), **settings)
    return obtain(chosen, weights=weights)


def refusal(source, cache=None, **options):
    """The failure's name, and all that a traceback of it would print."""
    with pytest.raises(StartError) as caught:
        get(source, cache, **options)
    return caught.value.failure.name, "".join(traceback.format_exception(caught.value))


def start_getting(source, cache):
    """Another process that obtains the weights, and prints its folder."""
    script = (
        "import sys; from omnipipe.checkpoint import obtain;"
        "from omnipipe.protocol.settings import ModelSettings as S;"
        "print(obtain(S(source=sys.argv[1], model_cache=sys.argv[2]), weights=True).folder)"
    )
    command = [sys.executable, "-c", script, source, str(cache)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def contents(folder, names=None):
    return {name: (folder / name).read_bytes() for name in names or names_in(folder)}


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def partial_files(cache):
    return list(cache.glob("*/blobs/*.incomplete"))
