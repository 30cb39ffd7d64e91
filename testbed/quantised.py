"""Quantised copies of the tiny checkpoints, each with a float copy of the same rounded weights.

FP8 is written by transformers and compressed-tensors by its own library. The libraries of AWQ,
GPTQ and ModelOpt are not installed, so their layouts are packed here.
"""

import json
import re
import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from testbed import tiny
from testbed.tiny import qwen3_omni
from testbed.tiny.parts import weights

GROUP = 32
_BLOCKS = {"fp8": 16, "fp8-128": 128}
IGNORED = re.compile(r"layers\.0\.(mlp\.|self_attn\.k_proj)")
"""Left as it is: a whole block, and one third of what SGLang fuses into one layer."""


def write(folder, name, scheme, section=None):
    """Returns the quantised checkpoint and its float copy. `section` nests the config."""
    quantise, declared = SCHEMES[scheme]
    source = _wide(folder / name) if name == "qwen3_omni_wide" else tiny.checkpoint(name)
    quantised, rounded = {}, {}
    for shard in source.glob("*.safetensors"):
        for key, tensor in load_file(shard).items():
            if _is_quantised(key, tensor, scheme):
                parts, rounded[key] = quantise(tensor)
                stem = key.removesuffix("weight")
                quantised |= {_name(key, stem, role): each for role, each in parts.items()}
            else:
                quantised[key] = rounded[key] = tensor
    folders = folder / f"{name}-{scheme}", folder / f"{name}-{scheme}-float"
    for each, tensors in zip(folders, (quantised, rounded), strict=True):
        shutil.copytree(source, each, ignore=shutil.ignore_patterns("*.safetensors*"))
        save_file({k: t.contiguous() for k, t in tensors.items()}, each / "model.safetensors")
    if "quantization" in declared():  # ModelOpt's older exports have only this file
        (folders[0] / "hf_quant_config.json").write_text(json.dumps(declared()))
        return folders
    config = json.loads((folders[0] / "config.json").read_text())
    (config[section] if section else config)["quantization_config"] = declared()
    (folders[0] / "config.json").write_text(json.dumps(config))
    return folders


def _wide(folder):
    """The tiny Qwen3-Omni's thinker, with layers that GPU kernels can cut into their tiles."""
    from transformers import Qwen3OmniMoeForConditionalGeneration

    folder.mkdir(exist_ok=True)
    config = qwen3_omni.write_configs(folder) | {"enable_audio_output": False}
    thinker = config["thinker_config"]
    thinker["text_config"] |= {"hidden_size": 256, "moe_intermediate_size": 256}
    thinker["vision_config"]["out_hidden_size"] = thinker["audio_config"]["output_dim"] = 256
    (folder / "config.json").write_text(json.dumps(config))
    shapes = weights.shapes(Qwen3OmniMoeForConditionalGeneration, config)
    weights.write_shards(folder, weights.draw(shapes, 0), 1)
    return folder


def _is_quantised(key, tensor, scheme):
    stacked = tensor.ndim == 3 and ".experts." in key and scheme == "fp8"
    linear = tensor.ndim == 2 and key.endswith(".weight") and "embed" not in key
    fits = not any(size % _BLOCKS.get(scheme, GROUP) for size in tensor.shape[-2:])
    return (stacked or linear) and fits and not IGNORED.search(key)


def _name(key, stem, role):
    return stem + role if key.endswith("weight") else key + role.removeprefix("weight")


def _fp8(block, weight):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(block, block))
    found = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({"x.weight": weight})
    parts = {key.removeprefix("x."): each for key, each in found.items()}
    scales = torch.kron(parts["weight_scale_inv"].contiguous(), torch.ones(block, block))
    return parts, parts["weight"].float() * scales


def _fp8_config(block):
    from transformers import FineGrainedFP8Config

    lists = {"modules_to_not_convert": ["names.that.the.quantiser.saw"]}
    return FineGrainedFP8Config(weight_block_size=[block, block], **lists).to_dict()


def _scheme(arguments, activations=None):
    from compressed_tensors.quantization import QuantizationScheme

    return QuantizationScheme(targets=["Linear"], weights=arguments, input_activations=activations)


