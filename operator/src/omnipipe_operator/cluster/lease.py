"""Leader election on a Lease."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from omnipipe_operator.api.pipeline import Manifest
from omnipipe_operator.cluster.api import TRANSIENT, KubeApi

DURATION_SECONDS = 12
# The leader gives up before a standby may take over.
_RENEW_WITHIN_SECONDS = 10
_PERIOD_SECONDS = 2

log = logging.getLogger(__name__)


class LeaseLostError(Exception):
    pass


class LeaderLease:
    def __init__(self, api: KubeApi, namespace: str, name: str, identity: str) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._identity = identity
        # Expiry is timed from when a renewal was seen here, so no two clocks need agree.
        self._seen: tuple[Manifest, float] = ({}, 0)
        self._renewed = 0.0
        self._version = 0
        self.reachable = False
        """Whether the Lease has been read: the API server answers, and RBAC allows it."""

    async def acquire(self) -> None:
        while not await self._try():
            await asyncio.sleep(_PERIOD_SECONDS / 2)

    async def hold(self) -> None:
        """Renews for ever, or raises LeaseLostError."""
        while True:
            try:
                async with asyncio.timeout(
                    self._renewed + _RENEW_WITHIN_SECONDS - time.monotonic()
                ):
                    await asyncio.sleep(_PERIOD_SECONDS)
                    await self._try()
            except TimeoutError:
                raise LeaseLostError(f"could not renew the Lease {self._name}") from None

    async def release(self) -> None:
        """Lets a standby take over at once."""
        try:
            async with asyncio.timeout(_PERIOD_SECONDS):
                lease = await self._api.get("Lease", self._namespace, self._name)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._api.replace(lease)
        except TRANSIENT as error:
            log.warning("the Lease is left to expire: %r", error)

    async def _try(self) -> bool:
        began = time.monotonic()
        try:
            lease = await self._api.get("Lease", self._namespace, self._name)
            self.reachable = True
            # The watches would wait in silence for versions that the cluster no longer has.
            if lease and int(lease["metadata"]["resourceVersion"]) < self._version:
                raise LeaseLostError("the Lease has gone back in time, as after a restore of etcd")
            if lease is None:
                lease = await self._api.create(self._claimed(self._blank()))
            elif self._free(lease["spec"]):
                lease = await self._api.replace(self._claimed(lease))
            else:
                return False
        except TRANSIENT as error:
            log.warning("the Lease %s/%s: %r", self._namespace, self._name, error)
            return False
        self._renewed, self._version = began, int(lease["metadata"]["resourceVersion"])
        return True

    def _free(self, spec: Manifest) -> bool:
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        silent_for = time.monotonic() - self._seen[1]
        expired: bool = silent_for > spec.get("leaseDurationSeconds", DURATION_SECONDS)
        return expired or spec.get("holderIdentity", "") in ("", self._identity)

    def _blank(self) -> Manifest:
        meta = {"name": self._name, "namespace": self._namespace}
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta}

    def _claimed(self, lease: Manifest) -> Manifest:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease.get("spec", {})
        claim = {"leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            claim |= {"acquireTime": now, "leaseTransitions": transitions}
        return lease | {"spec": spec | claim | {"holderIdentity": self._identity}}
