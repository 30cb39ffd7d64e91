"""The thinkers' addresses, kept fresh from DNS."""

import asyncio
import logging
import socket
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from omnipipe.preprocessor.routing.affinity import Address
from omnipipe.protocol import ports

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 1.0


class ThinkerDiscovery:
    def __init__(self, entries: Iterable[str]) -> None:
        names = [_parse(part.strip()) for entry in entries for part in entry.split(",")]
        self._found: dict[Address, frozenset[Address]] = dict.fromkeys(names, frozenset())

    @property
    def thinkers(self) -> frozenset[Address]:
        return frozenset().union(*self._found.values())

    async def watch(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(_REFRESH_SECONDS)

    async def refresh(self) -> None:
        await asyncio.gather(*map(self._resolve, self._found))

    async def _resolve(self, name: Address) -> None:
        try:
            records = await asyncio.get_running_loop().getaddrinfo(*name, type=socket.SOCK_STREAM)
        except OSError as error:
            if error.errno == socket.EAI_AGAIN or not isinstance(error, socket.gaierror):
                return  # the lookup itself failed, which says nothing of the thinkers
            records = []
        # A dual-stack thinker has an address of each family, and should count once.
        records = [record for record in records if record[0] == socket.AF_INET] or records
        found = frozenset(Address(str(record[4][0]), name.port) for record in records)
        if found != self._found[name]:
            log.info("thinkers at %s: %s", name, ", ".join(sorted(map(str, found))) or "none")
        self._found[name] = found


def _parse(entry: str) -> Address:
    with suppress(ValueError):
        parts = urlsplit(f"//{entry}")
        if parts.hostname and not parts.path and parts.hostname.encode("idna"):
            return Address(parts.hostname, parts.port or ports.WORK)
    raise ValueError(f"{entry!r} is not HOST:PORT")
