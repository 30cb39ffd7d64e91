"""DeepSeek-VL2's towers beside SGLang's, and `omnipipe serve` beside transformers' text models."""

import base64
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2Moe

from omnipipe.models.common.weights.loading import ModuleLoader
from testbed import sglang_cpu, tiny
from testbed.needs import ROOT
from testbed.planning import at
from testbed.references.chats import TOLERANCE, Chat, photo, table
from testbed.stack import Tier
from testbed.tiny import deepseek_vl2, deepseek_vl2_plain
from testbed.tiny.parts import files

pytestmark = [pytest.mark.slow, pytest.mark.sglang]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    scratch, head = tmp_path_factory.mktemp("deepseek"), tiny.checkpoint("deepseek_vl2")
    tail = shutil.copytree(head, scratch / "tail")
    config = json.loads((head / "config.json").read_text())
    files.write_json(tail / "config.json", config | {"global_view_pos": "tail"})
    script = [sys.executable, "-m", "tests.models.deepseek_vl2_beside_sglang"]
    variables = os.environ | sglang_cpu.environment() | {"SGLANG_USE_CPU_ENGINE": "1"}
    subprocess.run([*script, head, tail, scratch / "found"], env=variables, cwd=ROOT, check=True)
    return pickle.loads((scratch / "found").read_bytes())


def test_at_the_published_size_the_encoder_is_the_one_that_sglang_builds(found):
    ours, theirs = found["towers"]
    assert ours == theirs


@pytest.mark.parametrize("global_view", ["head", "tail"])
def test_embeddings_are_in_sglangs_order(found, global_view):
    np.testing.assert_allclose(*found[global_view], atol=1e-4)


def test_grids_and_margins_are_the_processors_to_the_pixel(found):
    for size, ours, theirs in found["borders"]:
        assert np.array_equal(ours, theirs), size


def test_an_arrangement_that_does_not_fit_its_tiles_is_refused(found):
    assert all("cannot arrange" in str(each) for each in found["refusals"]), found["refusals"]


def test_answers_and_hidden_states_are_those_of_transformers_latent_attention(found):
    folder = tiny.checkpoint("deepseek_vl2")
    with Tier(
        "serve", folder, "--engine=sglang", "--gpus=0", env=sglang_cpu.environment()
    ) as server:
        check(server, folder, found["head"][1], TOLERANCE)


ON_A_GPU = {
    # Its kernels take only the published sizes of a head.
    "latent attention without RoPE scaling": deepseek_vl2.LATENT
    | {"rope_scaling": None, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    | {"qk_nope_head_dim": 128, "v_head_dim": 128},
    "ordinary attention with experts": deepseek_vl2_plain.PLAIN
    | {"num_attention_heads": 1, "num_key_value_heads": 1},
}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="SGLang runs these only on a GPU")
@pytest.mark.parametrize("name", ON_A_GPU)
def test_what_sglang_cannot_run_on_a_cpu(found, tmp_path, name):
    deepseek_vl2.write(tmp_path, 0, ON_A_GPU[name])
    with Tier("serve", tmp_path, "--gpus=1", "--engine-args=--max-total-tokens=8192") as server:
        check(server, tmp_path, found["head"][1], 0.25)  # in bfloat16


def check(server, folder, rows, tolerance):
    reply = server.client.chat.completions.create(
        model=server.client.models.list().data[0].id,
        messages=Chat((photo("cat"), "Find <|ref|>the cat<|/ref|>.")).messages(),
        max_tokens=4,
        temperature=0,
        logprobs=True,
        extra_body={"return_token_ids": True, "return_outputs": ["hidden_states"]},
    )
    (choice,), model = reply.choices, text_model(folder)
    ids = torch.tensor(reply.prompt_token_ids + choice.token_ids[:-1])
    shown = ids == ids.mode().values
    embeddings = model.model.embed_tokens(ids)
    embeddings[shown] = torch.tensor(rows)
    expected = model(inputs_embeds=embeddings[None], output_hidden_states=True)

    logprobs = [token.logprob for token in choice.logprobs.content]
    wanted = table(expected.logits[0, -4:], choice.token_ids)[:, 0]
    np.testing.assert_allclose(logprobs, wanted, atol=tolerance, rtol=0)
    packed = choice.outputs["hidden_states"]
    hidden = np.frombuffer(base64.b64decode(packed["data"]), packed["dtype"])
    wanted = expected.hidden_states[1][0, shown]
    np.testing.assert_allclose(hidden.reshape(packed["shape"]), wanted, atol=tolerance, rtol=0)


def text_model(folder):
    """The same weights in DeepSeek-V3, or in a Llama with DeepSeek-V2's experts; RoPE unscaled."""
    text = json.loads((folder / "config.json").read_text())["language_config"]
    text = {key: text[key] for key in text.keys() - {"model_type", "rope_scaling", "auto_map"}}

    def build():
        if text.get("use_mla", True):
            return transformers.DeepseekV3ForCausalLM(transformers.DeepseekV3Config(**text))
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**text))
        routing = transformers.DeepseekV2Config(**text | {"kv_lora_rank": 1})
        for layer in model.model.layers[text["first_k_dense_replace"] :]:
            layer.mlp = DeepseekV2Moe(routing)
        return model

    model = ModuleLoader(at(folder), "cpu").load(build, "language")
    # The routers' biases are buffers, which the loader leaves at zero.
    for shard in folder.glob("*.safetensors"):
        saved = load_file(shard)
        for name, buffer in model.named_buffers("language"):
            buffer.copy_(saved.get(name, buffer))
    return model
