"""Starting SGLang. It reads its environment as it is imported, so that comes first."""

import json
import os
import tempfile
from argparse import Namespace
from pathlib import Path

from omnipipe.families.weights import inventory
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.thinker.engines.arguments import Parser
from omnipipe.thinker.engines.interface import Engine, Order
from omnipipe.thinker.engines.sglang import cross_attention, margin
from omnipipe.thinker.engines.sglang.handover import Handover
from omnipipe.thinker.grammar.constraint import tokenizer_of


def prepare(order: Order) -> None:
    """Call this before anything imports SGLang."""
    inventory.check(order.checkpoint, order.family.language_shapes(order.checkpoint))
    options, _ = _options(order)
    handover = Handover(
        order.family.name,
        order.family.architecture or _architecture(order),
        order.dimensions.hidden_layer,
        options.round_positions or not order.dimensions.fractional,
        options.log_level,
        str(order.scratch),
        order.dimensions.cross_attention,
    )
    handover.tokenizer.write_text(tokenizer_of(order.checkpoint), encoding="utf-8")
    handover.publish()
    _prepare_environment(order, handover)
    handover.register_config()
    margin.silence_warning()


def launch(order: Order) -> Engine:
    options, for_sglang = _options(order)
    if order.dimensions.cross_attention:
        for_sglang += cross_attention.ARGUMENTS
    try:
        from omnipipe.thinker.engines.sglang.arguments import server_arguments
        from omnipipe.thinker.engines.sglang.engine import SGLangEngine
    except ImportError as error:
        message = f"SGLang cannot be imported ({error}); repair it, or pass --engine=transformers"
        raise StartError(StartFailure.BAD_SETTINGS, message) from error
    arguments = server_arguments(order, [*for_sglang, f"--log-level={options.log_level}"])
    return SGLangEngine(order, arguments, Handover.received())


_LEVELS = ("debug", "info", "warning", "error")


def _options(order: Order) -> tuple[Namespace, list[str]]:
    """The engine arguments that are ours, and the rest."""
    ours = Parser("sglang", allow_abbrev=False)
    ours.add_argument("--round-positions", action="store_true")
    ours.add_argument("--log-level", type=str.lower, default="warning", choices=_LEVELS)
    return ours.parse_known_args(order.settings.engine_args)


def _architecture(order: Order) -> str:
    match order.checkpoint.json("config.json").get("architectures"):
        case [str(name), *_]:
            return name
    raise StartError(StartFailure.MODEL_BROKEN, "SGLang needs `architectures` in config.json")


def _prepare_environment(order: Order, handover: Handover) -> None:
    scratch = order.scratch
    tempfile.tempdir = str(scratch)  # SGLang never removes its sockets
    os.environ.update(
        SGLANG_EXTERNAL_MODEL_PACKAGE=f"{__package__}.models",
        SGLANG_EXTERNAL_MM_MODEL_ARCH=handover.architecture,
        # A TCP rendezvous would listen on every interface.
        SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=(scratch / "rendezvous").as_uri(),
        SGLANG_LOGGING_CONFIG_PATH=str(_logging_unchanged(scratch)),
        # The context is given with the few tokens that SGLang keeps back from it.
        SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN="1",
        # The first GPU has the towers too.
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
    if not order.hardware.gpus:
        # Compiling would need a C++ compiler, and stall the first request that has a penalty.
        defaults |= {"SGLANG_USE_CPU_ENGINE": "1", "TORCH_COMPILE_DISABLE": "1"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _logging_unchanged(scratch: Path) -> Path:
    """A logging configuration that changes nothing. With none, SGLang replaces our handler."""
    file = scratch / "logging.json"
    file.write_text(json.dumps({"version": 1, "incremental": True}))
    return file
