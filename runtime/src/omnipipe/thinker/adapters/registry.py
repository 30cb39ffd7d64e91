"""Keeps the engine's adapters equal to the thinker's list, while requests use them.

- Each name has a task of its own, so a slow or bad adapter holds up no other.
- When a name's entry changes, the old weights answer until the new ones are loaded or refused.
- Weights are unloaded only once the requests that were accepted for them have ended.
- Each load has a new id. The engine keys KV by it, so no load sees another's.
"""

import asyncio
import contextlib
import logging
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import NoReturn

from omnipipe.checkpoint.adapter import AdapterFiles, obtain_adapter
from omnipipe.pod import logs
from omnipipe.pod.adapter_list import AdapterList
from omnipipe.pod.tasks import first
from omnipipe.protocol import metrics
from omnipipe.protocol.adapters import AdapterEntry, AdapterState, RefusalReason
from omnipipe.protocol.errors import StartError, StartFailure
from omnipipe.protocol.instruments import Instruments
from omnipipe.thinker.adapters.reader import AdapterReader
from omnipipe.thinker.engines.interface import Engine
from omnipipe.thinker.errors import AdapterError, BusyError

log = logging.getLogger(__name__)

RETRY_SECONDS = 30.0
_START_SECONDS = 60.0
"""How long a thinker's start waits for its adapters."""
_AT_ONCE = 8
_MAY_PASS: tuple[RefusalReason, ...] = ("NotFound", "AccessDenied", "Unreachable", "Broken")
_REASONS: dict[StartFailure, RefusalReason] = {
    StartFailure.MODEL_NOT_FOUND: "NotFound",
    StartFailure.MODEL_ACCESS_DENIED: "AccessDenied",
    StartFailure.MODEL_UNREACHABLE: "Unreachable",
}


