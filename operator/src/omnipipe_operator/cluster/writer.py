"""Carries out a plan, writing only what differs."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import groupby

from omnipipe_operator.api.pipeline import API_VERSION, KIND, Identity, Manifest
from omnipipe_operator.api.status import PipelineStatus
from omnipipe_operator.children import manifests, names
from omnipipe_operator.cluster import summaries
from omnipipe_operator.cluster.api import JSON_PATCH, MERGE, KubeApi, KubeApiError
from omnipipe_operator.cluster.store import ObjectStore
from omnipipe_operator.decisions.observed import Child, Observed
from omnipipe_operator.decisions.plan import DesiredState
from omnipipe_operator.decisions.problems import Problem, problem
from omnipipe_operator.decisions.report import KubeEvent
from omnipipe_operator.metrics import OperatorMetrics

Applied = dict[tuple[str, str], tuple[str, str]]
"""By kind and name: digests of what was last sent, and of what the API server made of it."""

log = logging.getLogger(__name__)


class ClusterWriter:
    def __init__(self, api: KubeApi, store: ObjectStore, metrics: OperatorMetrics) -> None:
        self._api = api
        self._store = store
        self._metrics = metrics

    async def carry_out(
        self, plan: DesiredState, observed: Observed, applied: Applied
    ) -> list[Problem]:
        """Returns the writes that were refused. One that may work next time raises instead."""
        owner = plan.revision.owner
        outcomes = []
        if plan.create_token:
            secret = manifests.token_secret(plan.revision, secrets.token_urlsafe(32))
            outcomes.append(await _refusal("The token's Secret", self._create_once(secret)))
        # Traffic leaves before the pods that had it, and pins come before the pods that read them.
        for _, batch in groupby(plan.apply, lambda each: each["kind"] in ("Deployment", "Job")):
            outcomes += await _together(self._converge(owner, m, observed, applied) for m in batch)
        for child, replicas in plan.resize:
            what = f"The {child.kind} {child.name}"
            outcomes.append(await _refusal(what, self._resize(owner, child, replicas)))
        for child in plan.delete:
            self._count(child.kind)
            await self._api.delete(child.kind, owner.namespace, child.name, child.uid)
            applied.pop((child.kind, child.name), None)
        return [outcome for outcome in outcomes if outcome]

    async def report(self, owner: Identity, status: PipelineStatus) -> None:
        value = status.model_dump(mode="json", by_alias=True, exclude_none=True)
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": owner.uid},
            {"op": "add", "path": "/status", "value": value},
        ]
        self._count(KIND)
        path = f"{owner.name}/status"
        self._store.record(
            KIND, await self._api.patch(KIND, owner.namespace, path, patch, JSON_PATCH)
        )

    async def announce(self, owner: Identity, event: KubeEvent) -> None:
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s/%s: %s: %s", owner.namespace, owner.name, event.reason, event.message)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {"name": owner.name, "namespace": owner.namespace, "uid": owner.uid}
        self._count("Event")
        await self._api.create(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"generateName": f"{owner.name}-", "namespace": owner.namespace},
                "involvedObject": about | {"apiVersion": API_VERSION, "kind": KIND},
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": event.message,
                "source": {"component": names.OPERATOR},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def _create_once(self, manifest: Manifest) -> None:
        self._count(manifest["kind"])
        try:
            await self._api.create(manifest)
        except KubeApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    async def _converge(
        self, owner: Identity, manifest: Manifest, observed: Observed, applied: Applied
    ) -> Problem | None:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        what = f"The {kind} {name}"
        refusal = await _refusal(what, self._apply(owner, manifest, observed, applied))
        # The pods of a Deployment whose new template is refused must still scale and wake.
        child, replicas = observed.child(kind, name), manifest.get("spec", {}).get("replicas")
        if refusal and child and replicas is not None and replicas != child.replicas:
            await _refusal(what, self._resize(owner, child, replicas))
        return refusal

    async def _apply(
        self, owner: Identity, manifest: Manifest, observed: Observed, applied: Applied
    ) -> Problem | None:
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        child, sent = observed.child(kind, name), names.digest(manifest, 16)
        if child and applied.get((kind, name)) == (sent, child.content):
            return None
        if not child and await self._is_foreign(owner, kind, name):
            what = f"A {kind} named {name} exists and is not this pipeline's"
            return problem("NameTaken", what, advice="Delete it, or rename the pipeline.")
        self._count(kind)
        try:
            result = await self._api.apply(manifest)
        except KubeApiError as error:
            if (kind, error.status) != ("HTTPRoute", HTTPStatus.NOT_FOUND):
                raise
            advice = "Install its CRDs and a Gateway controller, or remove expose."
            return problem("GatewayAPIMissing", "The cluster has no Gateway API", advice=advice)
        applied[kind, name] = (sent, summaries.child(kind, result).content)
        self._store.record(kind, result)
        return None

    async def _is_foreign(self, owner: Identity, kind: str, name: str) -> bool:
        """Watches see only the operator's labels, so a name that seems free must be looked up."""
        found = await self._api.get(kind, owner.namespace, name)
        if found is None:
            return False
        if controller := summaries.child(kind, found).owner:
            return controller != owner.uid
        labels = found["metadata"].get("labels", {})
        ours = {names.MANAGED_BY: names.OPERATOR, names.PIPELINE: owner.name}
        return not ours.items() <= labels.items()

    async def _resize(self, owner: Identity, child: Child, replicas: int) -> None:
        self._count(child.kind)
        patch = {"spec": {"replicas": replicas}}
        result = await self._api.patch(child.kind, owner.namespace, child.name, patch, MERGE)
        self._store.record(child.kind, result)

    def _count(self, kind: str) -> None:
        self._metrics.writes.labels(kind).inc()


async def _together(writes: Iterable[Awaitable[Problem | None]]) -> list[Problem | None]:
    """Raises only once all have ended, so that no write outlives its pass."""
    tasks = [asyncio.ensure_future(write) for write in writes]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def _refusal(what: str, write: Awaitable[Problem | None]) -> Problem | None:
    try:
        return await write
    except KubeApiError as error:
        if not error.terminal:
            raise
        return problem("ChildRefused", f"{what} was refused", str(error))
