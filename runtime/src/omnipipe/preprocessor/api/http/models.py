"""The model names that the API takes: the base's, and those on the list of adapters."""

import logging
from dataclasses import replace

from omnipipe.pod.adapter_list import AdapterList
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol import metrics
from omnipipe.protocol.errors import bad_settings

log = logging.getLogger(__name__)


class ServedModels:
    def __init__(self, base: ServedModel, adapters: AdapterList, stats: Stats) -> None:
        self.current = base
        self._list = adapters
        self._stats = stats
        stats.add_model(base.name)
        self._info = stats.gauge(metrics.ADAPTER_INFO)
        if clash := self._update():
            raise bad_settings(clash)

    def has_adapter(self, name: str) -> bool:
        return name in self.current.adapters

    async def watch(self) -> None:
        async for _ in self._list.changes():
            if clash := self._update():
                log.error("%s", clash)

    def _update(self) -> str:
        """Returns what is wrong with an adapter that had to be left out, if any."""
        base = self.current.name
        entries = [entry for entry in self._list.entries if entry.name != base]
        self.current = replace(self.current, adapters=tuple(entry.name for entry in entries))
        self._info.clear()
        for entry in entries:
            self._stats.add_model(entry.name)
            self._info.labels(entry.name, entry.key, "listed", "", "", "").set(1)
        if len(entries) == len(self._list.entries):
            return ""
        return f"the adapter {base} has the model's own name; give it another"
