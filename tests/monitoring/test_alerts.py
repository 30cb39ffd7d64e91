"""Each alert under `promtool test rules`: it fires when it should, and only then."""

import subprocess
from dataclasses import dataclass

import pytest
import yaml

from testbed import needs
from tests.monitoring.chart import alerts

PIPELINE = {"namespace": "ml", "pipeline": "omni"}
THINKERS = PIPELINE | {"tier": "thinker"}


@dataclass
class Case:
    minutes: int
    """When the alert has fired. At half of this it has not."""
    labels: dict
    summary: str
    firing: dict
    quiet: list
    """Changes to `firing`, each of which must silence the alert."""
    also_firing: tuple = ()


def series(name, **labels):
    return f"omnipipe_{name}{{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}"


def steady(value):
    return f"{value}+0x90"


def rising(per_minute):
    return f"0+{per_minute}x90"


def outcome(name):
    return series("requests_total", outcome=name, **PIPELINE)


def calls(reason):
    return series("calls_total", reason=reason, **PIPELINE)


def condition(name):
    return series("pipeline_condition", condition=name, **PIPELINE)


def first_token(le):
    return series("time_to_first_token_seconds_bucket", le=le, **PIPELINE)


def retries(reason):
    return series("thinker_retries_total", reason=reason, **PIPELINE)


def serving(pod, tier="thinker", revision="a", fingerprint="1", digest="1"):
    labels = {"tier": tier, "revision": revision, "fingerprint": fingerprint, "digest": digest}
    return {series("model_info", pod=pod, **labels, **PIPELINE): steady(1)}


def reads(result):
    return series("operator_load_reads_total", result=result)


READY, DESIRED = series("ready_replicas", **THINKERS), series("desired_replicas", **THINKERS)
OWN_LOAD, WAITING = (series("load", pod=pod, **THINKERS) for pod in ("thinker", "preprocessor"))
DEATHS = series("worker_deaths_total", **PIPELINE)
LEADER, STANDBY = (series("operator_leader", pod=pod) for pod in "ab")
FAILED_RECONCILES = series("operator_reconciles_total", result="error")
KEYS = series("api_keys", **PIPELINE)
MISMATCH = {retries("mismatch"): rising(1)}

