"""The Helm release, in a namespace that enforces `restricted`."""

from datetime import datetime

from testbed.cluster.control_plane import RELEASE, total
from testbed.cluster.kube import CHART
from tests.e2e.pipelines import metrics_page
from tests.e2e.waiting import eventually

_NAME = "omnipipe"
OPERATOR = "omnipipe-operator"


class Release:
    def __init__(self, cluster, images, namespace=RELEASE):
        self.kube = cluster.within(namespace)
        self._images = images

    def install(self, *values, chart=CHART):
        """Installs or upgrades. Returns what Helm printed."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        meta = {"name": self.kube.namespace, "labels": labels}
        self.kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": meta})
        images = (f"image.registry={self._images.registry}", f"image.tag={self._images.tag}")
        sets = (f"--set={each}" for each in (*images, *values))
        return self.kube.helm(
            "upgrade", _NAME, chart, "--install", "--wait", "--reset-values", *sets
        )

    def uninstall(self):
        self.kube.helm("uninstall", _NAME, "--wait")

    def pods(self):
        return self.kube.list("Pod", f"app.kubernetes.io/name={OPERATOR}")

    def holder(self):
        """The pod that the Lease names."""
        return self.kube.get("Lease", OPERATOR)["spec"]["holderIdentity"].partition("_")[0]

    def lease_time(self, field):
        return datetime.fromisoformat(self.kube.get("Lease", OPERATOR)["spec"][field]).timestamp()

    def metric(self, name, **labels):
        """Reads a metric of the leading operator pod."""
        return total(metrics_page(self.kube, eventually(self.holder)), name, **labels)
