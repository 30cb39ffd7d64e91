"""An external-metrics API that serves each pod's `omnipipe_load`, as prometheus-adapter would."""

import json
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from testbed import needs
from tests.e2e.pipelines import DeployedPipeline, serves

_GROUP, _VERSION = "external.metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"
_METRIC = "omnipipe_load"


@contextmanager
def external_metrics(space, host, folder):
    """Runs on this machine, behind a Service in `space`."""
    name = f"{_VERSION}.{_GROUP}"
    if space.kubectl("get", "apiservice", name, "--ignore-not-found"):
        needs.missing("the cluster has an external-metrics adapter already")
    with ThreadingHTTPServer((host, 0), _Handler) as server:
        server.socket = _tls(folder).wrap_socket(server.socket, server_side=True)
        server.space = space
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            space.apply(*_registration(name, space.namespace, host, server.server_port))
            space.kubectl("wait", "--for=condition=Available", "--timeout=2m", "apiservice", name)
            yield
        finally:
            space.kubectl("delete", "apiservice", name, "--ignore-not-found")
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == f"/apis/{_API}":
            listed = {"name": _METRIC, "namespaced": True, "kind": "ExternalMetricValueList"}
            resources = [listed | {"singularName": "", "verbs": ["get"]}]
            self._send("v1", "APIResourceList", groupVersion=_API, resources=resources)
        elif asked := re.fullmatch(rf"/apis/{_API}/namespaces/([^/]+)/{_METRIC}", url.path):
            selector = parse_qs(url.query)["labelSelector"][0]
            labels = dict(each.split("=") for each in selector.split(","))
            items = list(_values(self.server.space.within(asked[1]), labels))
            self._send(_API, "ExternalMetricValueList", metadata={}, items=items)
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass

    def _send(self, version, kind, **fields):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"apiVersion": version, "kind": kind, **fields}).encode())


def _values(space, labels):
    pipeline = DeployedPipeline(space, labels["pipeline"])
    for pod in filter(serves, pipeline.pods()):
        with suppress(AssertionError):  # it has gone since
            load = pipeline.metric(pod["metadata"]["name"], _METRIC, tier=labels["tier"])
            yield {
                "metricName": _METRIC,
                "metricLabels": labels | {"pod": pod["metadata"]["name"]},
                "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "value": f"{round(load * 1000)}m",
            }


def _tls(folder):
    key, certificate = folder / "key", folder / "certificate"
    request = ["req", "-x509", "-nodes", "-subj", "/CN=adapter", "-newkey", "rsa:2048"]
    command = [needs.program("openssl"), *request, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def _registration(name, namespace, host, port):
    adapter = {"apiVersion": "v1", "metadata": {"name": "adapter"}}
    yield adapter | {"kind": "Service", "spec": {"ports": [{"port": 443, "targetPort": port}]}}
    subset = {"addresses": [{"ip": host}], "ports": [{"port": port}]}
    yield adapter | {"kind": "Endpoints", "subsets": [subset]}
    yield {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": name},
        "spec": {
            "group": _GROUP,
            "version": _VERSION,
            "service": {"name": "adapter", "namespace": namespace},
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        },
    }
