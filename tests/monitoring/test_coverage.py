"""The declared metrics, the dashboards, the alerts and the manual agree."""

import re

from monitoring import files
from omnipipe.protocol import metrics
from omnipipe_operator import metrics as operator
from testbed.needs import ROOT

DECLARED = [
    value
    for module in (metrics, operator)
    for value in vars(module).values()
    if isinstance(value, metrics.Metric)
]
NAMES = {metric.name for metric in DECLARED}
MANUAL = (ROOT / "docs/reference/metrics.md").read_text()


def named_in(text):
    return {re.sub("_(bucket|sum|count)$", "", n) for n in re.findall(r"omnipipe_\w+", text)}


def test_the_manual_lists_every_metric_and_no_other():
    assert named_in(MANUAL) == NAMES


def test_every_metric_is_on_a_dashboard():
    assert named_in("".join(files.rendered().values())) == NAMES


def test_alerts_use_only_declared_metrics_and_label_values():
    alerts = (files.FOLDER / "alerts.yaml").read_text()
    assert named_in(alerts) <= NAMES
    labels = {metric.name: metric.labels for metric in DECLARED}
    for name, label, value in re.findall(r'(omnipipe_\w+)\{(\w+)="(\w+)"', alerts):
        assert value in (labels[name][label] or [value]), name
