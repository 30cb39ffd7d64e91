"""The soak's clients. They send one request at a time, a fixed number at once, or a given rate."""

import asyncio
import itertools
import random
import time

from tests.e2e.soak import prompts
from tests.e2e.soak.replies import ask, is_decided

_BAD, _HANGING_UP, _UNSEEN = 0.1, 0.1, 0.7
"""Shares of the requests."""


class Clients:
    def __init__(self, http, url):
        self._http, self._url = http, url
        self._random = random.Random(0)
        self._bad = prompts.bad()
        self.answers = {}
        """The right reply to each good prompt."""

    async def learn_answers(self):
        """Asks the idle pipeline. Drops a prompt if rounding could change its answer."""
        replies = []
        for kind, some in prompts.good().items():
            for prompt in some:
                replies.append(reply := await ask(self._http, self._url, prompt))
                assert (reply.outcome, len(reply.tokens)) == ("done", prompts.TOKENS), reply
                if is_decided(lead for *_, lead in reply.tokens):
                    self.answers[prompt] = reply
            assert 2 * sum(each in self.answers for each in some) >= len(some), kind
        for one, other in itertools.combinations(replies, 2):
            assert not one.agrees_with(other), f"{one.prompt} is answered as {other.prompt} is"

    async def saturate(self, count, seconds):
        end, replies = time.monotonic() + seconds, []

        async def client():
            while time.monotonic() < end:
                replies.append(reply := await self._one())
                if reply.outcome == "overloaded":
                    await asyncio.sleep(1)

        await asyncio.gather(*(client() for _ in range(count)))
        return replies

    async def arrive(self, rate, seconds):
        """Starts requests at random times, however the earlier ones fare. Returns their tasks."""
        due, end, tasks = time.monotonic(), time.monotonic() + seconds, []
        while (due := due + self._random.expovariate(rate)) < end:
            await asyncio.sleep(due - time.monotonic())
            tasks.append(asyncio.create_task(self._one()))
        return tasks

    async def _one(self):
        draw = self._random
        prompt = draw.choice(self._bad if draw.random() < _BAD else list(self.answers))
        mark = draw.randbytes(8) if draw.random() < _UNSEEN and not prompt.is_bad else b""
        hang_up_after = 10 ** draw.uniform(-3, 0.5) if draw.random() < _HANGING_UP else None
        return await ask(self._http, self._url, prompt, mark, hang_up_after)
