"""Fills SGLang's quantised layers as on a GPU, and prints what they hold beside the float copy.

Their kernels need a GPU, but making and filling them does not, once SGLang's checks of the device
and of Marlin's tile sizes are out of the way. It is a program, since importing SGLang patches
transformers. Its arguments are a scratch folder, and then cases such as `gemma3:awq`.
"""

import json
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.moe.utils import MoeRunnerBackend
from sglang.srt.layers.quantization import (
    auto_round,
    get_quantization_config,
    marlin_utils,
    modelopt_quant,
)
from sglang.srt.layers.quantization.awq import awq
from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.models import qwen3_5
from sglang.srt.runtime_context import SpawnRanks, get_model, publish
from sglang.srt.server_args import ServerArgs

from omnipipe.models.common.weights.dequantise import dequantise
from omnipipe.models.common.weights.quantisation import quantisation_of
from omnipipe.models.registry import family_of
from omnipipe.protocol.errors import StartError
from omnipipe.thinker.engines.sglang.compat.quantisation import (
    ignore_modelopt_file,
    quantization_config,
)
from omnipipe.thinker.engines.sglang.compat.scheduler.weights import WeightLoader
from testbed import quantised
from testbed.planning import at
from tests.models.test_inventory import without
from tests.models.test_weights import rewrite

ON_A_GPU = {"awq": "awq_marlin", "gptq": "gptq_marlin"}


def pretend_to_have_kernels():
    marlin_utils._is_cuda = True
    marlin_utils.get_device_capability = lambda: (9, 0)
    marlin_utils.GPTQ_MARLIN_MIN_THREAD_K = marlin_utils.GPTQ_MARLIN_MIN_THREAD_N = 16
    for module in (awq, marlin_utils):
        module.check_moe_marlin_supports_layer = lambda *_, **__: True
    modelopt_quant.get_moe_runner_backend = lambda: MoeRunnerBackend.MARLIN
    compressed_tensors._is_cpu = auto_round._is_cpu = qwen3_5._is_cpu = False
    compressed_tensors.CompressedTensorsConfig._check_scheme_supported = lambda *_, **__: True


def model_config(folder, declared):
    overrides = json.dumps({"quantization_config": declared})
    return ModelConfig(str(folder), model_override_args=overrides, enable_multimodal=True)


def filled(folder, packed, change=dict):
    checkpoint = at(folder)
    family = family_of(checkpoint)
    if register := family.torch_parts().register_config:
        register()
    quant_config = None
    if packed:
        quantisation = quantisation_of(checkpoint)
        declared, method = quantization_config(quantisation), quantisation.method
        if method == "modelopt":
            method = model_config(folder, declared).quantization
        quant_config = get_quantization_config(ON_A_GPU.get(method, method)).from_config(declared)
    config = model_config(folder, None)
    assert config.quantization is None
    loader = WeightLoader(checkpoint, family, quant_config)
    with set_default_torch_dtype(torch.bfloat16):
        model = family.sglang_model_class()(config.hf_config, quant_config)
        loader.load(model, change(load_file(folder / "model.safetensors")).items())
    return model


def weights_of(module, quantisation, expected):
    """What the module's packed parameters stand for, under the float module's names."""
    own = {name: each.data for name, each in module.named_parameters(recurse=False)}
    for name, weight in expected.named_parameters(recurse=False):
        if name in own and own[name].dtype == weight.dtype:
            yield name, own[name], False
        elif name == "weight":
            widths = getattr(module, "output_partition_sizes", None)
            yield name, unpacked(own, weight.shape, quantisation, widths), True
        else:  # stacked experts
            stem = name.removesuffix("weight")
            stacks = {key.removeprefix(stem): v for key, v in own.items() if key.startswith(stem)}
            experts = [{key: v[index] for key, v in stacks.items()} for index in range(len(weight))]
            if "weight_packed" in stacks:  # which SGLang keeps transposed
                experts = [{key: v.t() for key, v in each.items()} for each in experts]
            shape = weight.shape[1:]
            yield name, torch.stack([unpacked(each, shape, quantisation) for each in experts]), True


