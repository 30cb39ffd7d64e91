"""The adapters that a process is told to serve, read again whenever their file changes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from omnipipe.protocol import adapters
from omnipipe.protocol.adapters import AdapterEntry
from omnipipe.protocol.errors import bad_settings
from omnipipe.protocol.settings import ServerSettings

log = logging.getLogger(__name__)

_REREAD_SECONDS = 0.5


class AdapterList:
    def __init__(self, settings: ServerSettings) -> None:
        self.file = Path(settings.adapters_file) if settings.adapters_file else None
        try:
            self._fixed = tuple(map(adapters.from_flag, settings.adapters))
            adapters.check(self._fixed)
        except ValueError as error:
            raise bad_settings(f"--adapters: {error}") from None
        try:
            self.entries = self._read()
        except (OSError, ValueError) as error:
            raise bad_settings(f"--adapters-file: {error}") from None

    async def changes(self) -> AsyncIterator[tuple[AdapterEntry, ...]]:
        """Each new list. A file that is missing, half written or invalid changes nothing."""
        if not self.file:
            await asyncio.Event().wait()
        fault = ""
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                entries, fault = self._read(), ""
            except (OSError, ValueError) as error:
                if fault != (fault := str(error)):
                    log.error("keeping the last list of adapters; --adapters-file: %s", fault)
                continue
            if entries != self.entries:
                self.entries = entries
                yield entries

    def _read(self) -> tuple[AdapterEntry, ...]:
        entries = (*(adapters.decode(self.file.read_bytes()) if self.file else ()), *self._fixed)
        adapters.check(entries)
        return entries
