"""One OmniPipeline on the cluster, as its owner and its clients see it."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import openai

from omnipipe.protocol import ports
from omnipipe_operator.api.spec import GPU
from omnipipe_operator.children import names
from testbed.cluster.control_plane import total
from testbed.cluster.resources import conditions, merged, resource
from tests.e2e.waiting import eventually

MODEL = "tiny"
TIERS = ("preprocessor", "thinker")
# Requests so small that every scenario fits on a node of two cores.
_SMALL = {"requests": {"cpu": "50m", "memory": "64Mi", "ephemeral-storage": "16Mi"}}
_ONE_THREAD = [{"name": "OMP_NUM_THREADS", "value": "1"}]
_TINY = {
    "model": {"source": "pvc://models/one", "servedName": MODEL},
    "thinker": {"gpus": 0, "resources": _SMALL, "pod": {"env": _ONE_THREAD}},
    "preprocessor": {"replicas": 1, "resources": _SMALL | {"limits": {"cpu": 1}}},
}


ONE_GPU = {"resources": {"limits": {GPU: 1}}}
"""A thinker on the CPU image that holds a GPU, as far as the scheduler knows."""
PATIENT = {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}
"""For a source's Secret, so that a download that a test holds up is not begun again."""


def variables(**values):
    """The `pod` of a tier that has these variables."""
    given = [{"name": key, "value": str(value)} for key, value in values.items()]
    return {"env": _ONE_THREAD + given}


class ApiClient(openai.OpenAI):
    """The unmodified client, which retries nothing, and the model that it should ask for."""

    def __init__(self, url, api_key="none", model=MODEL, headers=None, verify=True):
        http = openai.DefaultHttpxClient(trust_env=False, verify=verify)
        options = {"max_retries": 0, "timeout": 400, "default_headers": headers}
        super().__init__(base_url=url, api_key=api_key, http_client=http, **options)
        self.model = model


def tiny(space, name="omni", **spec):
    """Applies a pipeline of one small pod in each tier, with `spec` merged over it."""
    space.apply(resource(name, **merged(_TINY, spec)))
    return DeployedPipeline(space, name)


class DeployedPipeline:
    def __init__(self, space, name):
        self.space, self.name = space, name

    @property
    def manifest(self):
        return self.space.get("OmniPipeline", self.name)

    @property
    def status(self):
        return self.manifest["status"]

    def change(self, **spec):
        self.space.patch("OmniPipeline", self.name, {"spec": spec})
        return self

    def reported(self, reason, seconds=300):
        return self.space.reported(self.name, reason, seconds)

    def settled(self, seconds=400):
        """Waits until it is Ready, and the pods of every earlier state are gone."""

        def check():
            manifest = self.manifest
            found = conditions(manifest)
            assert manifest["status"]["observedGeneration"] == manifest["metadata"]["generation"]
            assert found["Ready"]["status"] == "True", found["Ready"]
            assert found["Reconciling"]["status"] == "False", found["Reconciling"]
            pods = self.pods()
            assert len(pods) == sum(manifest["status"][tier]["desiredReplicas"] for tier in TIERS)
            return all(map(serves, pods))

        eventually(check, seconds, period=0.5)
        return self

    def pods(self, tier=None):
        """By default those of both tiers, which leaves out the pods of Jobs."""
        tiers = f"{names.TIER} in ({tier or ','.join(TIERS)})"
        return self.space.list("Pod", f"{names.PIPELINE}={self.name},{tiers}")

    def pod_names(self, tier=None):
        return [name(pod) for pod in self.pods(tier)]

    def processes(self, tier=None):
        """The container ids by pod. They change when a pod is replaced or restarts."""
        return {
            name(pod): [each["containerID"] for each in _containers(pod)] for pod in self.pods(tier)
        }

    def metric(self, pod, name, **labels):
        return total(metrics_page(self.space, pod), name, **labels)

    def total(self, tier, metric, /, **labels):
        """A metric's sum over the tier's pods that serve."""
        pods = filter(serves, self.pods(tier))
        return sum(self.metric(name(pod), metric, **labels) for pod in pods)

    def events(self, reason):
        about = (e for e in self.space.list("Event") if e["involvedObject"]["name"] == self.name)
        return [event["message"] for event in about if event["reason"] == reason]

    def client(self, api_key="none"):
        """A client of the Service."""
        model = self.manifest["spec"]["model"].get("servedName")
        if address := self.address():
            return ApiClient(f"http://{address}:{ports.API}/v1", api_key, model)
        # Unlike a port-forward, the API server's proxy follows the Service from pod to pod.
        kube = self.space
        url = f"{kube.server}{kube.path('Service', self.name)}:http/proxy/v1"
        return ApiClient(url, kube.token or "-", model, verify=kube.tls)

    @contextmanager
    def history(self):
        """Yields a list that gets every version of the resource, however short-lived."""
        versions = []
        query = f"watch=1&resourceVersion=0&fieldSelector=metadata.name={self.name}"
        path = f"{self.space.path('OmniPipeline')}?{query}"
        with self.space.running("kubectl", "get", f"--raw={path}") as watch:
            events = (json.loads(line)["object"] for line in watch.stdout)
            reader = threading.Thread(target=lambda: [versions.append(each) for each in events])
            reader.start()
            try:
                eventually(lambda: versions)
                yield versions
                assert watch.poll() is None, "the watch ended early"
            finally:
                watch.kill()
                reader.join()

    def address(self):
        """The Service's address, once it answers, or None if this machine has no route to it."""
        if not routable(self.space):
            return None
        address = self.space.get("Service", self.name)["spec"]["clusterIP"]
        eventually(lambda: connects(address, ports.API))
        return address

    def delete(self):
        """Deletes the resource, and kills its pods without letting them drain."""
        self.space.delete("OmniPipeline", self.name)
        eventually(lambda: not self.space.list("ReplicaSet", f"{names.PIPELINE}={self.name}"))
        for pod in self.pod_names():
            kill(self.space, pod)


def kill(space, pod):
    """Deletes the pod with so short a grace period that it is killed before it can drain."""
    space.http.request("DELETE", space.path("Pod", pod), json={"gracePeriodSeconds": 1})


def name(manifest):
    return manifest["metadata"]["name"]


def has_restarted(space, pod):
    """Whether its container has restarted since `pod` was read."""
    (then,), (now,) = _containers(pod), _containers(space.get("Pod", name(pod)))
    return now["restartCount"] > then["restartCount"]


def is_ready(pod):
    return any(each["ready"] for each in _containers(pod))


def serves(pod):
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def metrics_page(space, pod):
    response = space.http.get(f"{space.path('Pod', pod)}:{ports.METRICS}/proxy/metrics")
    assert response.is_success, response.text
    return response.text


def _containers(pod):
    return pod["status"].get("containerStatuses", [])


def routable(kube):
    api = kube.within("default").get("Service", "kubernetes")["spec"]["clusterIP"]
    return connects(api, 443)


def connects(address, port):
    with suppress(OSError), socket.create_connection((address, port), timeout=2):
        return True
    return False