def unpacked(parts, shape, quantisation, widths=None):
    unread = ("input_scale", "bias", "g_idx", "weight_g_idx", "g_idx_sort_indices")
    parts = {key: value for key, value in parts.items() if key not in unread}
    if "qzeros" in parts and parts["qzeros"].is_floating_point():  # unread, since symmetric
        parts["qzeros"] = torch.full(parts["qzeros"].shape, 0x77777777, dtype=torch.int32)
    if quantisation.layout == "nvfp4":  # its kernels take one global scale for a fused layer
        parts["weight_scale_2"] = parts["weight_scale_2"].max()
    elif quantisation.method == "modelopt":  # one scale for each of the matrices that are fused
        scales = parts["weight_scale"].reshape(-1, 1)
        rows = torch.tensor(widths or [shape[0] // len(scales)] * len(scales))
        ones = parts | {"weight_scale": torch.ones(())}
        return dequantise(ones, tuple(shape), quantisation) * scales.repeat_interleave(rows, 0)
    return dequantise(parts, tuple(shape), quantisation)


def compared(scratch, name, scheme):
    folder, float_copy = quantised.write(scratch, name, scheme)
    expected, quantisation = filled(float_copy, packed=False), quantisation_of(at(folder))
    found = {}
    for way, model in {
        "packed": filled(folder, True),
        "dequantised": filled(folder, False),
    }.items():
        errors, packed = [], []
        for path in {name.rpartition(".")[0] for name, _ in expected.named_parameters()}:
            reference = expected.get_submodule(path)
            module = model.get_submodule(path)
            for key, weight, is_packed in weights_of(module, quantisation, reference):
                wanted = reference.get_parameter(key).data.float()
                errors.append(float((weight.float() - wanted).abs().max() / wanted.abs().max()))
                packed += [path.partition("layers.")[2]] if is_packed else []
        found[way] = {"error": float(torch.tensor(errors).max()), "packed": sorted(set(packed))}
    return found


def kv_scales(scratch, name):
    """For each `--kv-cache-dtype`, the bits of SGLang's cache and the scales that its attention
    gets, when ModelOpt has stored 2 for keys and 3 for values.
    """
    folder, _ = quantised.write(scratch / "kv", name, "modelopt-fp8")
    declared = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (folder / "hf_quant_config.json").write_text(json.dumps(declared))
    scales = {
        key.removesuffix("weight") + f"{part}_scale": torch.tensor(scale)
        for key in load_file(folder / "model.safetensors")
        for part, scale in (("k", 2.0), ("v", 3.0))
        if key.endswith(f".{part}_proj.weight")
    }
    rewrite(folder, lambda tensors: tensors | scales)
    found = {}
    for flag in ("auto", "bf16", "fp8_e4m3"):
        with get_model().override(kv_cache_dtype=flag):
            model = filled(folder, True)
            runner = SimpleNamespace(model=model, draft_attention_backend=None)
            ModelRunner.configure_kv_cache_dtype(runner)
        layers = [each for each in model.modules() if isinstance(each, RadixAttention)]
        for layer in layers:
            layer.quant_method.process_weights_after_loading(layer)
        used = {(layer.k_scale_float, layer.v_scale_float) for layer in layers}
        found[flag] = [8 * runner.kv_cache_dtype.itemsize, *used]
    return found


def refusals(scratch):
    """For a parameter with no tensor, a tensor with no parameter, and asymmetric experts."""
    folder, _ = quantised.write(scratch / "refusals", "qwen3_omni", "fp8")
    layer, found = "thinker.model.layers.1.self_attn.o_proj", []
    rewrite(folder, lambda tensors: tensors | {f"{layer}.unknown": torch.ones(1)})
    asymmetric, _ = quantised.write(scratch / "refusals", "qwen3_omni", "ct-int4-asymmetric")
    unscaled = without(f"{layer}.weight_scale_inv")
    for each, change in ((folder, unscaled), (folder, dict), (asymmetric, dict)):
        try:
            filled(each, True, change)
        except StartError as error:
            found.append(error.message)
    return found


def main(scratch, *cases):
    scratch = Path(scratch)
    publish(ServerArgs(model_path="dummy"), role="test", ranks=SpawnRanks(world_rank=0))
    rendezvous = (scratch / "rendezvous").as_uri()
    parallel_state.init_distributed_environment(1, 0, rendezvous, 0, backend="gloo")
    parallel_state.initialize_model_parallel(backend="gloo")
    pretend_to_have_kernels()
    ignore_modelopt_file()
    results = {}
    for case in (*cases, "refusals"):
        try:
            name, _, scheme = case.partition(":")
            if scheme == "kv":
                results[case] = kv_scales(scratch, name)
            else:
                results[case] = compared(scratch, name, scheme) if scheme else refusals(scratch)
        except Exception:
            results[case] = traceback.format_exc()
    (scratch / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
