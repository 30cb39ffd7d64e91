"""Whether this preprocessor's thinkers accept its fingerprint and its token.

One that they all refuse would fail every request, so it reports itself unready and the Service
sends it none. It finds that out by greeting them, before any request comes.
"""

import asyncio
import contextlib
import logging

from omnipipe.preprocessor.routing.affinity import Address
from omnipipe.preprocessor.routing.discovery import ThinkerDiscovery
from omnipipe.preprocessor.routing.router import connect
from omnipipe.protocol.exchange import Alive, Failed, Hello

log = logging.getLogger(__name__)

_REPLY_SECONDS = 2.0
_REPEAT_SECONDS = 2.0


class Pairing:
    def __init__(self, discovery: ThinkerDiscovery, hello: Hello) -> None:
        self._discovery = discovery
        self._hello = hello
        self.refusal = ""
        """Why all the thinkers that answer refuse this preprocessor; empty if they do not."""
        self.refused_adapters: frozenset[str] = frozenset()
        """Those that the last thinker to accept a greeting had refused."""
        self.voices: tuple[str, ...] | None = None
        """That thinker's; empty if it has no talker, and None until one has answered."""

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_REPEAT_SECONDS)
            await self.check()

    async def check(self) -> None:
        """One thinker that accepts is enough, so usually only one is greeted."""
        refusal = ""
        for thinker in self._discovery.thinkers:
            with contextlib.suppress(OSError):  # one that is down says nothing of us
                if not (refusal := await self._greet(thinker)):
                    break
        if refusal and refusal != self.refusal:
            log.error("not ready, since the thinkers refuse this preprocessor: %s", refusal)
        self.refusal = refusal

    async def _greet(self, thinker: Address) -> str:
        connection = await connect(thinker)
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                await connection.open_with(self._hello)
                reply = await connection.receive()
        finally:
            connection.abort()
        if isinstance(reply, Alive):
            self.refused_adapters = frozenset(reply.refused_adapters)
            self.voices = reply.voices
        return reply.message if isinstance(reply, Failed) else ""