@dataclass
class _Load:
    """Weights in the engine."""

    id: str
    commit: str
    users: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Listed:
    entry: AdapterEntry
    state: AdapterState = "loading"
    refusal: AdapterError | None = None
    load: _Load | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when its entry changes or leaves the list."""


class AdapterRegistry:
    def __init__(
        self,
        adapter_list: AdapterList,
        reader: AdapterReader | None,
        engine: Engine,
        cache: str | None,
        instruments: Instruments,
    ) -> None:
        """`reader` is None on a thinker that is not set up for adapters."""
        self._list = adapter_list
        self._reader = reader
        self._engine = engine
        self._cache = cache
        self._listed = {entry.name: _Listed(entry) for entry in adapter_list.entries}
        self._tasks = asyncio.TaskGroup()
        self._downloads = asyncio.Semaphore(_AT_ONCE)
        self._reading = asyncio.Lock()
        self._settled = asyncio.Event()
        self._info = instruments.gauge(metrics.ADAPTER_INFO)
        self._report()

    @property
    def refused(self) -> tuple[str, ...]:
        return tuple(name for name, listed in self._listed.items() if listed.refusal)

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[str]:
        """The id for `Job.adapter`, which stays loaded meanwhile. An empty name is the base."""
        if not name:
            yield ""
            return
        load = self._load_of(name)
        load.users += 1
        try:
            yield load.id
        finally:
            load.users -= 1
            load.released.set()

    async def wait_for_first_tries(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), _START_SECONDS)

    async def follow(self) -> NoReturn:
        async with self._tasks:
            for listed in self._listed.values():
                self._tasks.create_task(self._keep(listed))
            async for entries in self._list.changes():
                self._apply(entries)
        raise AssertionError("the changes never end")

    def _load_of(self, name: str) -> _Load:
        listed = self._listed.get(name)
        if listed and listed.load:
            return listed.load
        if listed and listed.refusal:
            raise AdapterError(listed.refusal.reason, listed.refusal.message)
        if listed:
            raise BusyError(f"the adapter {name} is loading")
        if self._list.file:  # which the preprocessor may have seen change first
            raise BusyError(f"the adapter {name} is not on the thinker's list")
        raise AdapterError("NotFound", "the thinker lacks it; both tiers need the same --adapters")

    def _apply(self, entries: Sequence[AdapterEntry]) -> None:
        for name in self._listed.keys() - {entry.name for entry in entries}:
            self._listed.pop(name).changed.set()
            log.info("removed the adapter %s", name)
        for entry in entries:
            if not (listed := self._listed.get(entry.name)):
                self._listed[entry.name] = listed = _Listed(entry)
                self._tasks.create_task(self._keep(listed))
            elif _only_pins(listed, entry):
                listed.entry = entry
            elif entry != listed.entry:
                listed.entry, listed.state, listed.refusal = entry, "loading", None
                listed.changed.set()
        self._report()

    async def _keep(self, listed: _Listed) -> None:
        while self._listed.get(listed.entry.name) is listed:
            listed.changed.clear()
            try:
                if files := await first(self._download(listed.entry), _change_of(listed)):
                    self._conclude(listed, await self._load(files), None)
            except AdapterError as error:
                self._conclude(listed, None, error)
            except Exception as error:  # no adapter may end the thinker
                log.error("an adapter failed to load: %s", logs.without_message(error))
                self._conclude(listed, None, AdapterError("Broken", f"it failed to load: {error}"))
            retries = listed.refusal and listed.refusal.reason in _MAY_PASS
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(listed.changed.wait(), RETRY_SECONDS if retries else None)
        self._retire(listed.load)

    async def _download(self, entry: AdapterEntry) -> AdapterFiles | None:
        outcome: Future[AdapterFiles] = Future()

        def obtain() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(obtain_adapter(entry, self._cache))
                except Exception as error:
                    outcome.set_exception(error)

        try:
            async with self._downloads:
                # A daemon, so that the thinker's exit need not wait for a stalled transfer.
                threading.Thread(target=obtain, daemon=True).start()
                return await asyncio.wrap_future(outcome)
        except StartError as error:
            raise AdapterError(_REASONS.get(error.failure, "Broken"), error.message) from None

    async def _load(self, files: AdapterFiles) -> _Load:
        assert self._reader  # the list is empty otherwise
        load = _Load(uuid.uuid4().hex, files.commit)
        async with self._reading:  # so that only one adapter is in memory twice
            updates = await asyncio.to_thread(self._reader.read, files)
            await self._engine.load_adapter(load.id, updates)
        return load

    def _conclude(self, listed: _Listed, load: _Load | None, refusal: AdapterError | None) -> None:
        if listed.changed.is_set():  # this is the outcome of an earlier entry
            self._retire(load)
            return
        if not refusal:
            log.info("the adapter %s is ready", listed.entry.name)
        elif not listed.refusal or listed.refusal.args != refusal.args:
            log.error("the adapter %s is refused: %s", listed.entry.name, refusal)
        self._retire(listed.load)
        listed.state = "refused" if refusal else "ready"
        # A copy, since the traceback holds the adapter's tensors.
        listed.load, listed.refusal = load, refusal and AdapterError(*refusal.args)
        self._report()

    def _retire(self, load: _Load | None) -> None:
        if load:
            self._tasks.create_task(self._unload(load))

    async def _unload(self, load: _Load) -> None:
        while load.users:
            load.released.clear()
            await load.released.wait()
        await self._engine.unload_adapter(load.id)

    def _report(self) -> None:
        self._info.clear()
        for name, listed in self._listed.items():
            why = listed.refusal.args if listed.refusal else ("", "")
            commit = listed.load.commit if listed.load and listed.state == "ready" else ""
            self._info.labels(name, listed.entry.key, listed.state, *why, commit).set(1)
        if all(listed.state != "loading" for listed in self._listed.values()):
            self._settled.set()


def _only_pins(listed: _Listed, entry: AdapterEntry) -> bool:
    """Whether the entry asks for the very commit that is loaded already."""
    loaded = listed.load.commit if listed.load and listed.state == "ready" else ""
    return bool(loaded) and entry == replace(listed.entry, commit=loaded)


async def _change_of(listed: _Listed) -> None:
    await listed.changed.wait()
