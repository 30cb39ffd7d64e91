"""SGLang's environment variables. It reads them on import, so this module does not import it."""

import json
import logging
import os
import tempfile
from pathlib import Path

from omnipipe.thinker.engines.interface import EngineConfig

CONTEXT_MARGIN = 6
"""SGLang refuses a prompt that comes this close to its context length, so it is told of more."""


def prepare(config: EngineConfig, architecture: str) -> None:
    scratch = config.scratch
    tempfile.tempdir = str(scratch)  # SGLang never removes its sockets
    # Without a logging configuration, SGLang replaces our handler. This one changes nothing.
    logging_config = scratch / "logging.json"
    logging_config.write_text(json.dumps({"version": 1, "incremental": True}))
    os.environ.update(
        SGLANG_EXTERNAL_MODEL_PACKAGE=f"{__package__}.scheduler.models",
        SGLANG_EXTERNAL_MM_MODEL_ARCH=architecture,
        # A TCP rendezvous would listen on every interface.
        SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=(scratch / "rendezvous").as_uri(),
        SGLANG_LOGGING_CONFIG_PATH=str(logging_config),
        SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN="1",  # for CONTEXT_MARGIN
        # The first GPU also has the encoders, so it has less free memory than the others.
        SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK="0",
        # By default, log-probabilities are those after the temperature.
        SGLANG_RETURN_ORIGINAL_LOGPROB="1",
        PROMETHEUS_MULTIPROC_DIR=tempfile.mkdtemp(prefix="metrics-"),
    )
    defaults = {
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # The tokens that have logits at once, for prompt log-probabilities. Its 2,048 take GiBs.
        "SGLANG_LOGPROB_CHUNK_SIZE": "128",
        # Linear attention keeps its last few inputs, by default in bfloat16 whatever the model's.
        "SGLANG_MAMBA_CONV_DTYPE": config.hardware.dtype_name,
    }
    if config.settings.serves_adapters:
        # One adapter's overflow would otherwise kill the scheduler, in the sampler.
        defaults["SGLANG_SANITIZE_NAN_LOGITS"] = "1"
    if not config.hardware.gpus:
        # Compiling would need a C++ compiler, and stall the first request that has a penalty.
        defaults |= {"SGLANG_USE_CPU_ENGINE": "1", "TORCH_COMPILE_DISABLE": "1"}
    cache = config.settings.model.model_cache
    if cache and os.access(cache, os.W_OK) and "SGLANG_CACHE_DIR" not in os.environ:
        # Compiled kernels then outlive the pod. SGLang puts Triton's and FlashInfer's there too.
        kernels = Path(cache, "kernels")
        defaults |= {"SGLANG_CACHE_DIR": str(kernels), "SGLANG_JIT_CACHE_DIR": str(kernels / "jit")}
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(kernels / "inductor")  # which torch has set
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def silence_margin_warning() -> None:
    """SGLang warns of wrong answers in the margin, which the thinker lets no request reach."""
    logger = logging.getLogger("sglang.srt.configs.model_config")
    logger.addFilter(lambda record: "User-specified context_length" not in record.getMessage())
