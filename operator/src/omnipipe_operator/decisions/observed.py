"""What exists of one pipeline, cut down to what decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from omnipipe.protocol.metrics import Tier


@dataclass(frozen=True, slots=True)
class Child:
    kind: str
    name: str
    uid: str = ""
    owner: str = ""
    """The uid of its controller."""
    content: str = ""
    """A digest, which changes when anyone edits it."""
    created: str = ""
    tier: str = ""
    revision: str = ""
    replicas: int = 0
    failure: str = ""
    """Why a Deployment cannot create pods, or why a Gateway refuses an HTTPRoute."""
    selects: str = ""
    """The revision that a Service leads to; empty for all."""
    commit: str = ""
    digest: str = ""
    image: str = ""
    release: str = ""
    inputs: str = ""
    template: str = ""
    token: str = ""
    """The Secret from which a Deployment's pods take the tiers' token."""
    adapter_claims: frozenset[str] | None = None
    """The claims that a Deployment mounts for adapters. None if it is not set up for them."""
    limited: bool = False
    gated: bool = False
    """Whether a Deployment's new pods are held back from the scheduler."""
    succeeded: bool = False
    """Whether a Job has completed, or an HTTPRoute is accepted."""


@dataclass(frozen=True, slots=True)
class Listener:
    name: str
    protocol: str
    port: int
    host: str
    """Its host name, or else its Gateway's address."""


@dataclass(frozen=True, slots=True)
class ContainerExit:
    code: int
    reason: str = ""
    message: str = ""
    seconds: float = 0
    """How long the container had run."""


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    tier: str
    revision: str
    template: str = ""
    address: str = ""
    ready: bool = False
    running: bool = False
    restarts: int = 0
    stop_by: float | None = None
    """When the grace period of a deleted pod ends."""
    ended: bool = False
    evicted: str = ""
    evicted_at: float = 0
    unschedulable: str = ""
    mounting: bool = False
    """On a node, with no sandbox yet. What holds it up shows only in Events."""
    waiting: str = ""
    waiting_message: str = ""
    exit: ContainerExit | None = None
    """How the container that holds the pod up last ended."""
    container: str = ""
    """That container's name."""
    running_since: float | None = None
    """When its present run began."""
    node: str = ""
    token: str = ""
    gated: bool = False
    created: float = 0
    scheduled: float | None = None
    ready_since: float = 0
    outlived: bool = False
    """Whether its own container has succeeded, while one that a webhook added runs on."""

    @property
    def live(self) -> bool:
        return not self.ended and self.stop_by is None

    @property
    def serves(self) -> bool:
        return self.live and self.ready

    @property
    def placed(self) -> bool:
        return self.live and not (self.unschedulable or self.gated)

    def lacks_secret(self, name: str) -> bool:
        return self.live and f'secret "{name}" not found' in self.waiting_message

    def occupies(self, now: float) -> bool:
        """Whether it takes up room. A pod on a lost node stays listed for ever, but takes none."""
        return not self.ended and (self.stop_by is None or now < self.stop_by + 30)


@dataclass(frozen=True, slots=True, order=True)
class AdapterReport:
    """What a pod says of one entry of its list. A preprocessor says only that it is listed."""

    name: str
    key: str
    state: str
    reason: str = ""
    message: str = ""
    commit: str = ""


@dataclass(frozen=True, slots=True)
class Reading:
    """What a pod's metrics said, or why they could not be read."""

    fingerprint: str = ""
    commit: str = ""
    load: Mapping[str, float] = field(default_factory=dict)
    requests: float = 0
    error: str = ""
    failing_for: float = 0
    digest: str = ""
    answered: float = 0
    """Requests that have ended well."""
    failed: float = 0
    """Requests that have ended in a server error."""
    api_keys: float | None = None
    calls: float = 0
    """Live calls that are open."""
    adapters: tuple[AdapterReport, ...] = ()
    downloaded: tuple[float, float] | None = None
    """A Job's bytes so far, and its total."""


@dataclass(frozen=True, slots=True)
class Outcomes:
    """How a revision's recent requests ended."""

    answered: float = 0
    failed: float = 0


@dataclass(frozen=True)
class Fleet:
    """What a pipeline's decisions need to know beyond the pipeline."""

    may_upgrade: bool = True
    gpu_reserved_by: str = ""
    """A pipeline that is freeing a GPU for its own replacement, if this one competes for it."""
    draining_nodes: frozenset[str] | None = None
    """None if the operator may not watch nodes."""
    may_run_jobs: bool = True
    cached: frozenset[str] = frozenset()
    """The snapshots that other pipelines use in this one's cache claim."""


@dataclass(frozen=True)
class Observed:
    now: float = 0
    children: tuple[Child, ...] = ()
    pods: tuple[Pod, ...] = ()
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """By pod name."""
    mount_failures: Mapping[str, str] = field(default_factory=dict)
    """By pod name."""
    job_pods: tuple[Pod, ...] = ()
    outcomes: Mapping[str, Outcomes] = field(default_factory=dict)
    """By revision, since several began to serve at once."""
    listeners: tuple[Listener, ...] = ()
    """Of the Gateway that the spec names."""
    unusable_claims: Mapping[str, str] = field(default_factory=dict)
    """Why no pod could mount a claim that holds adapters, by its name."""
    fleet: Fleet = Fleet()

    def child(self, kind: str, name: str) -> Child | None:
        return next((c for c in self.children if (c.kind, c.name) == (kind, name)), None)

    def deployment(self, tier: Tier, revision: str) -> Child | None:
        wanted = ("Deployment", tier, revision)
        return next((c for c in self.children if (c.kind, c.tier, c.revision) == wanted), None)

    def pods_of(self, tier: Tier | None = None, revision: str | None = None) -> list[Pod]:
        return [p for p in self.pods if tier in (None, p.tier) and revision in (None, p.revision)]

    def readings_of(
        self, revision: str, tier: Tier | None = None, *, unready: bool = False
    ) -> list[Reading]:
        """Of its ready pods, or of all that are live, as far as they could be read."""
        pods = (pod for pod in self.pods_of(tier, revision) if pod.live and (pod.ready or unready))
        found = (self.readings.get(pod.name) for pod in pods)
        return [reading for reading in found if reading and reading.fingerprint]

    def fingerprints(self, revision: str, *, unready: bool = False) -> set[str]:
        return {reading.fingerprint for reading in self.readings_of(revision, unready=unready)}
