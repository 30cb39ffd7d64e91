"""A light streaming client, since it shares the cores with what it measures."""

import asyncio
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp

Json = Mapping[str, object]


@dataclass(frozen=True)
class Answer:
    sent: float
    tokens: list[float]
    """When each piece of the answer arrived."""
    prompt_tokens: int
    completion_tokens: int
    stages: dict[str, float]
    """Seconds in each stage, from a server that sends `Server-Timing`."""

    @property
    def first_token_ms(self) -> float:
        return 1000 * (self.tokens[0] - self.sent)


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Ends in /v1."""
    model: str
    name: str = "the peer"
    fields: Json = field(default_factory=dict)
    """Added to every request."""

    def body(self, messages: Sequence[Json], tokens: int, **more: object) -> bytes:
        request = {"model": self.model, "messages": messages, "max_tokens": tokens}
        streamed = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0}
        return json.dumps({**request, **streamed, **self.fields, **more}).encode()

    async def ask(self, http: aiohttp.ClientSession, body: bytes) -> Answer:
        sent, tokens, usage = time.perf_counter(), [], None
        async with http.post(f"{self.url}/chat/completions", data=body) as response:
            if response.status != 200:
                raise RuntimeError(
                    f"{self.url} answered {response.status}: {await response.text()}"
                )
            async for line in response.content:
                if not line.startswith(b"data: {"):
                    continue
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise RuntimeError(f"{self.url} failed: {event['error']}")
                usage = event.get("usage") or usage
                if any(map(_has_output, event["choices"])):
                    tokens.append(time.perf_counter())
        if not usage:
            raise RuntimeError(f"{self.url} ended an answer without its usage")
        timing = re.findall(r"(\w+);dur=([\d.]+)", response.headers.get("server-timing", ""))
        stages = {stage: float(ms) / 1000 for stage, ms in timing}
        return Answer(sent, tokens, usage["prompt_tokens"], usage["completion_tokens"], stages)

    async def converse(
        self, conversations: Sequence[Sequence[bytes]], at_once: int
    ) -> list[Answer]:
        """Each conversation's requests in turn, and `at_once` conversations at a time."""
        seats = asyncio.Semaphore(at_once)

        async def hold(bodies: Sequence[bytes]) -> list[Answer]:
            async with seats:
                return [await self.ask(http, body) for body in bodies]

        async with session() as http:
            held = await asyncio.gather(*map(hold, conversations))
        return [answer for answers in held for answer in answers]


def session() -> aiohttp.ClientSession:
    key = os.environ.get("OPENAI_API_KEY", "unused")
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=900))


def _has_output(choice: Mapping[str, Json]) -> bool:
    """Servers differ in when they send the role, so only text or an end counts."""
    return bool(choice["delta"].get("content") or choice.get("finish_reason"))
