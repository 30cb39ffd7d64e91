"""Each child of a pipeline."""

from omnipipe.protocol import ports
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.pipeline import Identity, Manifest
from omnipipe_operator.children import names, pods
from omnipipe_operator.children.revision import Revision


def deployment(revision: Revision, tier: Tier, replicas: int, *, at_once: bool = False) -> Manifest:
    """`at_once` lets a rolling update remove outdated pods before their replacements are ready."""
    surge: int | str = revision.spec.rollout.max_surge if tier == "thinker" else "25%"
    unavailable: int | str = "100%" if at_once else 0 if surge else 1
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": names.metadata(revision.owner, revision.child(tier), tier, revision.name),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": names.selector(revision.owner.name, tier, revision.name)},
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable},
            },
            "progressDeadlineSeconds": 2 * pods.START_SECONDS,
            "revisionHistoryLimit": 2,
            "template": pods.template(revision, tier),
        },
    }


def api_service(owner: Identity, revision: str) -> Manifest:
    """The pipeline's address. With no `revision` it leads to the preprocessors of all."""
    port = {"name": "http", "port": ports.API, "targetPort": "http", "appProtocol": "http"}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": names.metadata(owner, owner.name, "preprocessor"),
        "spec": {"selector": names.selector(owner.name, "preprocessor", revision), "ports": [port]},
    }


def thinker_service(owner: Identity, revision: str) -> Manifest:
    """The name by which a revision's preprocessors find its ready thinkers."""
    name = names.child(owner.name, "thinker", revision)
    port = {"name": "work", "port": ports.WORK, "targetPort": "work", "appProtocol": "tcp"}
    selector = names.selector(owner.name, "thinker", revision)
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": names.metadata(owner, name, "thinker", revision),
        "spec": {"clusterIP": "None", "selector": selector, "ports": [port]},
    }


def commit_map(owner: Identity, revision: str, commit: str) -> Manifest:
    name = names.child(owner.name, "commit", revision)
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": names.metadata(owner, name, revision=revision),
        "data": {pods.COMMIT_KEY: commit},
    }


def token_secret(revision: Revision, token: str) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": names.metadata(revision.owner, revision.token_secret),
        "immutable": True,
        "stringData": {pods.TOKEN_KEY: token},
    }


def disruption_budget(revision: Revision, tier: Tier) -> Manifest:
    owner = revision.owner
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": names.metadata(owner, names.child(owner.name, tier), tier),
        "spec": {
            "selector": {"matchLabels": names.selector(owner.name, tier)},
            "maxUnavailable": revision.spec.rollout.max_unavailable,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def network_policy(owner: Identity) -> Manifest:
    preprocessors = {"podSelector": {"matchLabels": names.selector(owner.name, "preprocessor")}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": names.metadata(owner, names.child(owner.name, "thinker"), "thinker"),
        "spec": {
            "podSelector": {"matchLabels": names.selector(owner.name, "thinker")},
            "policyTypes": ["Ingress"],
            "ingress": [
                {"from": [preprocessors], "ports": [{"protocol": "TCP", "port": ports.WORK}]},
                {"ports": [{"protocol": "TCP", "port": ports.METRICS}]},
            ],
        },
    }
