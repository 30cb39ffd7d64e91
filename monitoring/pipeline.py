"""One pipeline in depth."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from monitoring.panels import (
    Column,
    Panel,
    build_dashboard,
    figure,
    graph,
    label_variable,
    table_panel,
)
from monitoring.promql import Scope
from omnipipe.protocol import metrics
from omnipipe_operator import metrics as operator

UID = "omnipipe-pipeline"
FAILED = 'outcome=~"server_error|overloaded"'
HIT = 'result="hit"'

ONE = Scope('namespace="$namespace", pipeline="$pipeline"')
PODS = ONE.where('job="omnipipe"')


def pipeline() -> Dashboard:
    return build_dashboard(
        UID,
        "omnipipe / Pipeline",
        [
            label_variable("namespace", operator.CONDITION.name),
            label_variable("pipeline", Scope('namespace="$namespace"').series(operator.CONDITION)),
        ],
        {
            "Now": [_now(), [_revisions()]],
            "Latency": [_first_token(), _whole_answer()],
            "Scaling": [[_load("preprocessor"), _load("thinker")]],
            "Errors": [_errors()],
            "Live calls": _calls(),
            "Revisions side by side": [_canary()],
            "Cold starts": [_cold_starts()],
            "Usage by API key": [_usage()],
            "Adapters": [_adapters()],
            "Caches": [_caches()],
            "Media and tokens": [_media()],
            "Preprocessors": [_preprocessors()],
            "Thinkers": [_thinkers(), _engines()],
            "Processes": [_processes()],
        },
    )


def _by(label: str, title: str, unit: str, metric: metrics.Metric) -> Panel:
    """A counter's rate or a gauge's value, stacked by one label."""
    measure = ONE.rate if metric.name.endswith("_total") else ONE.total
    return graph(
        title, metric.help, unit, {"{{" + label + "}}": measure(metric, label)}, stacked=True
    )


def _now() -> list[Panel]:
    ready = ONE.where('condition="Ready"').greatest(operator.CONDITION)
    stalled = ONE.where('condition="Stalled"').greatest(operator.CONDITION)
    first_token = ONE.quantile(0.95, metrics.FIRST_TOKEN_SECONDS)
    failed = ONE.share(metrics.REQUESTS, FAILED)
    output = ONE.where('kind="output"').rate(metrics.TOKENS)
    return [
        figure("Ready", "The resource's Ready condition.", "bool_yes_no", ready),
        figure("Stalled", "`kubectl describe omnipipeline` says why.", "bool_yes_no", stalled, 1),
        figure(
            "Requests", "Valid ones, once planned.", "reqps", ONE.rate(metrics.REQUESTS_RECEIVED)
        ),
        figure("Failed", "Server errors and refusals for overload.", "percentunit", failed, 0.05),
        figure("First token, p95", "From a request's arrival.", "s", first_token),
        figure("Generated tokens", "In each second.", "short", output),
    ]


def _revisions() -> Panel:
    labels = "revision, tier, model, commit, digest, fingerprint, version"
    return table_panel(
        "What the pods serve",
        "A preprocessor uses only thinkers of its own fingerprint.",
        Column("Pods", ONE.total(metrics.MODEL_INFO, labels)),
        height=5,
    )


def _first_token() -> list[Panel]:
    # Over all requests, not those that went through the stage, so that the means can be stacked.
    spent = ONE.rate(metrics.STAGE_SECONDS, "stage", "_sum")
    answered = ONE.rate(metrics.FIRST_TOKEN_SECONDS, suffix="_count")
    return [
        graph(
            "Where the time to first token goes",
            "The mean that each stage added.",
            "s",
            {"{{stage}}": f"{spent} / scalar({answered})"},
            stacked=True,
        ),
        graph(
            "Time to first token",
            metrics.FIRST_TOKEN_SECONDS.help,
            "s",
            ONE.percentiles(metrics.FIRST_TOKEN_SECONDS),
        ),
    ]


def _whole_answer() -> list[Panel]:
    gap, whole = metrics.TOKEN_GAP_SECONDS, metrics.REQUEST_SECONDS
    audio = metrics.FIRST_AUDIO_SECONDS
    return [
        graph(
            "Each stage, p95",
            "What the slow requests wait for, which a mean hides.",
            "s",
            {"{{stage}}": ONE.quantile(0.95, metrics.STAGE_SECONDS, "stage")},
        ),
        graph("Time to first audio", audio.help, "s", ONE.percentiles(audio)),
        graph("Time between tokens", gap.help, "s", ONE.percentiles(gap)),
        graph("Time to the last token", whole.help, "s", ONE.percentiles(whole)),
    ]


def _load(tier: str) -> Panel:
    scope = ONE.where(f'tier="{tier}"')
    return graph(
        f"{tier.capitalize()}s: load against replicas",
        "Load is in replicas' worth of work: above the ready replicas, work queues. "
        "Only an autoscaled tier has a maximum.",
        "short",
        {
            "load": scope.total(metrics.LOAD),
            "ready": scope.greatest(operator.READY_REPLICAS),
            "desired": scope.greatest(operator.DESIRED_REPLICAS),
            "maximum": scope.greatest(operator.MAX_REPLICAS),
        },
    )


def _errors() -> list[Panel]:
    return [
        _by("outcome", "Requests by outcome", "reqps", metrics.REQUESTS),
        _by("reason", "Retries on another thinker", "ops", metrics.THINKER_RETRIES),
        _by("pod", "Worker deaths", "ops", metrics.WORKER_DEATHS),
    ]


def _calls() -> list[list[Panel]]:
    delay = metrics.CALL_RESPONSE_DELAY_SECONDS
    return [
        [
            _by("pod", "Open calls", "short", metrics.CALLS_OPEN),
            graph("Time to a response", delay.help, "s", ONE.percentiles(delay)),
        ],
        [
            _by("status", "Responses by status", "ops", metrics.CALL_RESPONSES),
            _by("result", "Head starts", "ops", metrics.CALL_HEAD_STARTS),
            _by("reason", "Calls by how they ended", "ops", metrics.CALLS),
        ],
    ]


def _canary() -> list[Panel]:
    def compared(title: str, about: str, unit: str, query: str) -> Panel:
        return graph(f"{title}, by revision", about, unit, {"{{revision}}": query})

    requests = ONE.rate(metrics.REQUESTS, "revision")
    errors = ONE.share(metrics.REQUESTS, 'outcome="server_error"', "revision")
    first_token = ONE.quantile(0.95, metrics.FIRST_TOKEN_SECONDS, "revision")
    gap = ONE.quantile(0.95, metrics.TOKEN_GAP_SECONDS, "revision")
    return [
        compared("Requests", "A canary gets about its share of the thinkers.", "reqps", requests),
        compared("Server errors", "As a share of the revision's requests.", "percentunit", errors),
        compared("First token", "The 95th percentile.", "s", first_token),
        compared("Time between tokens", "The 95th percentile.", "s", gap),
    ]


def _cold_starts() -> list[Panel]:
    phases = f"avg by (phase) ({ONE.series(metrics.START_PHASE_SECONDS)})"
    return [
        graph(
            "Before a thinker's start",
            "For the newest thinker: the Job that downloads the weights, the wait for a node with "
            "a free GPU, and the pull of the image.",
            "s",
            {"{{phase}}": ONE.greatest(operator.START_WAIT_SECONDS, "phase")},
            stacked=True,
        ),
        graph(
            "A thinker's start",
            "The mean time that each phase took, over the thinkers that are running.",
            "s",
            {"{{phase}}": phases},
            stacked=True,
        ),
        graph(
            "Download of the weights",
            "Shown while the Job that fills model.cacheClaim runs.",
            "bytes",
            {"{{state}}": ONE.total(metrics.DOWNLOAD_BYTES, "state")},
        ),
    ]


def _usage() -> list[Panel]:
    def by_key(title: str, unit: str, metric: metrics.Metric, label: str) -> Panel:
        query = {"{{key}}: {{" + label + "}}": ONE.rate(metric, f"key, {label}") + " > 0"}
        return graph(title, metric.help, unit, query, stacked=True)

    keys = f"min({ONE.series(metrics.API_KEYS)})"
    return [
        by_key("Requests by key", "reqps", metrics.KEY_REQUESTS, "outcome"),
        by_key("Tokens by key, each second", "short", metrics.KEY_TOKENS, "kind"),
        by_key("Media by key, in seconds each second", "short", metrics.KEY_MEDIA_SECONDS, "kind"),
        graph("Valid keys", metrics.API_KEYS.help, "short", {"keys": keys}),
    ]


def _adapters() -> list[Panel]:
    def by_model(title: str, unit: str, metric: metrics.Metric, label: str) -> Panel:
        query = {"{{model}}: {{" + label + "}}": ONE.rate(metric, f"model, {label}") + " > 0"}
        return graph(title, metric.help, unit, query, stacked=True)

    states = f"sum by (state) ({ONE.series(metrics.ADAPTER_INFO)})"
    none = f"0 * max({ONE.series(metrics.MODEL_INFO)})"
    return [
        by_model("Requests by model", "reqps", metrics.MODEL_REQUESTS, "outcome"),
        by_model("Tokens by model, each second", "short", metrics.MODEL_TOKENS, "kind"),
        graph(
            "Adapters by state",
            "Counted on each pod. A preprocessor lists an adapter, and a thinker loads it.",
            "short",
            {"{{state}}": f"{states} or on () {none}"},
        ),
    ]


def _caches() -> list[Panel]:
    return [
        graph(
            "Hits",
            "A hit on embeddings saves decoding, transfer and the encoders.",
            "percentunit",
            {
                "embeddings": ONE.share(metrics.EMBEDDING_CACHE, HIT),
                "probes": ONE.share(metrics.PROBE_CACHE, HIT),
            },
        ),
        _by("state", "Embeddings held", "bytes", metrics.EMBEDDING_CACHE_BYTES),
        _by("kind", "Tokens through the encoders, each second", "short", metrics.TOWER_TOKENS),
    ]


def _media() -> list[Panel]:
    return [
        _by("kind", "Media, each second", "short", metrics.MEDIA),
        _by("kind", "Tokens, each second", "short", metrics.TOKENS),
        _by("kind", "Bytes received", "binBps", metrics.SOURCE_BYTES),
        _by("kind", "Bytes sent to thinkers", "binBps", metrics.WIRE_BYTES),
    ]


def _preprocessors() -> list[Panel]:
    return [
        _by("state", "Requests in flight", "short", metrics.IN_FLIGHT),
        _by("state", "Workers", "short", metrics.WORKERS),
        _by("pod", "Bytes queued", "bytes", metrics.QUEUE_BYTES),
        _each_pod("Thinkers known", "short", metrics.THINKERS),
    ]


def _thinkers() -> list[Panel]:
    return [
        _by("result", "Offers", "reqps", metrics.OFFERS),
        _each_pod("Requests on each thinker", "short", metrics.THINKER_REQUESTS),
    ]


def _engines() -> list[Panel]:
    return [
        _by("state", "Requests in the engines", "short", metrics.ENGINE_REQUESTS),
        _each_pod("Queued prompt tokens", "short", metrics.ENGINE_QUEUED_TOKENS),
        _each_pod("KV cache in use", "percentunit", metrics.KV_USAGE),
    ]


def _processes() -> list[Panel]:
    about = "Each pod's main process, without its decoding workers or SGLang's schedulers."
    cpu = PODS.rate("process_cpu_seconds_total", "pod")
    memory = PODS.total("process_resident_memory_bytes", "pod")
    return [
        graph("CPU cores", about, "short", {"{{pod}}": cpu}),
        graph("Resident memory", about, "bytes", {"{{pod}}": memory}),
    ]


def _each_pod(title: str, unit: str, metric: metrics.Metric) -> Panel:
    return graph(title, metric.help, unit, {"{{pod}}": ONE.total(metric, "pod")})
