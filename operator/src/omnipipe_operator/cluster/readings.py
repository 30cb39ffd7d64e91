"""Reads pods' metrics: their load, and the model that they hold."""

import asyncio
import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from omnipipe.protocol import metrics, ports
from omnipipe_operator.decisions.observed import Pod, Reading
from omnipipe_operator.metrics import OperatorMetrics

_FRESH_SECONDS = 1.0
_TIMEOUT = aiohttp.ClientTimeout(total=3)
_LARGEST = 8 * 1024**2
_NAMES = "|".join(m.name for m in (metrics.LOAD, metrics.MODEL_INFO, metrics.REQUESTS_RECEIVED))
# A thinker's page has thousands of lines, and the parser is slow.
_WANTED = re.compile(rf"^(?:{_NAMES})[{{ ].*\n".encode(), re.MULTILINE)


@dataclass(frozen=True)
class Scrape:
    reading: Reading
    at: float
    restarts: int


@dataclass
class Readings:
    """Of one pipeline's pods, by name."""

    taken: dict[str, Scrape] = field(default_factory=dict)

    def latest(self) -> dict[str, Reading]:
        return {name: each.reading for name, each in self.taken.items()}


class PodScraper:
    def __init__(self, session: aiohttp.ClientSession, counters: OperatorMetrics) -> None:
        self._session = session
        self._counters = counters

    async def refresh(self, readings: Readings, pods: Iterable[Pod], *, load: bool) -> None:
        """Without `load` a container is read once, since its model does not change."""
        # A draining pod is unready, and still holds requests.
        pods = [p for p in pods if p.address and p.running and (p.ready or (load and not p.live))]
        before = {pod: readings.taken.get(pod.name) for pod in pods}
        taken = await asyncio.gather(*(self._take(pod, before[pod], load) for pod in pods))
        readings.taken = {pod.name: each for pod, each in zip(pods, taken, strict=True)}

    async def _take(self, pod: Pod, last: Scrape | None, load: bool) -> Scrape:
        if last and last.restarts != pod.restarts:
            last = None
        if last and time.monotonic() - last.at < _FRESH_SECONDS:
            return last
        if last and not load and not last.reading.error:
            return last
        try:
            reading = parse(await self._fetch(pod))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            reading = _failed(last, error)
        self._counters.load_reads.labels("error" if reading.error else "ok").inc()
        return Scrape(reading, time.monotonic(), pod.restarts)

    async def _fetch(self, pod: Pod) -> bytes:
        url = URL.build(scheme="http", host=pod.address, port=ports.METRICS, path="/metrics")
        async with self._session.get(url, timeout=_TIMEOUT, allow_redirects=False) as response:
            if response.status != 200:
                raise ValueError(f"/metrics answered {response.status}")
            page = bytearray()
            async for chunk in response.content.iter_any():
                page += chunk
                if len(page) > _LARGEST:
                    raise ValueError("/metrics is too large")
            return bytes(page)


def parse(page: bytes) -> Reading:
    text = b"".join(_WANTED.findall(page + b"\n")).decode()
    load: dict[str, float] = {}
    info: dict[str, str] = {}
    requests = 0.0
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if not 0 <= sample.value < math.inf:
                raise ValueError(f"{sample.name} is {sample.value}")
            if sample.name == metrics.LOAD.name:
                load[sample.labels.get("tier", "")] = sample.value
            elif sample.name == metrics.MODEL_INFO.name:
                info = sample.labels
            else:
                requests += sample.value
    if not load:
        raise ValueError(f"/metrics has no {metrics.LOAD.name}")
    commit = info.get("commit", "")
    commit = commit if re.fullmatch("[0-9a-f]{40}", commit) else ""
    return Reading(info.get("fingerprint", ""), commit, load, requests)


def _failed(last: Scrape | None, error: Exception) -> Reading:
    """Keeps what is known of the model. The words are stable, since they go into the status."""
    words = str(error)
    if isinstance(error, TimeoutError):
        words = "it does not answer"
    elif isinstance(error, aiohttp.ClientError):
        words = "the connection fails"
    if last is None:
        return Reading(error=words)
    failing_for = last.reading.failing_for + time.monotonic() - last.at if last.reading.error else 0
    return replace(last.reading, error=words, failing_for=failing_for)
