"""One streamed request as its client saw it, and whether that is acceptable."""

import asyncio
import json
import time
from dataclasses import dataclass, field

import aiohttp

from tests.e2e.soak.prompts import SoakPrompt

PATIENCE_SECONDS = 180
TOLERANCE = 2e-3
"""On a log-probability: the encoders round differently in batches of other sizes."""
OF_A_KILL = {"thinker_failed": "thinker", "connection_lost": "preprocessor"}
_ENDPOINT_SECONDS = 15
"""For how long the Service may still send connections to a dead preprocessor."""


@dataclass
class SoakReply:
    prompt: SoakPrompt
    began: float = field(default_factory=time.monotonic)
    ended: float = 0.0
    outcome: str = "ended_silently"
    """`done`, `hung_up`, `overloaded`, or the code of an error."""
    tokens: list = field(default_factory=list)
    """For each, its bytes, its log-probability and its lead over the second best."""
    first_token: float = 0.0
    was_streaming: bool = False

    @property
    def is_done(self):
        return self.outcome == "done"

    @property
    def token_gap(self):
        return (self.ended - self.first_token) / (len(self.tokens) - 1)

    def agrees_with(self, other):
        """A finished reply must match in full; an unfinished one, as far as it got."""
        is_whole = len(self.tokens) == len(other.tokens)
        return (is_whole or not self.is_done) and all(
            ours[0] == theirs[0] and abs(ours[1] - theirs[1]) < TOLERANCE
            for ours, theirs in zip(self.tokens, other.tokens, strict=False)
        )


def is_decided(leads):
    """Whether each token leads the second best by more than rounding could take away."""
    return min(leads) > 2 * TOLERANCE


async def ask(http, url, prompt, mark=b"", hang_up_after=None):
    reply = SoakReply(prompt)
    try:
        async with (
            asyncio.timeout(PATIENCE_SECONDS if hang_up_after is None else hang_up_after),
            http.post(url, data=prompt.body(mark)) as response,
        ):
            if response.status == 429 and "Retry-After" in response.headers:
                reply.outcome = "overloaded"
            elif response.status != 200:
                reply.outcome = (await response.json())["error"]["code"]
            else:
                reply.was_streaming = True
                await _read(response, reply)
    except TimeoutError:
        reply.outcome = "hung" if hang_up_after is None else "hung_up"
    except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
        reply.outcome = "connection_lost"
    except (aiohttp.ContentTypeError, ValueError, KeyError) as error:
        reply.outcome = f"a malformed reply ({error!r})"
    reply.ended = time.monotonic()
    return reply


async def _read(response, reply):
    async for line in response.content:
        if line.startswith(b"data: [DONE]"):
            reply.outcome = "done"
        elif line.startswith(b"data: "):
            event = json.loads(line[6:])
            if "error" in event:
                reply.outcome = event["error"]["code"]
                return
            for token in (event["choices"][0].get("logprobs") or {}).get("content") or ():
                best, second = (each["logprob"] for each in token["top_logprobs"])
                reply.tokens.append((token["bytes"], token["logprob"], best - second))
                reply.first_token = reply.first_token or time.monotonic()


def kill_behind(reply, kills):
    """The kill that explains how a request, or a response in a call, ended. None if none does."""
    tier = OF_A_KILL[reply.outcome]
    since = reply.began - (_ENDPOINT_SECONDS if tier == "preprocessor" else 5)
    hits = (kill for kill in kills if kill[1] == tier and since <= kill[0] <= reply.ended)
    return next(hits, None)


def fault(reply, answers, kills):
    """What is wrong with a reply, if anything. `kills` are (time, tier)."""
    prompt, outcome = reply.prompt, reply.outcome
    if not prompt.is_bad and not reply.agrees_with(answers[prompt]):
        owners = [other for other, answer in answers.items() if reply.agrees_with(answer)]
        found = f"the answer to {owners[0]}" if owners else "a wrong answer"
        return f"{prompt} got {found}"
    if outcome in ("overloaded", "hung_up"):
        return None
    if outcome == "thinker_failed" and not reply.was_streaming:
        return "a request with no token yet did not move to another thinker"
    if tier := OF_A_KILL.get(outcome):
        return None if kill_behind(reply, kills) else f"{outcome} with no {tier} killed"
    due = "invalid_media" if prompt.is_bad else "done"
    return None if outcome == due else f"{prompt} gave {outcome}"
