import json

import pytest

from monitoring import files
from tests.monitoring.chart import alerts, dashboards, helm_template, rendered


@pytest.mark.parametrize(
    ("enabled", "has_crds", "shipped"),
    [(None, True, True), (None, False, False), (True, False, True), (False, True, False)],
)
def test_monitors_and_rules_follow_the_cluster_unless_told(enabled, has_crds, shipped):
    values = {"monitoring": {"podMonitor": {"enabled": enabled}, "rules": {"enabled": enabled}}}
    result = helm_template(values) if has_crds else helm_template(values, apis=())
    assert result.returncode == 0, result.stderr
    assert ("kind: PodMonitor" in result.stdout) == shipped
    assert ("kind: PrometheusRule" in result.stdout) == shipped


def test_extra_labels_reach_their_objects():
    extra = {"labels": {"release": "stack"}}
    values = {"monitoring": {"podMonitor": extra, "rules": extra, "dashboards": extra}}
    for kind in ("PodMonitor", "PrometheusRule", "ConfigMap"):
        assert {one["metadata"]["labels"]["release"] for one in rendered(kind, values)} == {"stack"}


def test_pipelines_are_scraped_where_the_operator_watches():
    everywhere, _ = rendered("PodMonitor")
    listed, _ = rendered("PodMonitor", {"watchNamespaces": ["a", "123"]})
    assert everywhere["spec"]["namespaceSelector"] == {"any": True}
    assert listed["spec"]["namespaceSelector"] == {"matchNames": ["a", "123"]}


def test_alerts_can_be_dropped_labelled_and_tuned():
    rules = {
        "disabled": ["OmnipipeStalled"],
        "alertLabels": {"team": "ml"},
        "firstTokenSeconds": 2.5,
    }
    kept = {one["alert"]: one for one in alerts({"monitoring": {"rules": rules}})}
    assert {one["alert"] for one in alerts()} - kept.keys() == {"OmnipipeStalled"}
    assert kept["OmnipipeTierDown"]["labels"] == {"severity": "critical", "team": "ml"}
    assert kept["OmnipipeSlowFirstToken"]["expr"].endswith("> 2.5\n")


def test_a_misspelt_alert_is_named():
    result = helm_template({"monitoring": {"rules": {"disabled": ["OmnipipeStaled"]}}})
    assert "OmnipipeStaled, which is no alert" in result.stderr


def test_the_sidecar_gets_the_dashboards_as_generated():
    assert dashboards() == [json.loads(text) for text in files.rendered().values()]
    options = {"namespace": "grafana", "annotations": {"grafana_folder": "AI"}}
    for one in rendered("ConfigMap", {"monitoring": {"dashboards": options}}):
        assert one["metadata"]["labels"]["grafana_dashboard"] == "1"
        assert options.items() <= one["metadata"].items()
    assert not rendered("ConfigMap", {"monitoring": {"dashboards": {"enabled": False}}})
