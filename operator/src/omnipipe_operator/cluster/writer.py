"""Carries out a plan, writing only what differs."""

import logging
import secrets
from collections.abc import Awaitable
from datetime import UTC, datetime
from http import HTTPStatus

from omnipipe_operator.api.pipeline import API_VERSION, KIND, Identity, Manifest
from omnipipe_operator.api.status import Status
from omnipipe_operator.children import manifests, names
from omnipipe_operator.cluster import summaries
from omnipipe_operator.cluster.api import JSON_PATCH, MERGE, Api, ApiError
from omnipipe_operator.cluster.store import Store
from omnipipe_operator.decisions.observed import Child, Observed
from omnipipe_operator.decisions.plan import Plan
from omnipipe_operator.decisions.problems import Problem, problem
from omnipipe_operator.decisions.report import Event
from omnipipe_operator.metrics import Metrics

Applied = dict[tuple[str, str], tuple[str, str]]
"""By kind and name: digests of what was last sent, and of what the API server made of it."""

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, api: Api, store: Store, metrics: Metrics) -> None:
        self._api = api
        self._store = store
        self._metrics = metrics

    async def carry_out(self, plan: Plan, observed: Observed, applied: Applied) -> list[Problem]:
        """Returns the writes that were refused. One that may work next time raises instead."""
        owner = plan.revision.owner
        outcomes = []
        if plan.create_token:
            secret = manifests.token_secret(plan.revision, secrets.token_urlsafe(32))
            outcomes.append(await _refusal("The token's Secret", self._create_once(secret)))
        for manifest in plan.apply:
            what = f"The {manifest['kind']} {manifest['metadata']['name']}"
            outcomes.append(await _refusal(what, self._apply(owner, manifest, observed, applied)))
            # The pods of a Deployment whose new template is refused must still scale and wake.
            child = observed.child(manifest["kind"], manifest["metadata"]["name"])
            replicas = manifest.get("spec", {}).get("replicas")
            if outcomes[-1] and child and replicas not in (None, child.replicas):
                outcomes.append(await _refusal(what, self._resize(owner, child, replicas)))
        for child, replicas in plan.resize:
            what = f"The {child.kind} {child.name}"
            outcomes.append(await _refusal(what, self._resize(owner, child, replicas)))
        for child in plan.delete:
            self._count(child.kind)
            await self._api.delete(child.kind, owner.namespace, child.name, child.uid)
            applied.pop((child.kind, child.name), None)
        return [outcome for outcome in outcomes if outcome]

    async def report(self, owner: Identity, status: Status) -> None:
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

    async def announce(self, owner: Identity, event: Event) -> None:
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
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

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
        result = await self._api.apply(manifest)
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


async def _refusal(what: str, write: Awaitable[Problem | None]) -> Problem | None:
    try:
        return await write
    except ApiError as error:
        if not error.terminal:
            raise
        return problem("ChildRefused", f"{what} was refused", str(error))
