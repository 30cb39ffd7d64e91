"""SGLang's command line: our defaults, then `--engine-args`, then what the thinker depends on."""

import json
from argparse import Namespace

from sglang.srt.server_args import ServerArgs

from omnipipe.models.common.configs import Dimensions
from omnipipe.models.common.weights.quantisation import quantisation_of
from omnipipe.thinker.engines.arguments import EngineArgumentParser
from omnipipe.thinker.engines.interface import EngineConfig
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.engines.sglang.compat.environment import CONTEXT_MARGIN
from omnipipe.thinker.engines.sglang.compat.frontend import states
from omnipipe.thinker.engines.sglang.compat.quantisation import (
    ignore_modelopt_file,
    quantization_config,
)

_GPU_REQUESTS = 128
_CPU_REQUESTS = 16
_LORA_IN_TORCH = "--lora-backend=torch_native"
_WHOLE_WINDOW_POOL = "--swa-full-tokens-ratio=1"
_MUST_STAY_UNSET = (
    "trust_remote_code",
    "allow_auto_truncate",
    "speculative_algorithm",
    "rl_on_policy_target",
    "language_model_only",
    "language_only",
    "base_gpu_id",
    "config",
    "enable_lora",
    "lora_paths",
    "lora_target_modules",
    "max_lora_rank",
    "max_device_loras",
    "max_host_loras",  # it would evict an adapter that it cannot load again
    "cuda_graph_config",  # it would win over --cuda-graph-backend-prefill
)


def server_arguments(config: EngineConfig, given: list[str]) -> ServerArgs:
    ignore_modelopt_file()
    return ServerArgs.from_cli_args(command_line(config, given))


def command_line(config: EngineConfig, given: list[str]) -> Namespace:
    parser = EngineArgumentParser("sglang")
    ServerArgs.add_cli_args(parser)
    fixed = _fixed(config)
    required = cross_attention.ARGUMENTS if config.dimensions.cross_attention else ()
    unset = vars(parser.parse_args(["--model-path="]))
    ours = vars(parser.parse_args(fixed))
    chosen = parser.parse_args([*_defaults(config), *fixed, *given, *required])
    if chosen.max_queued_requests is not None:
        parser.error(
            "--max-queued-requests would fail requests that the thinker has accepted; "
            "use the thinker's --max-requests, past which it answers busy"
        )
    if config.dimensions.bidirectional and chosen.chunked_prefill_size != -1:
        parser.error(
            "--chunked-prefill-size cannot be set for this model: its attention runs both ways "
            "inside an image, which a chunk could split"
        )
    locked = {name for name in ours if ours[name] != unset[name]}
    locked |= {*_MUST_STAY_UNSET, "dtype", "tp_size", "pp_size", "dp_size", "nnodes"}
    locked |= {"tokenizer_worker_num", "disaggregation_mode"}
    if not config.hardware.gpus:  # with GPUs, --gpus sets it
        locked.remove("tp_size")
    if changed := sorted(name for name in locked if getattr(chosen, name) != ours[name]):
        flag = "--" + changed[0].replace("_", "-")
        parser.error(
            f"{flag} cannot be changed here; the model, its context length, its adapters, --dtype "
            "and --gpus are the thinker's own settings, and docs/reference/engines.md lists the "
            "rest"
        )
    if config.settings.serves_adapters:
        chosen.enable_lora = True
        chosen.max_lora_rank = config.settings.max_adapter_rank
        chosen.max_device_loras = config.settings.max_batch_adapters + 1  # the base takes one
        chosen.lora_target_modules = sorted({each.name for each in config.adaptable().fused})
    if config.dimensions.recurrent:
        states.check_precision(config.hardware)
        states.size_pool(chosen)
    if quantisation_of(config.checkpoint):
        packed = config.packed_quantisation()
        overrides = json.loads(chosen.json_model_override_args) | {
            "quantization_config": quantization_config(packed) if packed else None,
            "compression_config": None,
        }
        chosen.json_model_override_args = json.dumps(overrides)
        chosen.disable_shared_experts_fusion = True  # those may be stored in another precision
    return chosen


def _fixed(config: EngineConfig) -> list[str]:
    return [
        f"--model-path={config.checkpoint.folder}",
        # To SGLang, a colon names a LoRA adapter.
        f"--served-model-name={config.checkpoint.name.replace(':', '_')}",
        f"--device={config.hardware.device.type}",
        f"--dtype={config.hardware.dtype_name}",
        f"--tp-size={max(config.hardware.gpus, 1)}",
        f"--context-length={config.context_length + CONTEXT_MARGIN}",
        "--skip-tokenizer-init",
        "--incremental-streaming-output",
        # These graphs would replay the decoder's layers without our embeddings and positions.
        "--cuda-graph-backend-prefill=disabled",
        "--enable-multimodal",  # which is off for Gemma 3 unless asked for
        # On a large Hopper card, Qwen3-VL would give up KV cache for a pool that is never made.
        "--mm-feature-transport=cpu",
        *(_whole_prefill(config.dimensions) if config.dimensions.bidirectional else ()),
    ]


def _whole_prefill(dimensions: Dimensions) -> list[str]:
    """For a model whose images may not be split. Sliding layers must then hold a whole prompt."""
    windows = _WHOLE_WINDOW_POOL if dimensions.window_pool else "--disable-hybrid-swa-memory"
    return ["--chunked-prefill-size=-1", "--disable-radix-cache", windows]


def _defaults(config: EngineConfig) -> list[str]:
    gpus = config.hardware.gpus
    requests = config.settings.max_requests or (_GPU_REQUESTS if gpus else _CPU_REQUESTS)
    defaults = ["--enable-metrics", "--sleep-on-idle", f"--max-running-requests={requests}"]
    if config.dimensions.window_pool:  # as `omnipipe fit` counts it
        defaults.append(_WHOLE_WINDOW_POOL)
    if config.settings.serves_adapters:
        # Without it, the adapters in a busy batch would keep any other out for ever.
        defaults += ["--lora-drain-wait-threshold=2", *([] if gpus else [_LORA_IN_TORCH])]
    if config.dimensions.recurrent:
        defaults += states.defaults(on_gpu=bool(gpus))
    if gpus:
        # For Qwen3-VL on Hopper it would put 22 decode steps before each waiting prefill.
        defaults.append("--prefill-decode-interval=0")
        if config.hardware.dtype_name == "float32":  # which its default kernels do not take
            defaults.append("--attention-backend=triton")
        return defaults
    if config.dimensions.bidirectional:  # unchunked, it would keep 24 GiB back for activations
        defaults.append("--mem-fraction-static=0.5")
    return [
        *defaults,
        "--attention-backend=torch_native",
        # Left to itself, it sizes the KV cache by the host's memory, whatever the cgroup's limit.
        f"--max-total-tokens={2 * config.context_length + CONTEXT_MARGIN}",
    ]
