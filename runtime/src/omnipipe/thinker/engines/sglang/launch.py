"""Starting SGLang. It reads its environment as it is imported, so that comes first."""

import json
import os
import tempfile
from argparse import Namespace
from pathlib import Path

from omnipipe.models.common.weights import inventory
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.thinker.engines.arguments import Parser
from omnipipe.thinker.engines.interface import Engine, EngineConfig
from omnipipe.thinker.engines.sglang import cross_attention
from omnipipe.thinker.engines.sglang.compat import context_margin
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.grammar.constraint import tokenizer_of


def prepare(engine_config: EngineConfig) -> None:
    """Call this before anything imports SGLang."""
    inventory.check(
        engine_config.checkpoint,
        engine_config.family.torch_parts().language_shapes(engine_config.checkpoint),
    )
    options, _ = _options(engine_config)
    scheduler_config = SchedulerConfig(
        engine_config.family.name,
        engine_config.family.architecture or _architecture(engine_config),
        engine_config.dimensions.hidden_layer,
        options.round_positions or not engine_config.dimensions.fractional,
        options.log_level,
        str(engine_config.scratch),
        engine_config.dimensions.cross_attention,
    )
    scheduler_config.tokenizer.write_text(tokenizer_of(engine_config.checkpoint), encoding="utf-8")
    scheduler_config.publish()
    _prepare_environment(engine_config, scheduler_config)
    scheduler_config.register_config()
    context_margin.silence_warning()


def launch(engine_config: EngineConfig) -> Engine:
    options, for_sglang = _options(engine_config)
    if engine_config.dimensions.cross_attention:
        for_sglang += cross_attention.ARGUMENTS
    try:
        from omnipipe.thinker.engines.sglang.arguments import server_arguments
        from omnipipe.thinker.engines.sglang.engine import SGLangEngine
    except ImportError as error:
        message = f"SGLang cannot be imported ({error}); repair it, or pass --engine=transformers"
        raise StartError(StartFailure.BAD_SETTINGS, message) from error
    arguments = server_arguments(engine_config, [*for_sglang, f"--log-level={options.log_level}"])
    return SGLangEngine(engine_config, arguments, SchedulerConfig.received())


_LEVELS = ("debug", "info", "warning", "error")


def _options(engine_config: EngineConfig) -> tuple[Namespace, list[str]]:
    """The engine arguments that are ours, and the rest."""
    ours = Parser("sglang", allow_abbrev=False)
    ours.add_argument("--round-positions", action="store_true")
    ours.add_argument("--log-level", type=str.lower, default="warning", choices=_LEVELS)
    return ours.parse_known_args(engine_config.settings.engine_args)


def _architecture(engine_config: EngineConfig) -> str:
    match engine_config.checkpoint.json("config.json").get("architectures"):
        case [str(name), *_]:
            return name
    raise StartError(StartFailure.MODEL_BROKEN, "SGLang needs `architectures` in config.json")


def _prepare_environment(engine_config: EngineConfig, scheduler_config: SchedulerConfig) -> None:
    scratch = engine_config.scratch
    tempfile.tempdir = str(scratch)  # SGLang never removes its sockets
    os.environ.update(
        SGLANG_EXTERNAL_MODEL_PACKAGE=f"{__package__}.compat.models",
        SGLANG_EXTERNAL_MM_MODEL_ARCH=scheduler_config.architecture,
        # A TCP rendezvous would listen on every interface.
        SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=(scratch / "rendezvous").as_uri(),
        SGLANG_LOGGING_CONFIG_PATH=str(_logging_unchanged(scratch)),
        # The context is given with the few tokens that SGLang keeps back from it.
        SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN="1",
        # The first GPU has the encoders too.
        SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK="0",
        # By default, log-probabilities are those after the temperature.
        SGLANG_RETURN_ORIGINAL_LOGPROB="1",
        PROMETHEUS_MULTIPROC_DIR=tempfile.mkdtemp(prefix="metrics-"),
    )
    defaults = {
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if not engine_config.hardware.gpus:
        # Compiling would need a C++ compiler, and stall the first request that has a penalty.
        defaults |= {"SGLANG_USE_CPU_ENGINE": "1", "TORCH_COMPILE_DISABLE": "1"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _logging_unchanged(scratch: Path) -> Path:
    """A logging configuration that changes nothing. With none, SGLang replaces our handler."""
    file = scratch / "logging.json"
    file.write_text(json.dumps({"version": 1, "incremental": True}))
    return file
