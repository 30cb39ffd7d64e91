import subprocess

import pytest
import yaml

from omnipipe import __version__
from testbed import needs
from testbed.cluster.kube import CHART


def helm_template(*values):
    command = [needs.program("helm"), "template", "omnipipe", CHART, "--namespace=system"]
    return subprocess.run([*command, *values], capture_output=True, text=True)


def rendered(*values):
    done = helm_template("--set=monitoring.dashboards.enabled=false", *values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def of_kind(manifests, kind):
    return [each for each in manifests if each["kind"] == kind]


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_crd_outlives_the_release_and_can_be_left_out():
    (crd,) = of_kind(rendered(), "CustomResourceDefinition")
    assert crd["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    assert crd == yaml.load((needs.ROOT / "crds/omnipipelines.yaml").read_text(), yaml.CSafeLoader)
    assert not of_kind(rendered("--set=crds.install=false"), "CustomResourceDefinition")


def test_a_list_of_namespaces_grants_nothing_beyond_them():
    manifests = rendered("--set=watchNamespaces={a,b}", "--set=runtimeVersion=0.0.9")
    assert not of_kind(manifests, "ClusterRoleBinding")
    bound = sorted(each["metadata"]["namespace"] for each in of_kind(manifests, "RoleBinding"))
    assert bound == ["a", "b", "system"]
    (deployment,) = of_kind(manifests, "Deployment")
    arguments = set(deployment["spec"]["template"]["spec"]["containers"][0]["args"])
    assert {"--watch-namespaces=a", "--watch-namespaces=b", "--runtime-version=0.0.9"} <= arguments


def test_scheduling_values_reach_the_pod_and_cannot_break_its_selector():
    manifests = rendered(
        "--set=priorityClassName=high,nodeSelector.pool=a,imagePullSecrets[0].name=r",
        r"--set=podLabels.team=t,podLabels.app\.kubernetes\.io/name=other",
    )
    spec = of_kind(manifests, "Deployment")[0]["spec"]
    labels, pod = spec["template"]["metadata"]["labels"], spec["template"]["spec"]
    assert labels.items() >= (spec["selector"]["matchLabels"] | {"team": "t"}).items()
    assert (pod["priorityClassName"], pod["nodeSelector"]) == ("high", {"pool": "a"})
    assert pod["imagePullSecrets"] == [{"name": "r"}]


@pytest.mark.parametrize("value", ["replica=3", "logLevel=loud", "watchNamespaces=a"])
def test_a_wrong_value_is_refused_by_name(value):
    done = helm_template(f"--set={value}")
    assert done.returncode == 1
    assert value.partition("=")[0] in done.stderr
