"""What a user writes. The CRD, `kubectl explain` and the reference page follow from here.

A new field defaults to None or to empty. The API server would fill any other default into stored
resources, which the previous operator refuses while it still leads during an upgrade.
"""

from typing import Annotated, Literal

from pydantic import Field

from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import CallLimits, EngineName, MediaSettings, Settings
from omnipipe.protocol.units import Seconds
from omnipipe_operator.api.model import ModelSpec
from omnipipe_operator.api.network import Expose, ServiceSpec
from omnipipe_operator.api.rules import (
    ABOVE_ZERO,
    Amounts,
    CelRule,
    CountOrPercent,
    Native,
    ObjectName,
    Replicas,
    SecretRef,
    Text,
    matches,
)

GPU = "nvidia.com/gpu"

_GPU_LIMIT = "self.resources.limits.nvidia__dot__com__slash__gpu"
_ALL_GPUS = "self.gpus + (has(self.speechGpus) ? self.speechGpus : 0)"

Timeout = Annotated[Seconds, ABOVE_ZERO]
Image = Annotated[
    str, Field(max_length=512), matches(r"[A-Za-z0-9_./:@-]+", "must be an image reference")
]
Tag = Annotated[
    str, Field(max_length=128), matches(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", "must be an image tag")
]


class SecretKeyRef(SecretRef):
    key: Text | None = None
    """The one entry to use. Default: all of them."""


class Autoscaling(Settings):
    min_replicas: Replicas = 1
    """The fewest replicas. Thinkers may have 0: a request then waits while one starts."""
    max_replicas: Annotated[Replicas, Field(ge=1)]
    """The most replicas."""
    target_load: Annotated[float, Field(ge=0.01, le=100)] = 0.7
    """The load to aim at on each replica; 1 is fully busy."""
    scale_down_delay: Seconds = 300
    """How long the load must have called for fewer replicas before any is removed."""


Bounded = Annotated[
    Autoscaling,
    CelRule(
        "must be at least minReplicas",
        "self.maxReplicas >= self.minReplicas",
        lambda policy: policy.max_replicas >= policy.min_replicas,
        "maxReplicas",
    ),
]
NeverZero = Annotated[
    Bounded,
    CelRule(
        "must be at least 1: only thinkers scale to zero",
        "self.minReplicas >= 1",
        lambda policy: policy.min_replicas >= 1,
        "minReplicas",
    ),
]


class ResourceClaim(Settings):
    name: ObjectName
    """A name for the claim, unique in the pod."""
    resource_claim_template_name: ObjectName | None = None
    """The ResourceClaimTemplate from which each pod gets a claim of its own."""
    resource_claim_name: ObjectName | None = None
    """An existing ResourceClaim, which all the pods share."""
    request: ObjectName | None = None
    """The one request of the claim to use. Default: all of them."""


OneSource = Annotated[
    ResourceClaim,
    CelRule(
        "needs either resourceClaimTemplateName or resourceClaimName",
        "has(self.resourceClaimTemplateName) != has(self.resourceClaimName)",
        lambda claim: bool(claim.resource_claim_template_name) != bool(claim.resource_claim_name),
    ),
]


class Resources(Settings):
    requests: Amounts = Field(default_factory=dict)
    """What the scheduler reserves for the container."""
    limits: Amounts = Field(default_factory=dict)
    """The most that the container may use."""
    claims: Annotated[tuple[OneSource, ...], Field(max_length=16)] = ()
    """Devices through Dynamic Resource Allocation. A thinker then asks for no nvidia.com/gpu."""


class Variable(Settings):
    name: Text
    """The variable's name."""
    value: str | None = None
    """Its text, which reaches the container as written: $(NAME) is not expanded."""
    value_from: Native | None = None
    """Where its text comes from, as in a pod."""


class Toleration(Settings):
    key: str | None = None
    """The taint's key; all keys if empty."""
    operator: Literal["Equal", "Exists"] | None = None
    """Whether the taint's value must match."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect; all effects if empty."""
    toleration_seconds: int | None = None
    """How long the pod stays on a node with a NoExecute taint."""


class PodOptions(Settings):
    labels: dict[str, str] = Field(default_factory=dict)
    """More labels. They cannot replace the operator's own."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """The pods' annotations."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that a node must have."""
    tolerations: tuple[Toleration, ...] = ()
    """More taints to tolerate."""
    affinity: Native | None = None
    """Node and pod affinity, as in a pod."""
    topology_spread_constraints: tuple[Native, ...] = ()
    """How replicas spread over nodes and zones, as in a pod."""
    priority_class_name: ObjectName | None = None
    """The pods' PriorityClass."""
    runtime_class_name: ObjectName | None = None
    """The pods' RuntimeClass, such as nvidia."""
    service_account_name: ObjectName | None = None
    """The pods' ServiceAccount, for workload identity. Its API token is not mounted."""
    image_pull_secrets: Annotated[tuple[SecretRef, ...], Field(max_length=32)] = ()
    """Credentials for the images' registry."""
    security_context: Native | None = None
    """Fields laid over the pod's restricted security context."""
    container_security_context: Native | None = None
    """Fields laid over the container's restricted security context."""
    env: tuple[Variable, ...] = ()
    """More environment variables."""
    env_from: tuple[Native, ...] = ()
    """Secrets and ConfigMaps whose entries become variables, as in a pod."""
    init_containers: tuple[Native, ...] = ()
    """Containers that run first, as in a pod. Default security context: the restricted one."""
    volumes: tuple[Native, ...] = ()
    """More volumes, as in a pod."""
    volume_mounts: tuple[Native, ...] = ()
    """More mounts, as in a pod. One at a path that the operator mounts takes its place."""


class TierSpec(Settings):
    resources: Resources = Resources()
    """The container's resources. Each kind that is named here replaces its default."""
    image: Image | None = None
    """The container's image. Default: this tier's, at runtimeVersion."""
    pod: PodOptions = PodOptions()
    """Additions to the pods."""


class ThinkerSpec(TierSpec):
    gpus: Annotated[int, Field(ge=0, le=64)] = 1
    """GPUs for each replica, in tensor parallelism; 0 runs the CPU image."""
    engine: EngineName | None = None
    """What runs the language model. Default: sglang with a GPU, otherwise transformers."""
    engine_args: tuple[Text, ...] = ()
    """Arguments for the engine's own command line, such as --chunked-prefill-size=4096."""
    speech: bool = False
    """Load the talker, so that answers can be spoken."""
    speech_gpus: Annotated[int, Field(ge=0, le=1)] | None = None
    """1 gives the talker a GPU of its own, in addition to gpus. Default: 0."""
    stall_timeout: Timeout | None = None
    """How long a thinker may have work and make no progress before it restarts. Default: 120s."""
    max_adapter_rank: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The highest rank of an adapter. GPU memory for adapters grows with it. Default: 64."""
    max_batch_adapters: Annotated[int, Field(ge=1, le=256)] | None = None
    """Different adapters in one batch, each of which takes GPU memory. Default: 4."""
    replicas: Replicas = 1
    """The number of thinkers, which kubectl scale, an HPA or KEDA may set."""
    autoscaling: Bounded | None = None
    """Scales thinkers by their load. Overrides replicas."""

    @property
    def all_gpus(self) -> int:
        return self.gpus + (self.speech_gpus or 0)


class PreprocessorSpec(TierSpec):
    replicas: Annotated[Replicas, Field(ge=1)] = 2
    """The number of preprocessors."""
    autoscaling: NeverZero | None = None
    """Scales preprocessors by their load. Overrides replicas."""


class Auth(Settings):
    api_key_secret_ref: SecretKeyRef | None = None
    """A Secret of API keys, one a line. A change to it applies with no restart."""


class Rollout(Settings):
    max_surge: Replicas = 1
    """Spare thinkers during a change. Set 0 when there is no spare GPU."""
    drain_timeout: Seconds = 600
    """How long a stopping pod may take to finish its requests and live calls."""
    max_unavailable: CountOrPercent = 1
    """Pods of each tier that node drains may take at once: a number or a percentage."""
    canary_replicas: Annotated[Replicas, Field(ge=1)] | None = None
    """Holds a new revision at this many thinkers, with their share of traffic, until removed."""


class Spec(Settings):
    model: Annotated[
        ModelSpec,
        CelRule(
            "is for downloads: a pvc:// source is read in place",
            "!(has(self.cacheClaim) && self.source.startsWith('pvc://'))",
            lambda model: not (model.cache_claim and model.source.startswith("pvc://")),
            "cacheClaim",
        ),
    ]
    """The checkpoint to serve."""
    runtime_version: Tag | None = None
    """The tag of both tiers' images. Default: the operator's, which an upgrade changes."""
    thinker: Annotated[
        ThinkerSpec,
        CelRule(
            "must be 0 or 1 with the transformers engine: tensor parallelism needs sglang",
            "!(has(self.engine) && self.engine == 'transformers' && self.gpus > 1)",
            lambda thinker: not (thinker.engine == "transformers" and thinker.gpus > 1),
            "gpus",
        ),
        CelRule(
            "with speechGpus must equal the nvidia.com/gpu of resources.limits, which they set",
            "self.gpus == 0 || !has(self.resources) || !has(self.resources.limits)"
            f" || !has({_GPU_LIMIT}) || {_GPU_LIMIT} == {_ALL_GPUS}"
            f" || {_GPU_LIMIT} == string({_ALL_GPUS})",
            lambda t: not t.gpus or str(t.resources.limits.get(GPU, t.all_gpus)) == str(t.all_gpus),
            "gpus",
        ),
        CelRule(
            "needs speech: true, and gpus of at least 1",
            "!has(self.speechGpus) || self.speechGpus == 0 || (self.speech && self.gpus > 0)",
            lambda thinker: not thinker.speech_gpus or (thinker.speech and thinker.gpus),
            "speechGpus",
        ),
    ] = ThinkerSpec()
    """The tier that runs the model."""
    preprocessor: PreprocessorSpec = PreprocessorSpec()
    """The CPU tier that serves the API, and fetches and decodes media."""
    media: MediaSettings = MediaSettings()
    """Default options, limits, and where media may come from."""
    calls: CallLimits = CallLimits()
    """What live calls on /v1/realtime may cost."""
    auth: Auth = Auth()
    """Who may call the API. Default: anyone who can reach it."""
    allowed_origins: Annotated[tuple[Text, ...], Field(max_length=64)] = ()
    """Origins whose pages may call the API from a browser, as https://app.example, or *."""
    playground: bool | None = None
    """Serve a page at / to try the model in a browser. It asks for an API key if there are any."""
    service: ServiceSpec = ServiceSpec()
    """The Service in front of the preprocessors."""
    expose: Expose | None = None
    """Routes a Gateway's requests to the pipeline, with an HTTPRoute."""
    rollout: Rollout = Rollout()
    """How pods are replaced."""

    def tier(self, tier: Tier) -> ThinkerSpec | PreprocessorSpec:
        return self.thinker if tier == "thinker" else self.preprocessor
