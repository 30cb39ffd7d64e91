"""The preprocessor's metrics."""

import asyncio
import time

from omnipipe.pod.load import LoadMeter
from omnipipe.protocol import metrics
from omnipipe.protocol.instruments import Instruments, zeroed


class Stats(Instruments):
    def __init__(self) -> None:
        super().__init__()
        self.received = self.counter(metrics.REQUESTS_RECEIVED)
        self.requests = self.counter(metrics.REQUESTS)
        self.request_seconds = self.histogram(metrics.REQUEST_SECONDS)
        self.first_token_seconds = self.histogram(metrics.FIRST_TOKEN_SECONDS)
        self.first_audio_seconds = self.histogram(metrics.FIRST_AUDIO_SECONDS)
        self.token_gap_seconds = self.histogram(metrics.TOKEN_GAP_SECONDS)
        self.stage_seconds = self.histogram(metrics.STAGE_SECONDS)
        self.in_flight = self.gauge(metrics.IN_FLIGHT)
        self.queue_bytes = self.gauge(metrics.QUEUE_BYTES)
        self.media = self.counter(metrics.MEDIA)
        self.source_bytes = self.counter(metrics.SOURCE_BYTES)
        self.wire_bytes = self.counter(metrics.WIRE_BYTES)
        self.tokens = self.counter(metrics.TOKENS)
        self.key_requests = self.counter(metrics.KEY_REQUESTS)
        self.key_tokens = self.counter(metrics.KEY_TOKENS)
        self.key_media_seconds = self.counter(metrics.KEY_MEDIA_SECONDS)
        self.model_requests = self.counter(metrics.MODEL_REQUESTS)
        self.model_tokens = self.counter(metrics.MODEL_TOKENS)
        self.probe_cache = self.counter(metrics.PROBE_CACHE)
        self.thinkers = self.gauge(metrics.THINKERS)
        self.retries = self.counter(metrics.THINKER_RETRIES)
        self.workers = self.gauge(metrics.WORKERS)
        self.worker_deaths = self.counter(metrics.WORKER_DEATHS)
        self.calls_open = self.gauge(metrics.CALLS_OPEN)
        self.calls = self.counter(metrics.CALLS)
        self.call_responses = self.counter(metrics.CALL_RESPONSES)
        self.call_response_delay_seconds = self.histogram(metrics.CALL_RESPONSE_DELAY_SECONDS)
        self.call_head_starts = self.counter(metrics.CALL_HEAD_STARTS)

        self.call_load = LoadMeter()
        """The share of `--max-calls` that is in use."""
        self.worker_load = LoadMeter()
        self.waiting_load = LoadMeter()
        self._own_load = LoadMeter()
        load = self.gauge(metrics.LOAD)
        load.labels("thinker").set_function(self.waiting_load.average)
        own = self.worker_load, self._own_load, self.call_load
        load.labels("preprocessor").set_function(lambda: max(each.average() for each in own))

    def add_key(self, name: str) -> None:
        """Start a key's series at zero, since Prometheus misses the first value of a new series."""
        zeroed(self.key_requests, metrics.KEY_REQUESTS, key=(name,))
        zeroed(self.key_tokens, metrics.KEY_TOKENS, key=(name,))
        zeroed(self.key_media_seconds, metrics.KEY_MEDIA_SECONDS, key=(name,))

    def add_model(self, name: str) -> None:
        """As `add_key`, for the base model or an adapter."""
        zeroed(self.model_requests, metrics.MODEL_REQUESTS, model=(name,))
        zeroed(self.model_tokens, metrics.MODEL_TOKENS, model=(name,))

    async def watch_own_cpu(self) -> None:
        """This process parses, plans and relays on one core, which can fill before the workers."""
        while True:
            began, used = time.monotonic(), time.process_time()
            await asyncio.sleep(1)
            self._own_load.set((time.process_time() - used) / (time.monotonic() - began))
