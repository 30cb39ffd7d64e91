"""Starting SGLang: first what must precede its import, then the engine."""

from omnipipe.models.common.weights import inventory
from omnipipe.protocol.errors import bad_settings, broken_model
from omnipipe.thinker.engines.arguments import EngineArgumentParser
from omnipipe.thinker.engines.interface import Engine, EngineConfig
from omnipipe.thinker.engines.sglang.compat import environment
from omnipipe.thinker.engines.sglang.scheduler_config import SchedulerConfig
from omnipipe.thinker.grammar.constraint import tokenizer_of

_LOG_LEVELS = ("debug", "info", "warning", "error")


def prepare(config: EngineConfig) -> None:
    """Call this before anything imports SGLang."""
    checkpoint, family = config.checkpoint, config.family
    inventory.check(checkpoint, family.torch_parts().language_shapes(checkpoint))
    inventory.check_prefixes(checkpoint, family.tensor_prefixes)
    parser = EngineArgumentParser("sglang", allow_abbrev=False)
    parser.add_argument("--round-positions", action="store_true")
    parser.add_argument("--log-level", type=str.lower, default="warning", choices=_LOG_LEVELS)
    ours, others = parser.parse_known_args(config.settings.engine_args)
    scheduler_config = SchedulerConfig(
        folder=str(checkpoint.folder),
        family=family.name,
        architecture=family.architecture or _architecture(config),
        hidden_layer=config.dimensions.hidden_layer,
        round_positions=ours.round_positions or not config.dimensions.fractional,
        log_level=ours.log_level,
        arguments=[*others, f"--log-level={ours.log_level}"],
        scratch=str(config.scratch),
        serves_adapters=config.settings.serves_adapters,
    )
    tokenizer = tokenizer_of(checkpoint, family.read_tokenizer)
    scheduler_config.tokenizer.write_text(tokenizer, encoding="utf-8")
    scheduler_config.publish()
    environment.prepare(config, scheduler_config.architecture)
    scheduler_config.register_config()
    environment.silence_margin_warning()


def launch(config: EngineConfig) -> Engine:
    try:
        from omnipipe.thinker.engines.sglang.engine import SGLangEngine
    except ImportError as error:
        message = f"SGLang cannot be imported ({error}); repair it, or pass --engine=transformers"
        raise bad_settings(message) from error
    return SGLangEngine(config, SchedulerConfig.received())


def _architecture(config: EngineConfig) -> str:
    match config.checkpoint.json("config.json").get("architectures"):
        case [str(name), *_]:
            return name
    raise broken_model("SGLang needs `architectures` in config.json")
