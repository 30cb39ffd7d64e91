"""SGLang's real command line, parsed in another process: importing SGLang patches transformers."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from testbed import needs, sglang_cpu, tiny

pytestmark = [pytest.mark.slow, pytest.mark.sglang]

SCRIPT = """
import json, sys
from pathlib import Path
from omnipipe.checkpoint import Checkpoint
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError
from omnipipe.protocol.settings import ThinkerSettings
from omnipipe.thinker.engines.interface import EngineConfig
from omnipipe.thinker.engines.sglang.compat.frontend.arguments import command_line
from omnipipe.thinker.hardware import choose

def parse(gpus, given, dtype="auto", folder=sys.argv[1]):
    checkpoint = Checkpoint(Path(folder), "tiny", "")
    family = family_of(checkpoint)
    settings = ThinkerSettings(engine="sglang", gpus=gpus, dtype=dtype)
    hardware = choose(settings, visible_gpus=8).for_checkpoint("bfloat16")
    dimensions = family.dimensions(checkpoint)
    config = EngineConfig(settings, checkpoint, family, dimensions, hardware, None)
    try:
        return vars(command_line(config, given))
    except StartError as error:
        return {"refused": error.failure.name, "message": error.message}

print(json.dumps({name: parse(*case) for name, case in json.load(sys.stdin).items()}, default=str))
"""

QUANTISED = ["fp8 on a gpu", "fp8 on a cpu", "asymmetric gptq"]
GIVEN = ["--mem-fraction-static=0.7", "--max-running-requests", "5"]
REFUSED = [
    "--no-such-option=1",
    "--tp-size=2",
    "--dtype=float16",
    "--context-length=99",
    "--model-path=/elsewhere",
    "--trust-remote-code",
    "--allow-auto-truncate",
    "--dp-size=2",
    "--mm-feature-transport=cuda_ipc",
    "--speculative-algorithm=NGRAM",
    "--max-queued-requests=4",
    "--cuda-graph-backend-prefill=breakable",
    '--cuda-graph-config={"prefill": {"backend": "breakable"}}',
]


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    cases = {"cpu": (0, []), "gpus": (4, []), "given": (1, GIVEN)}
    cases["float32"] = (1, [], "float32")
    cases["float32 given"] = (1, ["--attention-backend=torch_native"], "float32")
    gemma = ("auto", str(tiny.checkpoint("gemma3")))
    cases["gemma"] = (1, [], *gemma)
    cases["gemma in chunks"] = (1, ["--chunked-prefill-size=4096"], *gemma)
    cases |= {k: (1, [], "auto", str(tiny.checkpoint(k))) for k in ("gemma4", "gemma4_moe")}
    pools = {"states": [], "states for 5": GIVEN, "12 states": ["--max-mamba-cache-size=12"]}
    cases |= {k: (1, v, "auto", str(tiny.checkpoint("qwen3_5"))) for k, v in pools.items()}
    cases["states in float32"] = (1, [], "float32", str(tiny.checkpoint("qwen3_5")))
    cases |= {argument: (1, [argument]) for argument in REFUSED}
    fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ["lm_head"]}
    configs = fp8, fp8, {"quant_method": "gptq", "sym": False}
    for name, gpus, declared in zip(QUANTISED, (1, 0, 1), configs, strict=True):
        folder = shutil.copytree(tiny.checkpoint("qwen3_omni"), tmp_path_factory.mktemp("q") / "m")
        config = json.loads((folder / "config.json").read_text())
        config["thinker_config"]["quantization_config"] = declared
        (folder / "config.json").write_text(json.dumps(config))
        cases[name] = (gpus, ['--json-model-override-args={"given": 1}'], "auto", str(folder))
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, tiny.checkpoint("qwen3_omni")],
        input=json.dumps(cases).encode(),
        env=os.environ | sglang_cpu.environment() | {"SGLANG_USE_CPU_ENGINE": "1"},
    )
    return json.loads(output.splitlines()[-1])


def test_device_precision_and_tensor_parallelism_follow_the_gpus(parsed):
    for name, expected in {"cpu": ["cpu", "float32", 1], "gpus": ["cuda", "bfloat16", 4]}.items():
        assert [parsed[name][field] for field in ("device", "dtype", "tp_size")] == expected


def test_engine_arguments_pass_through_and_win_over_our_defaults(parsed):
    assert parsed["gpus"]["max_running_requests"] == 128
    assert parsed["given"]["max_running_requests"] == 5
    assert parsed["given"]["mem_fraction_static"] == 0.7


def test_waiting_prefills_are_not_held_back_for_decoding(parsed):
    assert parsed["gpus"]["prefill_decode_interval"] == 0


def test_a_nested_quantization_config_is_lifted_where_there_are_kernels_for_it(parsed):
    on_gpu, on_cpu = (
        json.loads(parsed[name]["json_model_override_args"]) for name in QUANTISED[:2]
    )
    assert on_gpu["quantization_config"] == {"quant_method": "fp8", "activation_scheme": "dynamic"}
    assert on_gpu["given"] == 1
    assert on_cpu["quantization_config"] is None
    assert "sym: false" in parsed[QUANTISED[2]]["message"]


def test_float32_on_a_gpu_gets_attention_kernels_that_take_it(parsed):
    backends = [parsed[name]["attention_backend"] for name in ("gpus", "float32", "float32 given")]
    assert backends == [None, "triton", "torch_native"]


def test_gemma_3_runs_without_chunks_or_a_prefix_cache(parsed):
    fields = ("chunked_prefill_size", "disable_radix_cache")
    assert [parsed["gemma"][field] for field in fields] == [-1, True]
    assert [parsed["gpus"][field] for field in fields] == [None, False]
    assert "inside an image" in parsed["gemma in chunks"]["message"]


def test_gemma_4_keeps_its_pool_for_windows_and_has_chunks_if_its_images_are_causal(parsed):
    fields = ("chunked_prefill_size", "disable_radix_cache")
    fields += ("disable_hybrid_swa_memory", "swa_full_tokens_ratio")
    assert [parsed["gemma4"][field] for field in fields] == [None, False, False, 1]
    assert [parsed["gemma4_moe"][field] for field in fields] == [-1, True, False, 1]


def test_the_pool_of_states_and_the_running_requests_follow_each_other(parsed):
    fields = ("max_running_requests", "max_mamba_cache_size")
    names = ("states", "states for 5", "12 states", "gpus")
    found = [tuple(parsed[name][field] for field in fields) for name in names]
    assert found == [(128, 640), (5, 25), (2, 12), (128, None)]
    assert not parsed["states"]["disable_overlap_schedule"]


def test_linear_attention_on_a_gpu_is_refused_in_float32(parsed):
    assert "--dtype=float32" in parsed["states in float32"]["message"]


def test_a_valid_graph_config_is_refused_as_fixed(parsed):
    assert "cannot be changed here" in parsed[REFUSED[-1]]["message"]


@pytest.mark.parametrize("argument", REFUSED)
def test_an_unknown_or_fixed_argument_is_refused_by_name(parsed, argument):
    assert parsed[argument]["refused"] == "BAD_SETTINGS"
    assert argument.partition("=")[0] in parsed[argument]["message"]


def test_the_manual_names_only_arguments_that_exist(parsed):
    page = (needs.ROOT / "docs/reference/engines.md").read_text()
    table = page[page.index("| arguments | value |") :].split("\n\n")[0]
    named = [
        name for row in table.splitlines() for name in re.findall("`--(.+?)`", row.split("|")[1])
    ]
    assert {name.replace("-", "_") for name in named} - parsed["cpu"].keys() == set()
    assert len(named) > 20
