"""The few calls that the operator makes to the API server, on plain manifests."""

import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
import msgspec
from kubernetes.aio import client, config

from omnipipe_operator.api import pipeline
from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.children.names import OPERATOR

APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"

_PAGE = 100
_TIMEOUT = aiohttp.ClientTimeout(total=30)


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str

    def path(self, namespace: str, name: str = "") -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


RESOURCES = {
    pipeline.KIND: Resource(pipeline.GROUP, pipeline.VERSION, pipeline.PLURAL),
    "ConfigMap": Resource("", "v1", "configmaps"),
    "Deployment": Resource("apps", "v1", "deployments"),
    "Event": Resource("", "v1", "events"),
    "Gateway": Resource("gateway.networking.k8s.io", "v1", "gateways"),
    "HTTPRoute": Resource("gateway.networking.k8s.io", "v1", "httproutes"),
    "Job": Resource("batch", "v1", "jobs"),
    "Lease": Resource("coordination.k8s.io", "v1", "leases"),
    "NetworkPolicy": Resource("networking.k8s.io", "v1", "networkpolicies"),
    "Node": Resource("", "v1", "nodes"),
    "PersistentVolumeClaim": Resource("", "v1", "persistentvolumeclaims"),
    "Pod": Resource("", "v1", "pods"),
    "PodDisruptionBudget": Resource("policy", "v1", "poddisruptionbudgets"),
    "Secret": Resource("", "v1", "secrets"),
    "SelfSubjectAccessReview": Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews"),
    "Service": Resource("", "v1", "services"),
}


class KubeApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def terminal(self) -> bool:
        """Whether it refuses the object itself, so that a person must act."""
        # Server-side apply reports a field that does not fit its schema as its own failure.
        mistyped = "failed to create typed patch object" in str(self)
        return mistyped or self.status in (400, 403, 422)


TRANSIENT = (KubeApiError, aiohttp.ClientError, TimeoutError)
"""What a call may raise."""


async def connect() -> client.ApiClient:
    """With the pod's service account, or else the kubeconfig."""
    # No limit: a burst of writes must not keep the Lease waiting for a connection.
    found = client.Configuration()
    found.connection_pool_maxsize = 0
    # Otherwise aiohttp looks for proxies and for .netrc, in a thread, on every call.
    found.client_session_kwargs = {"trust_env": False}
    await _log_in(found)
    return client.ApiClient(found, "User-Agent", OPERATOR)


async def _log_in(found: client.Configuration) -> None:
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(found)
    else:
        await config.load_kube_config(client_configuration=found)


class KubeApi:
    def __init__(self, connection: client.ApiClient) -> None:
        self._client = connection

    async def get(self, kind: str, namespace: str, name: str) -> Manifest | None:
        try:
            return await self._call("GET", RESOURCES[kind].path(namespace, name))
        except KubeApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def pages(self, kind: str, namespace: str, **selectors: str) -> AsyncIterator[Manifest]:
        """A list, in pages that share one resourceVersion."""
        query = selectors | {"limit": str(_PAGE)}
        while True:
            page = await self._call("GET", RESOURCES[kind].path(namespace), query)
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    async def create(self, manifest: Manifest) -> Manifest:
        path = RESOURCES[manifest["kind"]].path(manifest["metadata"]["namespace"])
        return await self._call("POST", path, {"fieldManager": OPERATOR}, manifest)

    async def replace(self, manifest: Manifest) -> Manifest:
        return await self._call("PUT", _path(manifest), {"fieldManager": OPERATOR}, manifest)

    async def apply(self, manifest: Manifest) -> Manifest:
        query = {"fieldManager": OPERATOR, "force": "true"}
        return await self._call("PATCH", _path(manifest), query, manifest, APPLY)

    async def patch(
        self, kind: str, namespace: str, name: str, patch: object, style: str
    ) -> Manifest:
        path = RESOURCES[kind].path(namespace, name)
        return await self._call("PATCH", path, {"fieldManager": OPERATOR}, patch, style)

    async def delete(self, kind: str, namespace: str, name: str, uid: str) -> None:
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._call("DELETE", RESOURCES[kind].path(namespace, name), body=options)
        except KubeApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        style: str = "application/json",
    ) -> Manifest:
        # The body goes around this call, which would spend longer on it than sending it takes.
        _, url, headers, *_ = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": style, "Accept": "application/json"},
            auth_settings=["BearerToken"],
        )
        response = await self._client.call_api(
            method, url, headers, body, _request_timeout=_TIMEOUT
        )
        answer = await response.read()
        if response.status == HTTPStatus.UNAUTHORIZED:  # tokens expire; the caller tries again
            await _log_in(self._client.configuration)
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise KubeApiError(response.status, _message(answer))
        return msgspec.json.decode(answer, type=Manifest)


def _path(manifest: Manifest) -> str:
    meta = manifest["metadata"]
    return RESOURCES[manifest["kind"]].path(meta["namespace"], meta["name"])


def _message(answer: bytes) -> str:
    try:
        return str(msgspec.json.decode(answer, type=Manifest)["message"])
    except (msgspec.MsgspecError, KeyError):  # a proxy's page, or a bare 404
        return answer.decode(errors="replace").strip()
