"""Collecting the log-probabilities of a prompt's own tokens, which come before its answer."""

from collections.abc import Awaitable, Callable
from itertools import zip_longest

from omnipipe.preprocessor.output.accumulator import bad_output
from omnipipe.preprocessor.output.delta import TokenLogprob
from omnipipe.preprocessor.output.detokenizer import token_logprob
from omnipipe.protocol.exchange import Offer, PromptLogprobs


async def read_prompt_logprobs(
    offer: Offer, next_event: Callable[[], Awaitable[object]]
) -> list[TokenLogprob | None]:
    """One entry for each token: None before the first that is scored, and in place of media."""
    ids = offer.prompt.token_ids
    found: list[TokenLogprob | None] = [None] * offer.sampling.prompt_logprobs_start
    while len(found) < len(ids):
        event = await next_event()
        if not isinstance(event, PromptLogprobs) or len(found) + len(event.logprobs) > len(ids):
            raise bad_output("prompt_logprobs", "there is not one for each of the prompt's tokens")
        for value, top in zip_longest(event.logprobs, event.top):
            found.append(
                None if value is None else token_logprob(ids[len(found)], value, top or ())
            )
    return found
