"""Hidden states out of one prefill step. No other step, and so no CUDA graph, has the hook."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from sglang.srt.managers.req import Req
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.runtime_context import get_parallel
from torch import Tensor, nn

from omnipipe.thinker.engines import hidden_states
from omnipipe.thinker.engines.sglang.compat.multimodal_inputs import CAPTURED, placements, windows

_COLLECTOR = "captured_last_layer_outputs"


def limit_prefix_hits() -> None:
    """Has the scheduler compute each token whose hidden state is wanted, even if it has its KV."""
    unlimited = Req._compute_max_prefix_len

    def longest_hit(request: Req, tokens: int) -> int:
        wanted = placements(request.multimodal_inputs, CAPTURED)
        return min([int(unlimited(request, tokens)), *map(hidden_states.first_wanted, wanted)])

    Req._compute_max_prefix_len = longest_hit


def take_copies(batch: ForwardBatch) -> list[hidden_states.Copy]:
    """What to keep of this step. A request that this step completes stops being captured.

    If SGLang retracts that request, it may then reuse its KV like any other, and the memory that
    the talker reads is not written again.
    """
    step = windows(batch, CAPTURED)
    for window, inputs in zip(step, batch.mm_inputs, strict=True):
        if hidden_states.completes(window):
            inputs.mm_items[0].set(CAPTURED, [])
    return hidden_states.wanted(step)


@contextlib.contextmanager
def capturing(
    layers: Sequence[nn.Module],
    depth: int,
    deepstack: Tensor | None,
    copies: list[hidden_states.Copy],
) -> Iterator[None]:
    """SGLang completes a layer's output, residual and all, as the next layer's input."""
    taken: list[Tensor] = []

    def take(hidden: Tensor, *, owned: bool = False) -> None:
        taken.append(hidden if owned else hidden.clone())

    def ask(layer: nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        # Each generation of SGLang's layers has its own way.
        signature = inspect.signature(layer.forward)
        if "capture_output" in signature.parameters:
            return arguments, options | {"capture_output": take}
        if _COLLECTOR in (*signature.parameters, *options):
            return arguments, options | {_COLLECTOR: SimpleNamespace(capture=take)}
        given = signature.bind(*arguments, **options).arguments
        hidden, residual = given["hidden_states"], given.get("residual")
        take(hidden if residual is None else hidden + residual)
        return arguments, options

    with layers[depth].register_forward_pre_hook(ask, with_kwargs=True):
        yield
    if get_parallel().tp_rank:  # every rank has the same hidden states
        return
    (hidden,) = taken
    width = hidden.shape[1]
    if deepstack is not None and deepstack.shape[1] >= depth * width:
        # The talker reads a layer's output from before its deepstack is added.
        hidden = hidden - deepstack[:, (depth - 1) * width : depth * width]
    hidden_states.keep(hidden, copies)
