"""What the operator says of a pipeline."""

from typing import Literal

from pydantic import ConfigDict

from omnipipe.protocol.metrics import Tier
from omnipipe.protocol.settings import Settings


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


class RevisionStatus(_Reported):
    name: str
    """The pods' omnipipe.dev/revision label."""
    source: str = ""
    """The model that it serves."""
    version: str = ""
    """Its model.version."""
    commit: str = ""
    """The commit to which a Hugging Face source was resolved."""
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
    token_generation: int = 0
    """How often the tiers' shared token was replaced because its Secret had been deleted."""

    def tier(self, tier: Tier) -> TierStatus | None:
        return self.thinker if tier == "thinker" else self.preprocessor

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def of_revision(self, name: str) -> RevisionStatus:
        return next((r for r in self.revisions if r.name == name), RevisionStatus(name=name))
