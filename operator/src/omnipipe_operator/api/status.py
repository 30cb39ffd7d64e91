"""What the operator says of a pipeline."""

from typing import Literal

from pydantic import ConfigDict, Field

from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import Settings
from omnipipe_operator.api.rules import Native


class _Reported(Settings):
    # A newer operator may have written the status that an older one reads.
    model_config = ConfigDict(extra="ignore")


class Condition(_Reported):
    type: str
    """Ready, Available, Reconciling or Stalled."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """The cause, in one word."""
    message: str = ""
    """The cause, and what to do about it."""
    last_transition_time: str = ""
    """When status last changed."""
    observed_generation: int = 0
    """The generation of the spec that it is about."""


class TierStatus(_Reported):
    replicas: int = 0
    """Pods of all revisions, less those that are stopping."""
    ready_replicas: int = 0
    """Those of them that are ready."""
    desired_replicas: int = 0
    """The number that the operator aims at."""
    scaled_by: str = ""
    """The field that decides that number: replicas or autoscaling."""
    selector: str = ""
    """The label selector of the tier's pods."""
    summary: str = ""
    """Ready and desired replicas, as kubectl get shows them."""


class RevisionRecord(_Reported):
    spec: Native = Field(default_factory=dict)
    """The last spec that described the revision."""
    registry: str = ""
    """Where its default images are."""
    runtime_version: str = ""
    """The tag of its default images, unless the spec has one."""
    token_generation: int = 0
    """The generation of the token that its pods hold."""
    releases: dict[str, str] = Field(default_factory=dict)
    """The release of the runtime in each of its images."""


class RouteStatus(_Reported):
    url: str = ""
    """The OpenAI base URL through the Gateway."""
    accepted: bool = False
    """Whether the Gateway has accepted the HTTPRoute."""
    message: str = ""
    """Why it has not."""


class ColdStart(_Reported):
    weights_job: int | None = None
    """Seconds that the last Job took to download the weights."""
    scheduling: int | None = None
    """Seconds that the newest thinker waited for a node."""
    image: int | None = None
    """Seconds from then until its container ran: the image's pull, volumes and init containers."""


class AdapterStatus(_Reported):
    name: str
    """Its model name in the API."""
    source: str = ""
    """Where it is."""
    version: str = ""
    """Its version in the spec."""
    commit: str = ""
    """The commit to which a Hugging Face source was resolved."""
    state: str = ""
    """Ready, Loading, Refused, or Pending while no thinker runs."""
    reason: str = ""
    """Why it is refused, in one word."""
    message: str = ""
    """Why it is not ready."""
    ready_thinkers: int = 0
    """The thinkers that have loaded it."""


class RevisionStatus(_Reported):
    name: str
    """The pods' omnipipe.dev/revision label."""
    source: str = ""
    """The model that it serves."""
    version: str = ""
    """Its model.version."""
    commit: str = ""
    """The commit to which a Hugging Face source was resolved."""
    digest: str = ""
    """The digest of the files of an s3:// or pvc:// source."""
    weights: str = ""
    """How far the download into model.cacheClaim has got."""
    weights_in: str = ""
    """The claim that holds its weights, once they are downloaded and checked."""
    rejected: str = ""
    """Why it gave its traffic back to the previous revision."""
    serving: bool = False
    """Whether the Service sends it requests."""
    proven: bool = False
    """Whether it has ever been able to serve. Only such a revision outlasts a change of model."""
    failure: str = ""
    """Why its thinker failed, when that has cost it its claim on a GPU."""
    ready_thinkers: int = 0
    """Its thinkers that are ready."""
    ready_preprocessors: int = 0
    """Its preprocessors that are ready."""
    record: RevisionRecord | None = None
    """What its children are made from, once the spec has moved on."""


class PipelineStatus(_Reported):
    observed_generation: int = 0
    """The generation of the spec that this status is about."""
    conditions: tuple[Condition, ...] = ()
    """Ready: the spec is what serves. Available: requests are answered. Reconciling. Stalled."""
    url: str = ""
    """The OpenAI base URL inside the cluster."""
    revision: str = ""
    """The revision that the spec describes."""
    commit: str = ""
    """The commit to which that revision's Hugging Face source was resolved."""
    thinker: TierStatus | None = None
    """The thinkers."""
    preprocessor: TierStatus | None = None
    """The preprocessors."""
    revisions: tuple[RevisionStatus, ...] = ()
    """Every revision that exists; there are several during a rollout."""
    adapters: tuple[AdapterStatus, ...] = ()
    """What has become of each of model.adapters."""
    token_generation: int = 0
    """How often the tiers' shared token was replaced because its Secret had been deleted."""
    route: RouteStatus | None = None
    """The HTTPRoute that spec.expose asks for."""
    upgrade: str = ""
    """Waiting or RollingOut, while an upgrade of the operator brings a new runtime."""
    cold_start: ColdStart = ColdStart()
    """What came before the start of the newest thinker's process."""
    pruned: str = ""
    """The revision, claim and adapters for which unused snapshots have been removed."""
    warnings: tuple[str, ...] = ()
    """What is probably a mistake, but stops nothing."""

    def tier(self, tier: Tier) -> TierStatus | None:
        return self.thinker if tier == "thinker" else self.preprocessor

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def of_revision(self, name: str) -> RevisionStatus:
        return next((r for r in self.revisions if r.name == name), RevisionStatus(name=name))
