"""Every pipeline at a glance, and the operator."""

from grafana_foundation_sdk.models.dashboard import Dashboard, DynamicConfigValue, VariableOption

from monitoring.panels import (
    Column,
    Panel,
    build_dashboard,
    figure,
    graph,
    label_variable,
    table_panel,
)
from monitoring.pipeline import FAILED, UID
from monitoring.promql import Scope
from omnipipe.protocol import metrics
from omnipipe_operator import metrics as operator

FLEET = Scope('namespace=~"$namespace"')
THINKERS = FLEET.where('tier="thinker"')
PREPROCESSORS = FLEET.where('tier="preprocessor"')
OUTPUT = FLEET.where('kind="output"')
EACH = "namespace, pipeline"
NAME = "{{namespace}}/{{pipeline}}"


def fleet() -> Dashboard:
    namespaces = (
        label_variable("namespace", operator.CONDITION.name)
        .multi(True)
        .include_all(True)
        .all_value(".+")
    )
    return build_dashboard(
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
    return FLEET.where(f'condition="{name}"').greatest(operator.CONDITION, EACH)


def _now() -> list[Panel]:
    ready, stalled = _condition("Ready"), _condition("Stalled")
    return [
        figure("Pipelines", "OmniPipeline resources.", "short", f"count({ready})"),
        figure("Not ready", "Starting, changing or failing.", "short", f"sum(1 - {ready})"),
        figure("Stalled", "These need a person.", "short", f"sum({stalled})", red_from=1),
        figure(
            "Thinkers",
            "Ready pods.",
            "short",
            f"sum({THINKERS.greatest(operator.READY_REPLICAS, EACH)})",
        ),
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
    return table_panel(
        "Pipelines",
        "Click a name for that pipeline in depth.",
        Column("Ready", _condition("Ready"), "bool_yes_no"),
        Column("Stalled", _condition("Stalled"), "bool_yes_no"),
        Column("Preprocessors", PREPROCESSORS.greatest(operator.READY_REPLICAS, EACH)),
        Column("Thinkers", THINKERS.greatest(operator.READY_REPLICAS, EACH)),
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
    load, ready = tier.total(metrics.LOAD, EACH), tier.greatest(operator.READY_REPLICAS, EACH)
    return graph(
        f"{title}: load for each ready replica",
        "Over 100%, work queues. With no replica ready, this is the whole load.",
        "percentunit",
        {NAME: f"{load} / clamp_min({ready}, 1)"},
    )


def _operator() -> list[list[Panel]]:
    everywhere = Scope()
    return [
        [
            graph(
                "Reconciles",
                "Passes over a pipeline. One that fails is tried again.",
                "ops",
                {"{{result}}": everywhere.rate(operator.RECONCILES, "result")},
            ),
            graph(
                "Time to reconcile",
                "One pass, with its writes.",
                "s",
                everywhere.percentiles(operator.RECONCILE_SECONDS),
            ),
            graph(
                "Leaders and queue",
                "There should be one leader, and few pipelines waiting for it.",
                "short",
                {
                    "leaders": everywhere.total(operator.LEADER),
                    "waiting": everywhere.total(operator.QUEUE_DEPTH),
                },
            ),
        ],
        [
            graph(
                "Scaling decisions",
                "Changes that the built-in autoscaler made.",
                "ops",
                {
                    "{{tier}} {{direction}}": everywhere.rate(
                        operator.SCALING_DECISIONS, "tier, direction"
                    )
                },
            ),
            graph(
                "Reads of pods' load",
                "A tier with a pod that cannot be read is not scaled down.",
                "ops",
                {"{{result}}": everywhere.rate(operator.LOAD_READS, "result")},
            ),
            graph(
                "Writes to the API server",
                "A steady pipeline causes none.",
                "ops",
                {"{{kind}}": everywhere.rate(operator.WRITES, "kind")},
            ),
        ],
    ]
