"""The estimate of quantised weights, held to the tensors of quantised checkpoints."""

import json

import pytest
from safetensors.torch import load_file

from omnipipe.thinker.memory.estimate import ModelSize
from testbed import quantised as quantised
from testbed.planning import at

pytestmark = pytest.mark.slow

FAMILIES = ("qwen3_vl", "smolvlm", "gemma3", "llava", "janus", "deepseek_vl2", "moss_vl")
UNUSED = ("g_idx", "weight_g_idx", "weight_shape", "input_scale", "weight_scale_2")
"""Not counted: they are dropped at load, or are under 1% of a matrix of a real size."""
LEFT_OUT = ("fp8-128", "ct-fp8-tensor", "modelopt-nvfp4-unfusable")
IGNORE_LISTS = {
    "": ("config.json", "quantization_config", "modules_to_not_convert"),
    "modelopt-fp8": ("hf_quant_config.json", "quantization", "exclude_modules"),
    "modelopt-nvfp4": ("config.json", "quantization_config", "ignore"),
}


@pytest.mark.parametrize(
    ("name", "scheme"),
    [("qwen3_omni", each) for each in quantised.SCHEMES if each not in LEFT_OUT]
    + [(family, "awq") for family in FAMILIES],
)
def test_quantising_saves_what_the_stored_tensors_say(tmp_path, name, scheme):
    folder, float_copy = quantised.write(tmp_path, name, scheme)
    plain = ModelSize.of(at(float_copy))
    decoder, stored = plain.footprint.decoder, load_file(folder / "model.safetensors")
    saved, ignored = 0, []
    for key, weight in load_file(float_copy / "model.safetensors").items():
        module = key.removesuffix(".weight")
        if not (module.startswith(decoder.prefixes) and key.endswith(".weight") and "_proj" in key):
            continue
        parts = {
            k.removeprefix(f"{module}."): t for k, t in stored.items() if k.startswith(f"{module}.")
        }
        if parts.get("weight", weight.char()).dtype == weight.dtype or "kv_b_proj" in key:
            ignored += [module] * ("kv_b_proj" not in key)
            continue
        saved += 2 * weight.numel()
        for role, tensor in parts.items():
            # The tiny checkpoints are float32, where a real one has 16-bit scales for integers.
            narrower = "scale" in role and "fp8" not in scheme and "fp4" not in scheme
            if role not in (*UNUSED, "bias"):
                saved -= 2 * tensor.numel() if narrower else tensor.nbytes
    file, section, field = IGNORE_LISTS.get(scheme, IGNORE_LISTS[""])
    if scheme.startswith("modelopt"):
        ignored = [f"{module}*" for module in ignored]
    config = json.loads((folder / file).read_text())
    config[section][field] = ignored
    (folder / file).write_text(json.dumps(config))
    assert saved > 0
    assert (
        plain.stored.on_each_gpu(1, 2) - ModelSize.of(at(folder)).stored.on_each_gpu(1, 2) == saved
    )
