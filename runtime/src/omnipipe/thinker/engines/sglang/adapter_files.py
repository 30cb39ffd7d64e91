"""An adapter on its way to SGLang's schedulers, which load it from a folder."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import save_file

from omnipipe.thinker.engines.interface import LoraUpdate

WEIGHTS = "updates.safetensors"


def write(folder: Path, updates: Mapping[str, LoraUpdate]) -> None:
    """The updates hold their scales already, so alpha equals the rank."""
    rank = max((len(update.a) for update in updates.values()), default=1)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": []}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    factors = {f"{name}.a": update.a for name, update in updates.items()}
    save_file(
        factors | {f"{name}.b": update.b for name, update in updates.items()}, folder / WEIGHTS
    )
