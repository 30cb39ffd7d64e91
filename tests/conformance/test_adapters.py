"""An adapter of every layer that may be changed, for each family, against PEFT.

A thinker that serves adapters has SGLang wrap its layers, so the other tests would no longer check
the plain ones. It is therefore set up for them only with `ADAPTERS=1 make conformance`.
"""

import contextlib
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.registry import family_of
from testbed import adapters, tiny
from testbed.planning import at
from testbed.references.chats import TOLERANCE
from tests.conformance.examination import TOKENS
from tests.conformance.stage import WITH_ADAPTERS

pytestmark = pytest.mark.slow
ENGINES = WITH_ADAPTERS


def test_an_adapter_gives_the_references_logprobs(examination, stage, subject, engine, tmp_path):
    checkpoint, make_chat = at(tiny.checkpoint(subject.checkpoint)), subject.all_chats["an image"]
    adaptable = Adaptable.of(family_of(checkpoint).footprint(checkpoint).decoder)
    chat, plan, reading, _ = examination.case(make_chat)

    def ask():
        with stage.serving("tuned", tmp_path):
            return chat.ask(SimpleNamespace(client=stage.client, model="tuned"), TOKENS)

    if "transformers" in subject.engines:
        layers = r"(model|.*(language|text)_model)\.layers\.\d+"
        targets = rf"{layers}\.({'|'.join(map(re.escape, adaptable.kinds))})"
        # For Qwen3-Omni, PEFT keeps only the pattern's last names, which the encoder has too.
        config = {"r": 4, "target_modules": targets, "exclude_modules": r"audio_tower\..*"}
        adapters.write_random(examination.oracle.model, tmp_path, **config)
        answer = ask()
        with adapters.applied(examination.oracle.model, tmp_path):
            expected = reading.logprobs(answer.token_ids)
    else:  # PEFT needs a model that transformers has
        merged = write_with_merged(checkpoint.folder, adaptable, tmp_path)
        answer = ask()
        with contextlib.closing(subject.oracle(merged)) as oracle:
            expected = oracle.read(chat, plan).logprobs(answer.token_ids)
    np.testing.assert_allclose(answer.logprobs, expected, atol=TOLERANCE, rtol=0)
    base = examination.agreed(stage, make_chat)
    assert np.abs(base.logprobs[0] - answer.logprobs[0]).max() > 10 * TOLERANCE


def write_with_merged(base, adaptable, folder):
    """Writes an adapter of scale 1, and returns a copy of the base with the adapter merged in."""
    torch.manual_seed(0)
    merged, factors = shutil.copytree(base, folder / "merged"), {}
    for shard in merged.glob("*.safetensors"):
        tensors = {name: each.clone() for name, each in load_file(shard).items()}
        for name, weight in tensors.items():
            module = name.removesuffix(".weight")
            if module[module.find("layers.") :] in adaptable.shapes:
                a, b = torch.randn(8, weight.shape[1]) / 10, torch.randn(len(weight), 8) / 10
                factors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
                weight += b @ a
        save_file(tensors, shard, {"format": "pt"})
    assert len(factors) == 2 * len(adaptable.shapes)
    save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    return merged
