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
    """Why a Deployment cannot create pods."""
    selects: str = ""
    """The revision that a Service leads to; empty for all."""
    commit: str = ""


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

    @property
    def live(self) -> bool:
        return not self.ended and self.stop_by is None

    @property
    def serves(self) -> bool:
        return self.live and self.ready

    def lacks_secret(self, name: str) -> bool:
        return self.live and f'secret "{name}" not found' in self.waiting_message

    def occupies(self, now: float) -> bool:
        """Whether it takes up room. A pod on a lost node stays listed for ever, but takes none."""
        return not self.ended and (self.stop_by is None or now < self.stop_by + 30)


@dataclass(frozen=True, slots=True)
class Reading:
    """What a pod's metrics said, or why they could not be read."""

    fingerprint: str = ""
    commit: str = ""
    load: Mapping[str, float] = field(default_factory=dict)
    requests: float = 0
    error: str = ""
    failing_for: float = 0


@dataclass(frozen=True)
class Observed:
    now: float = 0
    children: tuple[Child, ...] = ()
    pods: tuple[Pod, ...] = ()
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """By pod name."""
    mount_failures: Mapping[str, str] = field(default_factory=dict)
    """By pod name."""

    def child(self, kind: str, name: str) -> Child | None:
        return next((c for c in self.children if (c.kind, c.name) == (kind, name)), None)

    def deployment(self, tier: Tier, revision: str) -> Child | None:
        wanted = ("Deployment", tier, revision)
        return next((c for c in self.children if (c.kind, c.tier, c.revision) == wanted), None)

    def pods_of(self, tier: Tier | None = None, revision: str | None = None) -> list[Pod]:
        return [p for p in self.pods if tier in (None, p.tier) and revision in (None, p.revision)]

    def readings_of(self, revision: str, tier: Tier | None = None) -> list[Reading]:
        """Of its ready pods, as far as they could be read."""
        found = (self.readings.get(pod.name) for pod in self.pods_of(tier, revision) if pod.serves)
        return [reading for reading in found if reading and reading.fingerprint]

    def fingerprints(self, revision: str) -> set[str]:
        return {reading.fingerprint for reading in self.readings_of(revision)}
