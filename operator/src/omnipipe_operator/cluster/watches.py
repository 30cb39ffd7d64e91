"""Keeps the store current: kopf's watches for every change, and lists to repair what they miss."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import kopf

from omnipipe_operator.api.pipeline import KIND
from omnipipe_operator.children import names
from omnipipe_operator.cluster import summaries
from omnipipe_operator.cluster.api import RESOURCES, TRANSIENT, KubeApi, KubeApiError
from omnipipe_operator.cluster.store import ObjectStore

WATCHED = (
    KIND,
    "ConfigMap",
    "Deployment",
    "Job",
    "NetworkPolicy",
    "Pod",
    "PodDisruptionBudget",
    "Service",
)

_OURS = f"{names.MANAGED_BY}={names.OPERATOR}"
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


async def watch(
    store: ObjectStore,
    namespaces: Sequence[str],
    kinds: Sequence[str],
    identity: str,
    draining: set[str] | None,
) -> None:
    """Runs kopf, which takes over the signals, until one comes. Event handlers add no finalizer."""
    registry, settings = kopf.OperatorRegistry(), _settings()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in kinds:
        resource = RESOURCES[kind]
        selector = (resource.group, resource.version, resource.plural)
        kopf.on.event(*selector, id=kind, param=(store, kind), registry=registry)(_record)
        if kind != KIND:
            settings.watching.label_selectors[selector] = _OURS
    if draining is not None:
        kopf.on.event("", "v1", "nodes", param=(store, draining), registry=registry)(_note_node)
    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        # kopf would otherwise ask for the user's name, which an arbitrary uid does not have.
        identity=identity,  # type: ignore[arg-type]
    )


async def draining_nodes(api: KubeApi) -> set[str] | None:
    """None if the operator may not see nodes, as when it serves a list of namespaces."""
    while True:
        try:
            nodes = (node async for page in api.pages("Node", "") for node in page["items"])
            return {node["metadata"]["name"] async for node in nodes if summaries.draining(node)}
        except TRANSIENT as error:
            if isinstance(error, KubeApiError) and error.status == HTTPStatus.FORBIDDEN:
                log.info("nodes cannot be listed, so a drain may evict a tier's only pod")
                return None
            log.warning("cannot list nodes: %r", error)
            await asyncio.sleep(_RETRY_SECONDS)


async def relist(
    api: KubeApi, store: ObjectStore, namespaces: Sequence[str], kinds: Sequence[str] = WATCHED
) -> None:
    """Returns once everything has been listed, however long that takes."""
    for kind in kinds:
        for namespace in namespaces or [""]:
            while True:
                try:
                    await _list(api, store, kind, namespace)
                    break
                except TRANSIENT as error:
                    absent = (
                        isinstance(error, KubeApiError) and error.status == HTTPStatus.NOT_FOUND
                    )
                    cause = "its CRD is not installed" if absent else repr(error)
                    log.warning("cannot list %s: %s", kind, cause)
                    await asyncio.sleep(_RETRY_SECONDS)


async def _list(api: KubeApi, store: ObjectStore, kind: str, namespace: str) -> None:
    listed, version, newest = set(), 0, store.newest.get(kind, 0)
    selectors = {} if kind == KIND else {"labelSelector": _OURS}
    async for page in api.pages(kind, namespace, **selectors):
        version = int(page["metadata"]["resourceVersion"])
        if version < newest:
            log.warning("resourceVersions have gone back, as after a restore of etcd")
            store.rewind()
            newest = 0
        for item in page["items"]:
            store.record(kind, item)
            listed.add((item["metadata"]["namespace"], item["metadata"]["name"]))
    store.prune(kind, namespace, version, listed)


async def _record(**given: Any) -> None:
    (store, kind), event = given["param"], given["event"]
    store.record(kind, event["object"], deleted=event["type"] == "DELETED")


async def _note_node(**given: Any) -> None:
    (store, draining), event = given["param"], given["event"]
    name = event["object"]["metadata"]["name"]
    if (name in draining) != (event["type"] != "DELETED" and summaries.draining(event["object"])):
        draining ^= {name}
        store.wake(lambda pod: pod.node == name)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need to watch all CRDs and namespaces
    settings.watching.chunk_size = 100
    settings.watching.server_timeout = 600
    settings.queueing.idle_timeout = 0.1  # an idle worker holds on to its last object
    return settings
