"""What every route's reply does with an answer's pieces, whole or streamed."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np

from omnipipe.preprocessor.api.common.served_model import ReplyOptions, ServedModel
from omnipipe.preprocessor.api.http.connection import Blob, ClientConnection
from omnipipe.preprocessor.output.accumulator import Accumulator
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.output.detokenizer import TokenBytes
from omnipipe.protocol.prompt import Prompt

KEEP_OPEN_SECONDS = 10.0

_SHAPED_INLINE_SCORES = 256
# Threads of their own, so that encoding long answers never holds up the spooling of bodies.
_shapers = ThreadPoolExecutor(2)

Json = dict[str, object]


class Reply(ABC):
    """A route's own class gives the shapes."""

    recalled: ClassVar[tuple[str, ...]] = ()
    """The keys that a stream needs again after it has sent them."""

    def __init__(
        self,
        client: ClientConnection,
        served: ServedModel,
        vocabulary: TokenBytes,
        style: ReplyOptions,
        hold: Callable[[int], None],
    ) -> None:
        self.client = client
        self.model = served.name
        self.vocabulary = vocabulary
        self.style = style
        self.id = uuid.uuid4().hex
        self.created = int(time.time())
        self.prompt: Prompt | None = None
        self.cached_tokens = 0
        self.completion_tokens = 0
        self._answer = Accumulator(
            served.capabilities.rules, self.recalled if style.stream else None, hold
        )
        self.hold = hold
        self._is_large = False

    async def keep_open(self) -> None:
        """Never returns. Proxies close a silent stream; until it begins, errors keep a status."""
        while True:
            await asyncio.sleep(KEEP_OPEN_SECONDS)
            if self.style.stream and not self.prompt:
                await self.client.send_comment()

    async def begin(self, prompt: Prompt, cached_tokens: int) -> None:
        self.prompt, self.cached_tokens = prompt, cached_tokens
        if self.style.stream and (event := self.first_event()):
            await self.client.send_event(event)

    async def add(self, delta: Delta) -> None:
        self.completion_tokens += len(delta.token_ids)
        self._answer.add(delta.chunks())
        if not self.style.stream:
            self._is_large = self._is_large or bool(delta.outputs)
        elif event := self.event(delta):
            await self.client.send_event(event)

    async def end(self) -> None:
        if self.style.stream:
            if event := self.last_event():
                await self.client.send_event(event)
            await self.client.end_events()
            return
        scores = self.completion_tokens if self.style.logprobs else 0
        if self._is_large or scores > _SHAPED_INLINE_SCORES:
            body = await asyncio.get_running_loop().run_in_executor(_shapers, self._shaped)
        else:
            body = self._shaped()
        await self.send_whole(body)

    def first_event(self) -> Json | None:
        return None

    @abstractmethod
    def event(self, delta: Delta) -> Json | None: ...

    def last_event(self) -> Json | None:
        return None

    @abstractmethod
    def whole(self, answer: Delta) -> Json:
        """It runs in a thread when it may take long."""

    async def send_whole(self, body: Json) -> None:
        await self.client.send_json(body)

    def so_far(self) -> Delta:
        return Delta.of(self._answer.whole())

    @property
    def prompt_ids(self) -> list[int]:
        return self.prompt.token_ids if self.prompt else []

    @property
    def prompt_tokens(self) -> int:
        return self.prompt.length if self.prompt else 0

    def usage(self) -> Json:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        }

    def _shaped(self) -> Json:
        return self.whole(self.so_far())


def outputs_of(delta: Delta) -> Json:
    """The field for a piece's outputs other than its sound, if it has any."""
    others = {k: _packed(v) for k, v in delta.outputs.items() if k not in ("audio", "sample_rate")}
    return {"outputs": others} if others else {}


def _packed(value: object) -> object:
    if isinstance(value, np.ndarray):
        content = Blob(value.reshape(-1).view(np.uint8).data)
        return {"dtype": value.dtype.name, "shape": value.shape, "data": content}
    return list(map(_packed, value)) if isinstance(value, list) else value
