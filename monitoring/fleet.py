"""Every pipeline at a glance, and the operator."""

from grafana_foundation_sdk.models.dashboard import Dashboard, DynamicConfigValue, VariableOption

from monitoring.panels import Column, Panel, board, choice, figure, graph, listing
from monitoring.pipeline import CONDITION, FAILED, READY, UID
from monitoring.promql import Scope
from omnipipe.protocol import metrics

FLEET = Scope('namespace=~"$namespace"')
THINKERS = FLEET.where('tier="thinker"')
PREPROCESSORS = FLEET.where('tier="preprocessor"')
OUTPUT = FLEET.where('kind="output"')
EACH = "namespace, pipeline"
NAME = "{{namespace}}/{{pipeline}}"


def fleet() -> Dashboard:
    namespaces = choice("namespace", CONDITION).multi(True).include_all(True).all_value(".+")
    return board(
        "omnipipe-fleet",
        "omnipipe / Fleet",
        [namespaces.current(VariableOption(text="All", value="$__all"))],
        {
            "Now": [_now(), [_pipelines()]],
            "Traffic": _traffic(),
            "Capacity": [[_busy("Preprocessors", PREPROCESSORS), _busy("Thinkers", THINKERS)]],
            "Operator": _operator(),
        },
    )


def _condition(name: str) -> str:
    return FLEET.where(f'condition="{name}"').greatest(CONDITION, EACH)


def _now() -> list[Panel]:
    ready, stalled = _condition("Ready"), _condition("Stalled")
    return [
        figure("Pipelines", "OmniPipeline resources.", "short", f"count({ready})"),
        figure("Not ready", "Starting, changing or failing.", "short", f"sum(1 - {ready})"),
        figure("Stalled", "These need a person.", "short", f"sum({stalled})", red_from=1),
        figure("Thinkers", "Ready pods.", "short", f"sum({THINKERS.greatest(READY, EACH)})"),
        figure("Requests", "Counted as they end.", "reqps", FLEET.rate(metrics.REQUESTS)),
        figure(
            "Failed",
            "Server errors and refusals for overload.",
            "percentunit",
            FLEET.share(metrics.REQUESTS, FAILED),
            red_from=0.05,
        ),
    ]


def _pipelines() -> Panel:
    link = {
        "title": "Open this pipeline",
        "url": f"/d/{UID}?var-datasource=${{datasource}}&${{__url_time_range}}"
        "&var-namespace=${__data.fields.namespace}&var-pipeline=${__data.fields.pipeline}",
    }
    return listing(
        "Pipelines",
        "Click a name for that pipeline in depth.",
        Column("Ready", _condition("Ready"), "bool_yes_no"),
        Column("Stalled", _condition("Stalled"), "bool_yes_no"),
        Column("Preprocessors", PREPROCESSORS.greatest(READY, EACH)),
        Column("Thinkers", THINKERS.greatest(READY, EACH)),
        Column("Requests", FLEET.rate(metrics.REQUESTS, EACH), "reqps"),
        Column("Failed", FLEET.share(metrics.REQUESTS, FAILED, EACH), "percentunit"),
        Column("First token, p95", FLEET.quantile(0.95, metrics.FIRST_TOKEN_SECONDS, EACH), "s"),
    ).override_by_name("pipeline", [DynamicConfigValue("links", [link])])


def _traffic() -> list[list[Panel]]:
    return [
        [
            graph(
                "Requests",
                "Counted as they end.",
                "reqps",
                {NAME: FLEET.rate(metrics.REQUESTS, EACH)},
                stacked=True,
            ),
            graph(
                "Failed",
                "Server errors and refusals for overload, as a share of all requests.",
                "percentunit",
                {NAME: FLEET.share(metrics.REQUESTS, FAILED, EACH)},
            ),
        ],
        [
            graph(
                "Time to first token, p95",
                "From a request's arrival.",
                "s",
                {NAME: FLEET.quantile(0.95, metrics.FIRST_TOKEN_SECONDS, EACH)},
            ),
            graph(
                "Generated tokens",
                "In each second.",
                "short",
                {NAME: OUTPUT.rate(metrics.TOKENS, EACH)},
                stacked=True,
            ),
        ],
    ]


def _busy(title: str, tier: Scope) -> Panel:
    return graph(
        f"{title}: load for each ready replica",
        "Over 100%, work queues. With no replica ready, this is the whole load.",
        "percentunit",
        {NAME: f"{tier.total(metrics.LOAD, EACH)} / clamp_min({tier.greatest(READY, EACH)}, 1)"},
    )


def _operator() -> list[list[Panel]]:
    operator = Scope()
    return [
        [
            graph(
                "Reconciles",
                "Passes over a pipeline. One that fails is tried again.",
                "ops",
                {"{{result}}": operator.rate("omnipipe_operator_reconciles_total", "result")},
            ),
            graph(
                "Time to reconcile",
                "One pass, with its writes.",
                "s",
                operator.percentiles("omnipipe_operator_reconcile_duration_seconds"),
            ),
            graph(
                "Leaders and queue",
                "There should be one leader, and few pipelines waiting for it.",
                "short",
                {
                    "leaders": operator.total("omnipipe_operator_leader"),
                    "waiting": operator.total("omnipipe_operator_queue_depth"),
                },
            ),
        ],
        [
            graph(
                "Scaling decisions",
                "Changes that the built-in autoscaler made.",
                "ops",
                {
                    "{{tier}} {{direction}}": operator.rate(
                        "omnipipe_operator_scaling_decisions_total", "tier, direction"
                    )
                },
            ),
            graph(
                "Reads of pods' load",
                "A tier with a pod that cannot be read is not scaled down.",
                "ops",
                {"{{result}}": operator.rate("omnipipe_operator_load_reads_total", "result")},
            ),
            graph(
                "Writes to the API server",
                "A steady pipeline causes none.",
                "ops",
                {"{{kind}}": operator.rate("omnipipe_operator_writes_total", "kind")},
            ),
        ],
    ]
