"""A prompt's own log-probabilities, as the messages that carry them."""

from collections.abc import Iterator, Sequence

from omnipipe.protocol.exchange import PromptLogprobs
from omnipipe.protocol.prompt import Prompt
from omnipipe.thinker.engines.injection import placeholders

Top = list[tuple[int, float]]

_MESSAGE_TOKENS = 4096


def messages(
    prompt: Prompt, logprobs: Sequence[float], top: Sequence[Top]
) -> Iterator[PromptLogprobs]:
    """The arguments score the prompt's last tokens. The scores of placeholders are left out."""
    first = len(prompt.token_ids) - len(logprobs)
    chosen: list[float | None] = list(logprobs)
    others = list(top)
    for start, length in placeholders(prompt).tolist():
        for index in range(max(start - first, 0), start + length - first):
            chosen[index], others[index] = None, []
    for at in range(0, len(chosen), _MESSAGE_TOKENS):
        yield PromptLogprobs(chosen[at : at + _MESSAGE_TOKENS], others[at : at + _MESSAGE_TOKENS])
