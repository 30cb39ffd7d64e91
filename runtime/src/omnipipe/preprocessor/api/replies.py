"""An answer's pieces as a chat completion, whole or streamed."""

import asyncio
import time
import uuid

from omnipipe.preprocessor.answer import Piece
from omnipipe.preprocessor.api.client import Client
from omnipipe.preprocessor.api.parsing import Style
from omnipipe.protocol.prompt import Prompt

KEEP_OPEN_SECONDS = 10.0

Json = dict[str, object]


class ChatReply:
    def __init__(self, client: Client, model: str, style: Style) -> None:
        self._client = client
        self._style = style
        self._head: Json = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk" if style.stream else "chat.completion",
            "created": int(time.time()),
            "model": model,
        }
        self._prompt_ids: list[int] = []
        self._cached_tokens = 0
        self._completion_tokens = 0
        self._pieces: list[Piece] = []

    async def keep_open(self) -> None:
        """Never returns. Proxies close a silent stream; until it begins, errors keep a status."""
        while True:
            await asyncio.sleep(KEEP_OPEN_SECONDS)
            if self._style.stream and not self._prompt_ids:
                await self._client.send_comment()

    async def begin(self, prompt: Prompt, cached_tokens: int) -> None:
        self._prompt_ids, self._cached_tokens = prompt.token_ids, cached_tokens
        if self._style.stream:
            choice = self._choice(Piece(), "delta", {"role": "assistant", "content": ""})
            await self._client.send_event({**self._head, "choices": [choice], **self._prompt()})

    async def add(self, piece: Piece) -> None:
        self._completion_tokens += len(piece.token_ids)
        if not self._style.stream:
            self._pieces.append(piece)
        elif piece.text or piece.finish_reason or self._style.logprobs or self._style.token_ids:
            choice = self._choice(piece, "delta", {"content": piece.text} if piece.text else {})
            await self._client.send_event({**self._head, "choices": [choice]})

    async def end(self) -> None:
        if self._style.stream:
            if self._style.include_usage:
                await self._client.send_event({**self._head, "choices": [], **self._usage()})
            await self._client.end_events()
        else:
            whole = Piece.join(self._pieces)
            choice = self._choice(whole, "message", {"role": "assistant", "content": whole.text})
            body = {**self._head, "choices": [choice], **self._usage(), **self._prompt()}
            await self._client.send_json(body)

    def _choice(self, piece: Piece, field: str, message: Json) -> Json:
        choice: Json = {
            "index": 0,
            field: message,
            "logprobs": {"content": piece.logprobs} if piece.logprobs else None,
            "finish_reason": piece.finish_reason,
        }
        if self._style.token_ids:
            choice["token_ids"] = piece.token_ids
        return choice

    def _prompt(self) -> Json:
        return {"prompt_token_ids": self._prompt_ids} if self._style.token_ids else {}

    def _usage(self) -> Json:
        usage = {
            "prompt_tokens": len(self._prompt_ids),
            "completion_tokens": self._completion_tokens,
            "total_tokens": len(self._prompt_ids) + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }
        return {"usage": usage}
