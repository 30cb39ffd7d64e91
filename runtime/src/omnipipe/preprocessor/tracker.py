"""Records a request's stages as metrics, spans and a `Server-Timing` header."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from omnipipe.pod import tracing
from omnipipe.preprocessor.output.delta import Delta
from omnipipe.preprocessor.stats import Stats
from omnipipe.protocol.exchange import Started
from omnipipe.protocol.metrics import Outcome, Stage, State
from omnipipe.protocol.prompt import Kind, Prompt


class RequestTracker:
    def __init__(self, request_id: str, stats: Stats) -> None:
        self.request_id = request_id
        self._stats = stats
        self._arrival = time.monotonic()
        self._last_token: float | None = None
        self._has_spoken = False
        self._queued_for_worker = 0.0
        self._first = self
        """The tracker of the request's first generation, which holds what is counted once."""
        self._was_received = self._has_started = self._has_tokens = False
        self._counted_prompts: dict[int, Prompt] = {}
        """By identity, so that several answers to one prompt count it once."""
        self.key_name: str | None = None
        """None until the request has shown a valid API key."""
        self.model = ""
        """The name of the base model or of an adapter; empty until the request has been read."""
        self.seconds: dict[Stage, float] = defaultdict(float)
        self.decoded_keys: set[bytes] = set()
        """The media that a thinker did not have."""
        self._state: State = "preparing"
        stats.in_flight.labels(self._state).inc()

    @contextlib.contextmanager
    def sibling(self) -> Iterator["RequestTracker"]:
        """For a further generation of this request. It counts tokens, but no second request."""
        other = RequestTracker(self.request_id, self._stats)
        other.key_name, other.model, other._first = self.key_name, self.model, self._first
        try:
            yield other
        finally:
            self._stats.in_flight.labels(other._state).dec()

    def needs_thinker(self) -> None:
        """The operator wakes a GPU for this count, so a request that is refused is not in it."""
        if not self._first._was_received:
            self._first._was_received = True
            self._stats.received.inc()

    def count_prompt(self, prompt: Prompt, durations: Iterable[tuple[Kind, float]]) -> None:
        if id(prompt) not in self._first._counted_prompts:
            self._first._counted_prompts[id(prompt)] = prompt
            self._stats.key_tokens.labels(self.key_name, "input").inc(prompt.length)
            self._stats.model_tokens.labels(self.model, "input").inc(prompt.length)
            for kind, seconds in durations:
                self._stats.key_media_seconds.labels(self.key_name, kind).inc(seconds)

    def enter(self, state: State) -> None:
        self._stats.in_flight.labels(self._state).dec()
        self._stats.in_flight.labels(state).inc()
        self._state = state

    @contextlib.contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        began = time.monotonic()
        with tracing.child_span(stage):
            try:
                yield
            finally:
                self.seconds[stage] += time.monotonic() - began

    @contextlib.contextmanager
    def waiting_for_worker(self) -> Iterator[None]:
        """This wait is part of the decode stage."""
        self.enter("preparing")
        began = time.monotonic()
        with self.stage("decode"):
            yield
        self._queued_for_worker += time.monotonic() - began

    def started(self, started: Started) -> None:
        # Data leaves as it is decoded, so only what outlasts decoding counts as transfer.
        decoding = self.seconds.get("decode", 0.0) - self._queued_for_worker
        self.seconds["transfer"] = max(0.0, started.transfer_seconds - decoding)
        self.seconds["towers"] = started.encoder_seconds
        self.seconds["prefill"] = started.prefill_seconds
        if not self._first._has_started:
            self._first._has_started = True
            for stage, seconds in self.seconds.items():
                self._stats.stage_seconds.labels(stage).observe(seconds)
        self.enter("generating")

    def made(self, delta: Delta) -> None:
        if delta.token_ids:
            self._tokens(len(delta.token_ids))
        if not self._first._has_spoken and len(delta.outputs.get("audio", ())):
            self._first._has_spoken = True
            self._stats.first_audio_seconds.observe(time.monotonic() - self._first._arrival)

    def _tokens(self, count: int) -> None:
        now = time.monotonic()
        if not self._first._has_tokens:
            self._first._has_tokens = True
            self._stats.first_token_seconds.observe(now - self._first._arrival)
        elif self._last_token is not None:
            for _ in range(count):
                self._stats.token_gap_seconds.observe((now - self._last_token) / count)
        self._last_token = now
        self._stats.tokens.labels("output").inc(count)
        self._stats.key_tokens.labels(self.key_name, "output").inc(count)
        self._stats.model_tokens.labels(self.model, "output").inc(count)

    def end(self, outcome: Outcome) -> float:
        """Returns the request's duration."""
        seconds = time.monotonic() - self._arrival
        self._stats.in_flight.labels(self._state).dec()
        self._stats.requests.labels(outcome).inc()
        if self.key_name:
            self._stats.key_requests.labels(self.key_name, outcome).inc()
        if self.model:
            self._stats.model_requests.labels(self.model, outcome).inc()
        if outcome == "ok":
            self._stats.request_seconds.observe(seconds)
        return seconds

    def server_timing(self) -> str:
        stages = [f"{stage};dur={seconds * 1000:.1f}" for stage, seconds in self.seconds.items()]
        return ", ".join([*stages, f'request;desc="{self.request_id}"'])
