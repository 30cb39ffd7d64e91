"""SGLang's arguments for a model with linear attention, whose states it calls Mamba's."""

from argparse import Namespace

from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.thinker.hardware import Hardware
from omnipipe.thinker.memory.states import STATES_PER_REQUEST, requests_within


def defaults(on_gpu: bool) -> list[str]:
    # By itself it keeps a state only where an answer ends. The next turn seldom passes there,
    # since a chat template drops the answer's reasoning. This keeps one for each chunk of a prompt.
    arguments = ["--hybrid-cache-checkpoints-level=3"]
    # With overlap it would copy states out of the middle of a step, which needs its GPU kernels.
    return arguments if on_gpu else [*arguments, "--disable-overlap-schedule"]


def check_precision(hardware: Hardware) -> None:
    if hardware.gpus and hardware.dtype_name == "float32":
        raise StartError(
            StartFailure.BAD_SETTINGS,
            "SGLang's GPU kernels for linear attention do not take --dtype=float32; "
            "use bfloat16, or pass --engine=transformers",
        )


def size_pool(chosen: Namespace) -> None:
    """Left to itself, SGLang sizes the pool by memory, and may run fewer requests than it says."""
    requests, states = chosen.max_running_requests, chosen.max_mamba_cache_size
    chosen.max_mamba_cache_size = states = states or requests * STATES_PER_REQUEST
    chosen.max_running_requests = requests_within(states, requests)
