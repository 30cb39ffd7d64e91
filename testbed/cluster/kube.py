"""A cluster as a test sees it: kubectl for what a user types, plain HTTP for looking."""

import contextlib
import copy
import json
import os
import ssl
import subprocess

import httpx
from kubernetes import client, config

from omnipipe_operator.cluster.api import MERGE, RESOURCES, Resource
from testbed import needs
from testbed.cluster.resources import conditions
from testbed.stack import eventually

CHART = needs.ROOT / "charts/omnipipe"
KINDS = RESOURCES | {
    "EndpointSlice": Resource("discovery.k8s.io", "v1", "endpointslices"),
    "HorizontalPodAutoscaler": Resource("autoscaling", "v2", "horizontalpodautoscalers"),
    "Namespace": Resource("", "v1", "namespaces"),
    "PersistentVolumeClaim": Resource("", "v1", "persistentvolumeclaims"),
    "ReplicaSet": Resource("apps", "v1", "replicasets"),
    "ResourceQuota": Resource("", "v1", "resourcequotas"),
    "ServiceAccount": Resource("", "v1", "serviceaccounts"),
}
_CLUSTER_WIDE = {"Namespace", "Node"}


class Kube:
    def __init__(self, kubeconfig, namespace="default"):
        self.kubeconfig, self.namespace = str(kubeconfig), namespace
        found = client.Configuration()
        config.load_kube_config(self.kubeconfig, client_configuration=found)
        self.server = found.host
        self.tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            self.tls.load_cert_chain(found.cert_file, found.key_file)
        self.token = (found.get_api_key_with_prefix("BearerToken") or "").rpartition(" ")[2]
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(
            base_url=self.server, verify=self.tls, headers=headers, timeout=60, trust_env=False
        )

    def within(self, namespace):
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def attempt(self, program, *arguments, **options):
        return subprocess.run(**self._command(program, arguments), capture_output=True, **options)

    @contextlib.contextmanager
    def running(self, program, *arguments):
        with subprocess.Popen(**self._command(program, arguments), stdout=subprocess.PIPE) as child:
            try:
                yield child
            finally:
                child.kill()

    def _command(self, program, arguments):
        command = [needs.program(program), f"--namespace={self.namespace}", *map(str, arguments)]
        environment = os.environ | {"KUBECONFIG": self.kubeconfig, "NO_PROXY": "*"}
        return {"args": command, "env": environment, "text": True}

    def kubectl(self, *arguments, **options):
        return _output(self.attempt("kubectl", *arguments, **options))

    def helm(self, *arguments):
        return _output(self.attempt("helm", *arguments))

    def apply(self, *manifests):
        return self.kubectl("apply", "-f-", input="\n".join(map(json.dumps, manifests)))

    def secret(self, name, entries):
        manifest = {"metadata": {"name": name}, "stringData": entries}
        self.http.post(self.path("Secret"), json=manifest).raise_for_status()

    def get(self, kind, name):
        response = self.http.get(self.path(kind, name))
        return None if response.status_code == 404 else response.raise_for_status().json()

    def list(self, kind, selector=""):
        response = self.http.get(self.path(kind), params={"labelSelector": selector})
        return response.raise_for_status().json()["items"]

    def patch(self, kind, name, patch):
        headers = {"Content-Type": MERGE}
        response = self.http.patch(self.path(kind, name), json=patch, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def delete(self, kind, name, **options):
        self.http.request("DELETE", self.path(kind, name), json=options).raise_for_status()

    def path(self, kind, name=""):
        return KINDS[kind].path("" if kind in _CLUSTER_WIDE else self.namespace, name)

    def reported(self, name, reason, seconds=180):
        """Waits until Ready gives `reason` for the current spec; returns its words."""

        def check():
            pipeline = self.get("OmniPipeline", name)
            ready = conditions(pipeline).get("Ready", {})
            assert ready.get("observedGeneration") == pipeline["metadata"]["generation"]
            assert ready["reason"] == reason, ready
            return ready["message"]

        return eventually(check, seconds, period=0.25)


def _output(done):
    assert done.returncode == 0, done.stderr or done.stdout
    return done.stdout
