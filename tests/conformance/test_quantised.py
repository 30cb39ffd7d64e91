"""Quantised checkpoints, and tensor parallelism, on real SGLang."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from testbed import quantised, sglang_cpu
from testbed.needs import ROOT
from tests.thinker.engines.test_prompt_logprobs import check, scored
from tests.thinker.oracle import Oracle, agree, agree_together, audio, image, video
from tests.thinker.process import ThinkerProcess

pytestmark = [pytest.mark.slow, pytest.mark.sglang]

SCHEMES = ("fp8", "awq", "gptq", "ct-int4")
MODELOPT = ("modelopt-fp8", "modelopt-nvfp4")
EXPERTS = ("qwen3_omni", "deepseek_vl2")
OTHERS = ("qwen3_vl", "qwen3_5", "smolvlm", "gemma3", "llava_onevision", "janus", "moss_vl")
CASES = [
    *(f"{name}:{scheme}" for name in (*EXPERTS, *OTHERS) for scheme in SCHEMES),
    *("qwen3_omni:ct-fp8-channel", "qwen3_omni:auto-round", "qwen3_omni_wide:fp8-128"),
    "smolvlm:ct-int4-asymmetric",
    *(f"{name}:{scheme}" for name in ("qwen3_omni", "smolvlm") for scheme in MODELOPT),
    "qwen3_5_moe:fp8",
    *("qwen3_vl_moe:fp8", "qwen3_vl_resaved:fp8", "deepseek_vl2_plain:fp8"),
    *("gemma4:fp8", "gemma4:ct-int4", "gemma4_moe:fp8", "gemma4_unified:awq"),
]
UNFUSABLE = ("qwen3_omni:modelopt-nvfp4-unfusable", "smolvlm:modelopt-nvfp4-unfusable")
KV = [f"{name}:kv" for name in ("llava_onevision", "deepseek_vl2_plain", "smolvlm", "qwen3_5")]
BFLOAT16_ERROR = 2**-6
"""Of the largest weight: both the scale and the float copy's weight are rounded to 8 bits."""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("packed")
    variables = {"SGLANG_USE_CPU_ENGINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [
            sys.executable,
            "-m",
            "tests.conformance.packed_weights",
            scratch,
            *CASES,
            *UNFUSABLE,
            *KV,
        ],
        env=os.environ | sglang_cpu.environment() | variables,
        cwd=ROOT,
        check=True,
    )
    return json.loads((scratch / "results.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_sglangs_layers_hold_the_checkpoints_weights_packed_or_dequantised(filled, case):
    assert isinstance(filled[case], dict), filled[case]
    packed, dequantised = filled[case]["packed"], filled[case]["dequantised"]
    assert dequantised == {"error": 0, "packed": []}
    assert packed["error"] < BFLOAT16_ERROR
    assert any(layer.endswith("o_proj") for layer in packed["packed"])
    assert not {"0.self_attn.qkv_proj", "0.mlp.down_proj", "0.mlp.experts"} & {*packed["packed"]}
    name = case.partition(":")[0]
    if name.startswith("qwen3_5"):
        assert "2.linear_attn.in_proj_qkvz" in packed["packed"]
    if name in (*EXPERTS, "qwen3_omni_wide", "qwen3_vl_resaved") or name.endswith("_moe"):
        assert ("1.moe.experts" if name == "gemma4_moe" else "1.mlp.experts") in packed["packed"]


@pytest.mark.parametrize("case", UNFUSABLE)
def test_nvfp4_matrices_whose_global_scales_differ_are_not_fused_packed(filled, case):
    assert isinstance(filled[case], dict), filled[case]
    found = filled[case]["packed"]
    assert found["error"] < BFLOAT16_ERROR
    assert "1.self_attn.o_proj" in found["packed"]
    assert not {"1.self_attn.qkv_proj", "1.mlp.gate_up_proj", "1.mlp.experts"} & {*found["packed"]}


@pytest.mark.parametrize("case", KV)
def test_modelopts_kv_scales_reach_the_attention_only_with_an_fp8_cache(filled, case):
    assert filled[case] == {"auto": [16, [1, 1]], "bf16": [16, [1, 1]], "fp8_e4m3": [8, [2, 3]]}


def test_a_parameter_or_a_tensor_that_sglang_passes_over_stops_the_start(filled):
    unfilled, unused, asymmetric = filled["refusals"]
    assert "unfilled, such as language_model.model.layers.1.self_attn.o_proj.weight_s" in unfilled
    assert "nothing uses, such as thinker.model.layers.1.self_attn.o_proj.unknown" in unused
    assert "asymmetric compressed-tensors" in asymmetric


def cases_of(oracle):
    shown = [image(1)], [video(2, sound=audio(2)), image(3)], []
    return [oracle.case(oracle.opening(), *media, "what", fps=1.7) for media in shown]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each rank needs a core")
async def test_two_ranks_serve_a_checkpoint_whose_fp8_config_is_nested(tmp_path):
    folder, float_copy = quantised.write(tmp_path, "qwen3_omni", "fp8", "thinker_config")
    oracle, cores = Oracle(float_copy), sorted(os.sched_getaffinity(0))
    variables = {
        "SGLANG_CPU_OMP_THREADS_BIND": f"{cores[0]}|{cores[1]}",
        "SGLANG_NCCL_SO_PATH": str(tmp_path / "absent"),
    }
    arguments, flags = ("--tp-size=2", "--chunked-prefill-size=32"), ["--context-length=4096"]
    with ThinkerProcess("sglang", *arguments, model=folder, flags=flags, env=variables) as thinker:
        assert sum("scheduler" in " ".join(each.cmdline()) for each in thinker.children()) == 2
        cases = cases_of(oracle)
        await agree_together(thinker, oracle, cases, max_tokens=8)
        assert (await agree(thinker, oracle, cases[1])).started.cached_tokens
        check(oracle, cases[1], (await scored(thinker.wire, cases[1]))[0])
        eager = {"stop_token_ids": (9,), "logit_bias": {9: 100.0}}
        assert len((await thinker.wire.ask(cases[0], 9, min_tokens=3, **eager)).ids) == 4


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="quantised kernels need a CUDA GPU")
@pytest.mark.parametrize(
    "scheme",
    ["ct-fp8-channel", "ct-fp8-tensor", "fp8-128", "auto-round", "modelopt-fp8", *SCHEMES[1:]],
)
async def test_sglangs_quantised_kernels_stay_close_to_the_float_copy(tmp_path, scheme):
    folder, float_copy = quantised.write(tmp_path, "qwen3_omni_wide", scheme, "thinker_config")
    oracle = Oracle(float_copy)
    with ThinkerProcess("sglang", "--max-total-tokens=8192", model=folder, gpus=1) as thinker:
        for case in cases_of(oracle):
            answer = await thinker.wire.ask(case, 8, top_logprobs=0)
            expected = oracle.logprobs(case, answer.ids)[range(8), answer.ids]
            # 8-bit activations can send a token to another expert; lost scales are off by far more.
            assert np.median(np.abs(answer.logprobs - expected.numpy())) < 0.3
