"""Reads pods' metrics: their load, and the model that they hold."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from omnipipe.protocol import metrics, ports
from omnipipe_operator.api.pipeline import TIERS
from omnipipe_operator.decisions.observed import AdapterReport, Pod, Reading
from omnipipe_operator.metrics import OperatorMetrics

FRESH_SECONDS = 1.0
_TIMEOUT = aiohttp.ClientTimeout(total=3)
_LARGEST = 8 * 1024**2
_READ = (
    *(metrics.LOAD, metrics.MODEL_INFO, metrics.REQUESTS_RECEIVED),
    *(metrics.REQUESTS, metrics.API_KEYS, metrics.DOWNLOAD_BYTES, metrics.CALLS_OPEN),
    metrics.ADAPTER_INFO,
)
_NAMES = "|".join(metric.name for metric in _READ)
# A thinker's page has thousands of lines, and the parser is slow.
_WANTED = re.compile(rf"^(?:{_NAMES})[{{ ].*\n".encode(), re.MULTILINE)


@dataclass(frozen=True)
class Scrape:
    reading: Reading
    at: float
    state: tuple[int, bool]
    """The pod's restarts and readiness, a change of which makes the reading stale."""


Scrapes = Mapping[str, Scrape]
"""Of one pipeline's pods, by name."""


class PodScraper:
    def __init__(self, session: aiohttp.ClientSession, counters: OperatorMetrics) -> None:
        self._session = session
        self._counters = counters

    async def refreshed(self, last: Scrapes, pods: Sequence[Pod], max_age: float) -> Scrapes:
        """A draining pod still holds requests, and an unready preprocessor may say why it is."""
        starting = {pod for pod in pods if pod.tier == "thinker" and pod.live and not pod.ready}
        pods = [pod for pod in pods if pod.address and pod.running and pod not in starting]
        taken = await asyncio.gather(*(self._scrape(p, last.get(p.name), max_age) for p in pods))
        return {pod.name: each for pod, each in zip(pods, taken, strict=True)}

    async def _scrape(self, pod: Pod, last: Scrape | None, max_age: float) -> Scrape:
        state = (pod.restarts, pod.ready)
        if last and last.state != state:
            last = None
        if last and (last.reading.error or last.reading.downloaded):
            max_age = FRESH_SECONDS
        if last and time.monotonic() - last.at < max_age:
            return last
        try:
            reading = parse(await self._fetch(pod))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            reading = _failed(last, error)
        if pod.serves and pod.tier in TIERS:  # the others are often not listening
            self._counters.load_reads.labels("error" if reading.error else "ok").inc()
        return Scrape(reading, time.monotonic(), state)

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
    # By metric, and by the value of the one label that matters.
    found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    labelled: dict[str, list[dict[str, str]]] = defaultdict(list)
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value}")
            labelled[name].append(labels)
            label = labels.get("tier") or labels.get("outcome") or labels.get("state", "")
            found[name][label] += value
    if download := found[metrics.DOWNLOAD_BYTES.name]:
        return Reading(downloaded=(download["done"], download["total"]))
    if not (load := found[metrics.LOAD.name]):
        raise ValueError(f"/metrics has no {metrics.LOAD.name}")
    info = next(reversed(labelled[metrics.MODEL_INFO.name]), {})
    return Reading(
        fingerprint=info.get("fingerprint", ""),
        commit=_hexadecimal(info.get("commit", ""), 40),
        digest=_hexadecimal(info.get("digest", ""), 16),
        load=dict(load),
        requests=found[metrics.REQUESTS_RECEIVED.name][""],
        answered=found[metrics.REQUESTS.name]["ok"],
        failed=found[metrics.REQUESTS.name]["server_error"],
        api_keys=found[metrics.API_KEYS.name].get(""),
        calls=found[metrics.CALLS_OPEN.name][""],
        adapters=tuple(map(_adapter, labelled[metrics.ADAPTER_INFO.name])),
    )


def _adapter(labels: dict[str, str]) -> AdapterReport:
    said = (labels.get(label, "") for label in ("adapter", "entry", "state", "reason", "message"))
    name, key, state, reason, message = said
    commit = _hexadecimal(labels.get("commit", ""), 40)
    return AdapterReport(name, key, state, reason, message, commit)


def _hexadecimal(text: str, digits: int) -> str:
    return text if re.fullmatch(f"[0-9a-f]{{{digits}}}", text) else ""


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