CASES = {
    "OmnipipeTierDown": Case(
        16,
        THINKERS,
        "ml/omni has no ready thinker",
        {READY: steady(0), DESIRED: steady(1)},
        [{DESIRED: steady(0)}, {READY: "0+0x10 1+0x80"}],
    ),
    "OmnipipeServerErrors": Case(
        12,
        PIPELINE,
        "ml/omni fails 10% of its requests",
        {outcome("ok"): rising(90), outcome("server_error"): rising(10)},
        [
            {outcome("server_error"): rising(4), outcome("client_error"): rising(50)},
            {outcome("ok"): steady(5), outcome("server_error"): steady(5)},
        ],
    ),
    "OmnipipeOverloaded": Case(
        12,
        PIPELINE,
        "ml/omni turns away 10% of its requests",
        {outcome("ok"): rising(90), outcome("overloaded"): rising(10)},
        [{outcome("overloaded"): rising(4), outcome("cancelled"): rising(50)}, MISMATCH],
    ),
    "OmnipipeCallsLost": Case(
        22,
        PIPELINE,
        "ml/omni refuses or breaks off 10% of its live calls",
        {calls("hung_up"): rising(90), calls("refused"): rising(10)},
        [
            {calls("refused"): rising(4), calls("drained"): rising(50)},
            {calls("refused"): "0 0 500+0x88"},
        ],
        [{calls("hung_up"): rising(90), calls("failed"): rising(10)}],
    ),
    "OmnipipeSlowFirstToken": Case(
        17,
        PIPELINE,
        "ml/omni takes 20s to the first token (p95)",
        {
            first_token(10): rising(90),
            first_token(30): rising(100),
            first_token("+Inf"): rising(100),
        },
        [{first_token(10): rising(96)}],
    ),
    "OmnipipeTierSaturated": Case(
        16,
        THINKERS,
        "The thinkers of ml/omni are at 125% of their capacity",
        {READY: steady(2), OWN_LOAD: steady(2), WAITING: steady(0.5)},
        [{READY: steady(3)}, {READY: steady(0)}, {WAITING: steady(0)}, MISMATCH],
    ),
    "OmnipipeStalled": Case(
        11,
        PIPELINE,
        "ml/omni is stalled",
        {condition("Stalled"): steady(1)},
        [{condition("Stalled"): steady(0), condition("Reconciling"): steady(1)}],
    ),
    "OmnipipeNotReady": Case(
        76,
        PIPELINE,
        "ml/omni has not been ready for over an hour",
        {condition("Ready"): steady(0), condition("Stalled"): steady(0)},
        [{condition("Ready"): "0+0x60 1+0x30"}, {condition("Stalled"): steady(1)}],
    ),
    "OmnipipeFingerprintsDiffer": Case(
        17,
        PIPELINE,
        "The pods of ml/omni serve different checkpoints",
        # A rollout: each revision's pods agree.
        MISMATCH
        | serving("old")
        | serving("new", revision="b", fingerprint="2", digest="2")
        | serving("front", "preprocessor", digest=""),
        [{retries("mismatch"): steady(7), retries("busy"): rising(9)}],
        [
            serving("one") | serving("unready", "preprocessor", fingerprint="2", digest=""),
            serving("one") | serving("overwritten", digest="2"),
        ],
    ),
    "OmnipipeNoApiKeys": Case(
        6, PIPELINE, "ml/omni has no valid API key", {KEYS: steady(0)}, [{KEYS: steady(2)}]
    ),
    "OmnipipeWorkersDying": Case(
        10,
        PIPELINE,
        "Decoding workers of ml/omni keep dying",
        {DEATHS: rising(1)},
        [{DEATHS: "0 0 1+0x88"}],
    ),
    "OmnipipeMetricsMissing": Case(
        16,
        THINKERS,
        "Prometheus scrapes no thinker of ml/omni",
        {READY: steady(1), series("model_info", tier="preprocessor", **PIPELINE): steady(1)},
        [{series("model_info", **THINKERS): steady(1)}, {READY: steady(0)}],
    ),
    "OmnipipeOperatorDown": Case(
        8,
        {},
        "No omnipipe operator is leading",
        {LEADER: "1 1 stale", STANDBY: steady(0)},
        [{STANDBY: "0 0 0 1+0x87"}],
    ),
    "OmnipipeReconcileErrors": Case(
        22,
        {},
        "The omnipipe operator keeps failing to reconcile",
        {FAILED_RECONCILES: rising(1)},
        [{FAILED_RECONCILES: "0 1 2 3+0x87"}],
    ),
    "OmnipipeLoadUnreadable": Case(
        17,
        {},
        "The omnipipe operator fails 25% of its reads of pods' load",
        {reads("ok"): rising(75), reads("error"): rising(25)},
        [{reads("error"): rising(5)}],
    ),
}


@pytest.fixture(scope="module")
def rules():
    return {rule["alert"]: rule for rule in alerts()}


def test_every_alert_has_a_case_and_advice(rules):
    assert rules.keys() == CASES.keys()
    manual = (needs.ROOT / "docs/guides/monitoring.md").read_text()
    assert [name for name in rules if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("name", CASES)
def test_the_alert_fires_only_when_it_should(name, rules, tmp_path):
    case, rule = CASES[name], rules[name]
    fired = {
        "exp_labels": case.labels | rule["labels"],
        "exp_annotations": rule["annotations"] | {"summary": case.summary},
    }

    def scenario(values, expected_by_minute):
        return {
            "interval": "1m",
            "input_series": [{"series": one, "values": values[one]} for one in values],
            "alert_rule_test": [
                {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": expected}
                for minute, expected in expected_by_minute.items()
            ],
        }

    timeline = {case.minutes // 2: [], case.minutes: [fired]}
    tests = [scenario(values, timeline) for values in (case.firing, *case.also_firing)]
    tests += [scenario(case.firing | change, {case.minutes: [], 85: []}) for change in case.quiet]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "one", "rules": [rule]}]}))
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": tests}))
    command = [needs.program("promtool"), "test", "rules", "cases.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