def _compressed(arguments, weight):
    from compressed_tensors.compressors import NaiveQuantizationCompressor as Naive
    from compressed_tensors.compressors import PackedQuantizationCompressor as Packed
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = _scheme(arguments)
    order, state = torch.arange(weight.shape[1]), {}
    if arguments.get("actorder"):
        order = torch.randperm(len(order), generator=torch.Generator().manual_seed(0))
        state["weight_g_idx"] = (order.argsort() // GROUP).int()
    shape = {"tensor": (1, -1), "channel": (len(weight), 1, -1), "group": (len(weight), -1, GROUP)}
    groups = weight[:, order].reshape(shape[arguments["strategy"]])
    scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
    state |= {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
    compressor = Packed if arguments["type"] == "int" else Naive
    parts = compressor.compress(state, scheme)
    return parts, compressor.decompress(parts, scheme)["weight"]


def _compressed_config(arguments):
    from compressed_tensors.quantization import QuantizationConfig

    packed = arguments["type"] == "int"
    activations = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    return QuantizationConfig(
        config_groups={"group_0": _scheme(arguments, None if packed else activations)},
        format="pack-quantized" if packed else "float-quantized",
        quantization_status="compressed",
        ignore=["names.that.the.quantiser.saw"],
    ).model_dump(mode="json")


def rounded_to_groups(weight, bits, symmetric):
    """Numbers of (outputs, inputs), scales and zero points of (outputs, groups), and the result."""
    groups, top = weight.unflatten(1, (-1, GROUP)), 2**bits - 1
    high = groups.abs().amax(2) if symmetric else groups.amax(2)
    low = -high if symmetric else groups.amin(2)
    scales = ((high - low) / top).clamp(min=1e-4).half().float()
    zeros = torch.full_like(low, 2 ** (bits - 1)) if symmetric else (-low / scales).round()
    zeros = zeros.clamp(1, top)
    numbers = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, top)
    result = ((numbers - zeros[..., None]) * scales[..., None]).flatten(1)
    return numbers.flatten(1), scales, zeros, result


def _words(numbers, bits, order=slice(None)):
    """Each row's numbers in 32-bit words, the first in the lowest bits."""
    runs = numbers.numpy().astype(np.uint32).reshape(len(numbers), -1, 32 // bits)[..., order]
    shifted = runs << np.arange(0, 32, bits, dtype=np.uint32)
    return torch.from_numpy(np.bitwise_or.reduce(shifted, axis=2).astype(np.int32))


def _awq(weight):
    numbers, scales, zeros, result = rounded_to_groups(weight, 4, symmetric=False)
    words = partial(_words, bits=4, order=[0, 2, 4, 6, 1, 3, 5, 7])
    return {
        "qweight": words(numbers.T),
        "qzeros": words(zeros.T),
        "scales": scales.T.half(),
    }, result


def _gptq(bits, symmetric, less, weight):
    numbers, scales, zeros, result = rounded_to_groups(weight, bits, symmetric)
    parts = {"qweight": _words(numbers, bits).T, "qzeros": _words(zeros.T - less, bits)}
    groups = torch.arange(weight.shape[1], dtype=torch.int32) // GROUP
    return parts | {"scales": scales.T.half(), "g_idx": groups}, result


def _auto_round(weight):
    parts, result = _gptq(4, True, 1, weight)
    del parts["g_idx"]
    return parts, result


def _modelopt_fp8(weight):
    scale = weight.abs().max().float() / 448
    numbers = (weight / scale).to(torch.float8_e4m3fn)
    parts = {"weight": numbers, "weight_scale": scale, "input_scale": torch.tensor(0.05)}
    return parts, numbers.float() * scale


def _modelopt_nvfp4(fusable, weight):
    """compressed-tensors packs the numbers: its converter takes ModelOpt's bytes as they are.

    If `fusable`, matrices with the same inputs have the same global scale, as ModelOpt arranges.
    """
    from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
    from compressed_tensors.quantization.quant_args import FP4_E2M1_DATA

    largest = torch.tensor(weight.shape[1] / 16) if fusable else weight.abs().max().float()
    groups, shared = weight.float().unflatten(1, (-1, 16)), largest / (6 * 448)
    scales = (groups.abs().amax(2) / (6 * shared)).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    steps = (scales.float() * shared)[..., None]
    numbers = FP4_E2M1_DATA.cast_to_fp4(groups / steps)
    parts = {"weight": pack_fp4_to_uint8(numbers.flatten(1)), "weight_scale": scales}
    parts |= {"weight_scale_2": shared, "input_scale": torch.tensor(0.01)}
    return parts, (numbers * steps).flatten(1)


def _nvfp4_config():
    return {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["as.it.saw*"]}


def _declared(method, **settings):
    return lambda: {"quant_method": method, "bits": 4, "group_size": GROUP} | settings


def _of_compressed(**arguments):
    return partial(_compressed, arguments), partial(_compressed_config, arguments)


_INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP}
SCHEMES = {
    **{name: (partial(_fp8, size), partial(_fp8_config, size)) for name, size in _BLOCKS.items()},
    "ct-fp8-channel": _of_compressed(num_bits=8, type="float", strategy="channel"),
    "ct-fp8-tensor": _of_compressed(num_bits=8, type="float", strategy="tensor"),
    "ct-int4": _of_compressed(**_INT4),
    "ct-int4-asymmetric": _of_compressed(**_INT4, symmetric=False),
    "ct-int4-reordered": _of_compressed(**_INT4, actorder="group"),
    "ct-int8": _of_compressed(num_bits=8, type="int", strategy="channel"),
    "awq": (_awq, _declared("awq", version="gemm", zero_point=True)),
    "gptq": (partial(_gptq, 4, True, 1), _declared("gptq", sym=True, desc_act=False)),
    "gptq-v2-8-asymmetric": (
        partial(_gptq, 8, False, 0),
        _declared("gptq", bits=8, sym=False, desc_act=False, checkpoint_format="gptq_v2"),
    ),
    "modelopt-fp8": (
        _modelopt_fp8,
        lambda: {"quantization": {"quant_algo": "FP8", "exclude_modules": ["as.it.saw*"]}},
    ),
    "modelopt-nvfp4": (partial(_modelopt_nvfp4, True), _nvfp4_config),
    "modelopt-nvfp4-unfusable": (partial(_modelopt_nvfp4, False), _nvfp4_config),
    "auto-round": (
        _auto_round,
        _declared("auto-round", sym=True, data_type="int", packing_format="auto_round:auto_gptq"),
    ),
}
