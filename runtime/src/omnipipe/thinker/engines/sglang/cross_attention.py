"""What SGLang needs to run a model whose embeddings stand beside the text."""

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.thinker.engines.arguments import Parser
from omnipipe.thinker.hardware import Hardware

_BACKEND = "flashinfer"
ARGUMENTS = (f"--attention-backend={_BACKEND}", "--page-size=1")


def check(name: str, hardware: Hardware, engine_args: tuple[str, ...]) -> None:
    """Refuses what would give wrong answers or kill the scheduler. Needs no weights."""
    parser = Parser("sglang")
    parser.add_argument("--attention-backend", default=_BACKEND if hardware.gpus else None)
    parser.add_argument("--prefill-attention-backend", default=_BACKEND)
    parser.add_argument("--page-size", type=int, default=1)
    given, _ = parser.parse_known_args(engine_args)
    needs = (
        f"{name} needs SGLang's {_BACKEND} attention back end, since the others would let text see "
        "the pictures that come after it"
    )
    if given.attention_backend is None:
        raise _refused(f"{needs}. That runs only on a GPU; give the thinker one")
    if {given.attention_backend, given.prefill_attention_backend} != {_BACKEND}:
        raise _refused(f"{needs}; leave the back end out of --engine-args")
    if hardware.gpus and hardware.dtype_name == "float32":
        raise _refused(f"{needs}. That takes no float32; use --dtype=bfloat16")
    if given.page_size != 1:
        raise _refused(f"{name} needs --page-size=1, or a prefix hit could end inside its media")


def _refused(why: str) -> StartError:
    return StartError(StartFailure.BAD_SETTINGS, why)
