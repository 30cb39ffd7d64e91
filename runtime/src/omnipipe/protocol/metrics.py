"""Every metric of the two tiers: its name, meaning and the closed set of its label values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from omnipipe.protocol.prompt import KINDS

Tier = Literal["preprocessor", "thinker"]
Outcome = Literal["ok", "client_error", "overloaded", "server_error", "cancelled"]
State = Literal["preparing", "waiting", "generating"]
Stage = Literal["fetch", "probe", "plan", "wait", "decode", "transfer", "towers", "prefill"]
StartPhase = Literal["imports", "download", "talker", "encoders", "engine", "warm_up"]
CallEnd = Literal["hung_up", "refused", "idle", "too_long", "unread", "drained", "failed"]
ResponseStatus = Literal["completed", "incomplete", "cancelled", "failed"]

_SHORT = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LONG = (*_SHORT, 30, 60, 120, 300, 600)
_RESULTS = ("hit", "miss")


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    buckets: tuple[float, ...] = ()


# Both tiers.
LOAD = Metric(
    "omnipipe_load",
    "Replicas' worth of work for a tier; 1 is one replica fully busy.",
    {"tier": ()},
)
MODEL_INFO = Metric(
    "omnipipe_model_info",
    "What this process serves.",
    dict.fromkeys(("tier", "model", "family", "fingerprint", "commit", "version", "digest"), ()),
)

# Preprocessors.
REQUESTS_RECEIVED = Metric(
    "omnipipe_requests_received_total", "Valid requests for an answer, once they are planned."
)
REQUESTS = Metric(
    "omnipipe_requests_total",
    "Requests for an answer, as they end.",
    {"outcome": get_args(Outcome)},
)
REQUEST_SECONDS = Metric(
    "omnipipe_request_duration_seconds", "From arrival to the last token.", buckets=_LONG
)
FIRST_TOKEN_SECONDS = Metric(
    "omnipipe_time_to_first_token_seconds", "From arrival to the first token.", buckets=_LONG
)
FIRST_AUDIO_SECONDS = Metric(
    "omnipipe_time_to_first_audio_seconds",
    "From arrival to the first sound of a spoken answer.",
    buckets=_LONG,
)
TOKEN_GAP_SECONDS = Metric(
    "omnipipe_inter_token_seconds", "Between an answer's tokens.", buckets=_SHORT
)
STAGE_SECONDS = Metric(
    "omnipipe_stage_seconds",
    "What each stage added to the time to first token.",
    {"stage": get_args(Stage)},
    _LONG,
)
IN_FLIGHT = Metric(
    "omnipipe_requests_in_flight",
    "Requests that this preprocessor holds.",
    {"state": get_args(State)},
)
QUEUE_BYTES = Metric("omnipipe_queue_bytes", "Bodies and media held for unanswered requests.")
MEDIA = Metric("omnipipe_media_total", "Media in planned prompts.", {"kind": KINDS})
SOURCE_BYTES = Metric("omnipipe_source_bytes_total", "Media as received.", {"kind": KINDS})
WIRE_BYTES = Metric("omnipipe_wire_bytes_total", "Decoded media sent to thinkers.", {"kind": KINDS})
TOKENS = Metric(
    "omnipipe_tokens_total",
    "Prompt tokens by kind, and generated tokens as output.",
    {"kind": ("text", *KINDS, "output")},
)
API_KEYS = Metric("omnipipe_api_keys", "The API keys that are valid. Absent if the API is open.")
KEY_REQUESTS = Metric(
    "omnipipe_key_requests_total",
    "Requests for an answer as they end, by the name of their API key.",
    {"key": (), "outcome": get_args(Outcome)},
)
KEY_TOKENS = Metric(
    "omnipipe_key_tokens_total",
    "Tokens of the prompts that were answered and of their answers, by the name of the API key.",
    {"key": (), "kind": ("input", "output")},
)
KEY_MEDIA_SECONDS = Metric(
    "omnipipe_key_media_seconds_total",
    "Video and audio in the prompts that were answered, by the name of the API key.",
    {"key": (), "kind": ("video", "audio")},
)
MODEL_REQUESTS = Metric(
    "omnipipe_model_requests_total",
    "Requests as they end, by the model that they name: the base or an adapter.",
    {"model": (), "outcome": get_args(Outcome)},
)
MODEL_TOKENS = Metric(
    "omnipipe_model_tokens_total",
    "Tokens of the prompts that were answered and of their answers, for the base and each adapter.",
    {"model": (), "kind": ("input", "output")},
)
PROBE_CACHE = Metric("omnipipe_probe_cache_lookups_total", "Probes.", {"result": _RESULTS})
THINKERS = Metric("omnipipe_thinkers", "Thinker addresses that this preprocessor knows.")
THINKER_RETRIES = Metric(
    "omnipipe_thinker_retries_total",
    "Offers that had to move on to another thinker.",
    {"reason": ("busy", "broken", "mismatch")},
)
WORKERS = Metric("omnipipe_workers", "Decoding processes.", {"state": ("idle", "busy")})
WORKER_DEATHS = Metric("omnipipe_worker_deaths_total", "Decoding processes that died or overran.")
CALLS_OPEN = Metric("omnipipe_calls_open", "Live calls that this preprocessor holds.")
CALLS = Metric("omnipipe_calls_total", "Live calls, as they end.", {"reason": get_args(CallEnd)})
CALL_RESPONSES = Metric(
    "omnipipe_call_responses_total",
    "Responses in live calls, as they end.",
    {"status": get_args(ResponseStatus)},
)
CALL_RESPONSE_DELAY_SECONDS = Metric(
    "omnipipe_call_response_delay_seconds",
    "From the end of a caller's turn, or a request for a response, to its first sound or text.",
    buckets=_LONG,
)
CALL_HEAD_STARTS = Metric(
    "omnipipe_call_head_starts_total",
    "Responses begun during the silence that ends a turn.",
    {"result": ("used", "dropped")},
)

# `omnipipe download`.
DOWNLOAD_BYTES = Metric(
    "omnipipe_download_bytes",
    "The weights that a download has so far, and all that it needs.",
    {"state": ("done", "total")},
)

# Thinkers.
START_PHASE_SECONDS = Metric(
    "omnipipe_start_phase_seconds",
    "How long each phase of this thinker's start took.",
    {"phase": get_args(StartPhase)},
)
ADAPTER_INFO = Metric(
    "omnipipe_adapter_info",
    "Each adapter on this process's list, and its state there.",
    dict.fromkeys(("adapter", "entry", "state", "reason", "message", "commit"), ()),
)
OFFERS = Metric(
    "omnipipe_thinker_offers_total",
    "Prompts offered to this thinker.",
    {"result": ("accepted", "busy", "refused")},
)
THINKER_REQUESTS = Metric("omnipipe_thinker_requests", "Accepted requests that have not ended.")
ENGINE_REQUESTS = Metric(
    "omnipipe_engine_requests", "Requests in the engine.", {"state": ("running", "queued")}
)
ENGINE_QUEUED_TOKENS = Metric("omnipipe_engine_queued_tokens", "Prompt tokens awaiting prefill.")
KV_USAGE = Metric("omnipipe_kv_usage_ratio", "The share of the KV cache that cannot be evicted.")
EMBEDDING_CACHE = Metric(
    "omnipipe_embedding_cache_lookups_total", "Media in accepted prompts.", {"result": _RESULTS}
)
EMBEDDING_CACHE_BYTES = Metric(
    "omnipipe_embedding_cache_bytes",
    "Embeddings held, by whether a request is using them.",
    {"state": ("pinned", "evictable")},
)
TOWER_TOKENS = Metric(
    "omnipipe_tower_tokens_total", "Embeddings made by the encoders.", {"kind": KINDS}
)
