"""The rights that release 0.1 did not need, and that a Role outside the chart may not grant."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus
from itertools import product

from omnipipe_operator.cluster.api import RESOURCES, TRANSIENT, KubeApi, KubeApiError

_OPTIONAL = {
    "Job": (
        ("get", "list", "watch", "create", "patch", "delete"),
        "thinkers download their own weights, and no cache claim is cleaned up, until the "
        "operator restarts with these rights",
    ),
    "HTTPRoute": (("get", "create", "patch", "delete"), "a pipeline with expose gets no route"),
    "Gateway": (("get",), "a route's status may lack its URL"),
    "PersistentVolumeClaim": (("get",), "claims that hold adapters are mounted unchecked"),
}
"""By kind: the verbs, and the cost of lacking one."""
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


async def denied_kinds(api: KubeApi, namespaces: Sequence[str]) -> frozenset[str]:
    """Those on which a right is missing in any of the namespaces. Logs what each costs."""
    denied = set()
    for kind, (verbs, cost) in _OPTIONAL.items():
        asked = list(product(verbs, namespaces or [""]))
        allowed = await asyncio.gather(*(_may(api, kind, *each) for each in asked))
        if lacking := [each for each, may in zip(asked, allowed, strict=True) if not may]:
            what, where = (", ".join(dict.fromkeys(each)) for each in zip(*lacking, strict=True))
            log.warning("may not %s %ss in %s, so %s", what, kind, where or "all namespaces", cost)
            denied.add(kind)
    return frozenset(denied)


async def _may(api: KubeApi, kind: str, verb: str, namespace: str) -> bool:
    resource = RESOURCES[kind]
    about = {"group": resource.group, "resource": resource.plural, "namespace": namespace}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {"namespace": ""},
        "spec": {"resourceAttributes": about | {"verb": verb}},
    }
    while True:
        try:
            return bool((await api.create(review))["status"]["allowed"])
        except TRANSIENT as error:
            if isinstance(error, KubeApiError) and error.status == HTTPStatus.FORBIDDEN:
                return False  # the cluster does not even let it ask
            log.warning("cannot ask whether it may %s %ss: %r", verb, kind, error)
            await asyncio.sleep(_RETRY_SECONDS)
