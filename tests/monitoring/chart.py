"""What the chart renders for monitoring."""

import json
import subprocess

import yaml

from testbed import needs

CRDS = ("monitoring.coreos.com/v1/PodMonitor", "monitoring.coreos.com/v1/PrometheusRule")


def helm_template(values=None, apis=CRDS, release="omnipipe", namespace="omnipipe-system"):
    chart = needs.ROOT / "charts/omnipipe"
    command = [needs.program("helm"), "template", release, chart, "-n", namespace, "--values=-"]
    command += [f"--api-versions={api}" for api in apis]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def rendered(kind, values=None, **options):
    result = helm_template(values, **options)
    assert result.returncode == 0, result.stderr
    documents = yaml.load_all(result.stdout, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return [one for one in documents if one and one["kind"] == kind]


def alerts(values=None):
    (rule,) = rendered("PrometheusRule", values)
    return [alert for group in rule["spec"]["groups"] for alert in group["rules"]]


def dashboards():
    files = [text for one in rendered("ConfigMap") for text in one["data"].values()]
    return [json.loads(text) for text in files]
