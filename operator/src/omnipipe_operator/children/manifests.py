"""Each child of a pipeline."""

from collections.abc import Iterable

from omnipipe.protocol import adapters, ports
from omnipipe.protocol.metrics import Tier
from omnipipe_operator.api.network import Expose
from omnipipe_operator.api.pipeline import Identity, Manifest
from omnipipe_operator.children import names, pods, releases, runtime
from omnipipe_operator.children.revision import Revision

MODEL_HEADER = "X-Gateway-Model-Name"
_TO_THE_ROOT = {"type": "ReplaceFullPath", "replaceFullPath": "/"}
# All of the API but its metrics and probes.
_PUBLIC_PATHS = ("/v1", "/generate", "/tokenize", "/detokenize", "/inspect", "/health", "/version")


def deployment(revision: Revision, tier: Tier, replicas: int, *, at_once: bool = False) -> Manifest:
    """`at_once` lets a rolling update remove outdated pods before their replacements are ready."""
    surge: int | str = revision.spec.rollout.max_surge if tier == "thinker" else "25%"
    unavailable: int | str = "100%" if at_once else 0 if surge else 1
    meta = names.metadata(revision.owner, revision.child(tier), tier, revision.name)
    meta["labels"] |= {
        names.INPUTS: revision.inputs(tier),
        names.RELEASE: releases.label(revision.release(tier)),
        **({names.LIMITED: "true"} if revision.limited else {}),
    }
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": names.selector(revision.owner.name, tier, revision.name)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable},
        },
        "progressDeadlineSeconds": 2 * pods.START_SECONDS,
        "revisionHistoryLimit": 2,
        "template": pods.template(revision, tier),
    }
    return _child("apps/v1", "Deployment", meta, spec=spec)


def api_service(revision: Revision, front: str) -> Manifest:
    """The pipeline's address. It leads to the preprocessors of the revision `front`, or of all."""
    owner, options = revision.owner, revision.spec.service
    port = {"name": "http", "port": ports.API, "targetPort": "http", "appProtocol": "http"}
    annotations = {"annotations": options.annotations} if options.annotations else {}
    meta = names.metadata(owner, owner.name, "preprocessor") | annotations
    chosen = {"type": options.type} if options.type else {}
    spec = {"selector": names.selector(owner.name, "preprocessor", front), "ports": [port]} | chosen
    return _child("v1", "Service", meta, spec=spec)


def route(revision: Revision, expose: Expose) -> Manifest:
    owner, prefix = revision.owner, (expose.path_prefix or "").rstrip("/")
    model = revision.spec.model
    base = runtime.served_name(model)
    models = list(dict.fromkeys([base, *(each.name for each in model.adapters or ())]))

    def rule(path: str, conditions: list[Manifest]) -> Manifest:
        at = {"path": {"type": "PathPrefix", "value": prefix + path}}
        rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": path}}
        return {
            "matches": [at | each for each in conditions],
            "backendRefs": [{"name": owner.name, "port": ports.API}],
            # No limit: a stream or a WebSocket lasts as long as its client wants.
            "timeouts": {"request": "0s", "backendRequest": "0s"},
        } | ({"filters": [{"type": "URLRewrite", "urlRewrite": rewrite}]} if prefix else {})

    def naming(part: str, name: str, values: list[str]) -> list[Manifest]:
        return [{part: [{"name": name, "value": value}]} for value in values]

    if expose.model_header:
        rules = [
            rule(path, naming("headers", MODEL_HEADER, models if path == "/v1" else [base]))
            for path in _PUBLIC_PATHS
        ]
        # A call has no body from which a router could set the header, and a browser can set none.
        rules.append(rule("/v1/realtime", naming("queryParams", "model", models)))
        if prefix:  # a rule that rewrites a prefix may have only one match
            rules = [each | {"matches": [match]} for each in rules for match in each["matches"]]
    else:
        rules = [rule(path, [{}]) for path in _PUBLIC_PATHS]
        if revision.spec.playground:
            # Exact, since all that is under `/` would include the metrics.
            page = rule("/", [{"path": {"type": "Exact", "value": f"{prefix}/"}}])
            if prefix:
                page["filters"][0]["urlRewrite"]["path"] = _TO_THE_ROOT
            rules += [page, rule("/playground", [{}])]
    meta = names.metadata(owner, owner.name)
    spec = {
        "parentRefs": [expose.gateway.model_dump(by_alias=True, exclude_none=True)],
        **({"hostnames": list(expose.hostnames)} if expose.hostnames else {}),
        "rules": rules,
    }
    return _child("gateway.networking.k8s.io/v1", "HTTPRoute", meta, spec=spec)


def thinker_service(owner: Identity, revision: str) -> Manifest:
    """The name by which a revision's preprocessors find its ready thinkers."""
    name = names.child(owner.name, "thinker", revision)
    port = {"name": "work", "port": ports.WORK, "targetPort": "work", "appProtocol": "tcp"}
    selector = names.selector(owner.name, "thinker", revision)
    meta = names.metadata(owner, name, "thinker", revision)
    spec = {"clusterIP": "None", "selector": selector, "ports": [port]}
    return _child("v1", "Service", meta, spec=spec)


def pins_map(owner: Identity, revision: str, entries: dict[str, str]) -> Manifest:
    """What the revision's pods read as they start: above all, which weights are theirs."""
    name = names.child(owner.name, "commit", revision)
    meta = names.metadata(owner, name, revision=revision)
    return _child("v1", "ConfigMap", meta, data=entries)


def adapters_map(revision: Revision, entries: Iterable[adapters.AdapterEntry]) -> Manifest:
    """The list that the revision's pods follow as they run."""
    name = revision.child("adapters")
    meta = names.metadata(revision.owner, name, revision=revision.name)
    return _child("v1", "ConfigMap", meta, data={runtime.ADAPTERS_KEY: adapters.encode(entries)})


def token_secret(revision: Revision, token: str) -> Manifest:
    meta = names.metadata(revision.owner, revision.token_secret)
    return _child("v1", "Secret", meta, immutable=True, stringData={pods.TOKEN_KEY: token})


def disruption_budget(revision: Revision, tier: Tier, fewest: int | None) -> Manifest:
    """`fewest` is the number of pods that a drain must leave, in place of maxUnavailable."""
    owner, most = revision.owner, revision.spec.rollout.max_unavailable
    meta = names.metadata(owner, names.child(owner.name, tier), tier)
    spec = {
        "selector": {"matchLabels": names.selector(owner.name, tier)},
        **({"maxUnavailable": most} if fewest is None else {"minAvailable": fewest}),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return _child("policy/v1", "PodDisruptionBudget", meta, spec=spec)


def network_policy(owner: Identity) -> Manifest:
    preprocessors = {"podSelector": {"matchLabels": names.selector(owner.name, "preprocessor")}}
    meta = names.metadata(owner, names.child(owner.name, "thinker"), "thinker")
    spec = {
        "podSelector": {"matchLabels": names.selector(owner.name, "thinker")},
        "policyTypes": ["Ingress"],
        "ingress": [
            {"from": [preprocessors], "ports": [{"protocol": "TCP", "port": ports.WORK}]},
            {"ports": [{"protocol": "TCP", "port": ports.METRICS}]},
        ],
    }
    return _child("networking.k8s.io/v1", "NetworkPolicy", meta, spec=spec)


def _child(api_version: str, kind: str, metadata: Manifest, **rest: object) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}
