"""The next step from the revisions that exist to the one that the spec describes.

These rules hold at every step:

- A new revision gets no traffic until it has a ready thinker and a ready preprocessor that agree.
- An old thinker stops only when a new one has replaced it. With maxSurge 0, one goes first.
- There are never more thinkers than the wanted number plus maxSurge.
- The Service spreads requests evenly over preprocessors, so a revision's share of the
  preprocessors follows its share of the thinkers.
- A revision's last thinker outlives its preprocessors, which may hold requests that need it.
- An old revision with open calls keeps the thinkers that they keep busy, and an only GPU.
- No thinker starts, and none is given up, until the new revision's weights are in the cache.

A rollout passes through four phases. No phase is stored: each follows from the pods.

1. Start: the new revision starts beside the old one, which has all the traffic.
2. Shift: both serve. Each new thinker that gets ready replaces an old one.
3. Drain: the new revision has all the traffic, and the old pods finish their requests.
4. Done: the old revision has no pods left, and is deleted.

A canary stays in phase 2. A new revision that is rejected there drains, and the old one grows back.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from omnipipe.protocol.metrics import Tier

ALL = ""
"""In place of a revision: the Service leads to every preprocessor."""

# Traffic splits as preprocessors do, so a split may borrow up to this many to follow capacity.
_FINEST_SPLIT = 8


@dataclass(frozen=True)
class PodCounts:
    """The pods of one tier of one revision."""

    wanted: int = 0
    ready: int = 0
    present: int = 0
    """Those that take up room on a node, which includes the ones that are starting or draining."""
    deployed: bool = False
    failing: bool = False
    """Whether it has pods, and every one of them fails to start."""
    waiting: bool = False
    """Whether one of its pods finds no node."""

    @property
    def exist(self) -> bool:
        return bool(self.wanted or self.present)


@dataclass(frozen=True)
class RevisionState:
    name: str
    thinkers: PodCounts = PodCounts()
    preprocessors: PodCounts = PodCounts()
    serving: bool = False
    proven: bool = False
    paired: bool = True
    """False when its pods are known to have different fingerprints."""
    failed: bool = False
    """Its thinker could not start, and must not keep a GPU from a revision that works."""
    restorable: bool = False
    """Whether its Deployments can be made again."""
    downloading: bool = False
    rejected: bool = False
    """It answered clearly worse than the revision before it."""
    tokenless: bool = False
    """Its token's Secret is gone, so no further pod of it can start."""
    needed_by_calls: int = 0
    """The thinkers that it should keep for its open calls, whatever its share of the traffic."""

    @property
    def able(self) -> bool:
        return bool(self.thinkers.ready and self.preprocessors.ready and self.paired)

    @property
    def worked(self) -> bool:
        return self.proven or self.able


@dataclass(frozen=True)
class ReplicaCounts:
    thinkers: int
    preprocessors: int

    def of(self, tier: Tier) -> int:
        return self.thinkers if tier == "thinker" else self.preprocessors


@dataclass(frozen=True)
class RolloutGoal:
    size: ReplicaCounts
    max_surge: int
    wakes: bool = False
    """Whether requests wake thinkers, so that even an idle revision must show that one starts."""
    canary: int | None = None
    """The most new thinkers while an old revision serves."""


@dataclass(frozen=True)
class RolloutStep:
    front: str
    """The revision that the Service leads to, or ALL."""
    sizes: dict[str, ReplicaCounts]
    """For each revision that stays. One that is left out is deleted."""
    held: bool = False
    """Whether a canary or a rejection keeps the rollout from finishing."""

    def serves(self, revision: str) -> bool:
        if self.front == ALL:
            return revision in self.sizes and self.sizes[revision].preprocessors > 0
        return self.front == revision


def step(goal: RolloutGoal, new: RevisionState, olds: Sequence[RevisionState]) -> RolloutStep:
    """`olds` are in order of age, the oldest first."""
    kept = [old for old in olds if _worth_keeping(old, new)]
    if kept and new.rejected:
        return _give_back(goal, new, olds, kept)
    needed = max(goal.size.thinkers, int(goal.wakes)) if kept else goal.size.thinkers
    canary = goal.canary if kept else None
    most = needed if canary is None else min(canary, goal.size.thinkers)
    replaced = _replaced(goal, new, kept)
    replaced = replaced if canary is None else min(replaced, most)
    finished = canary is None and replaced >= needed and not new.downloading
    if finished and new.preprocessors.ready >= goal.size.preprocessors and new.paired:
        kept = []

    # While an old revision has traffic it keeps a thinker, unless the pipeline is at zero.
    shares = _shares(kept, min(goal.size.thinkers, max(1, goal.size.thinkers - replaced)))
    split = len(shares) + new.able > 1
    sizes = _shift_old(goal, new, kept, shares, split) | _drain_old(goal, olds, shares)
    waits = new.downloading or (kept and _held_back(goal, new))
    thinkers = 0 if waits else min(most, _surge(goal, new, olds, sizes, needed))
    sharing = bool(shares) and not finished
    sizes[new.name] = ReplicaCounts(thinkers, _new_preprocessors(goal, new, split, sharing))
    return RolloutStep(ALL if split else next(iter(shares), new.name), sizes, canary is not None)


def _give_back(
    goal: RolloutGoal,
    new: RevisionState,
    olds: Sequence[RevisionState],
    kept: Sequence[RevisionState],
) -> RolloutStep:
    """The oldest revision that serves takes all the traffic, and the others drain."""
    shares = {kept[0].name: goal.size.thinkers}
    sizes = {new.name: ReplicaCounts(0, 0), kept[0].name: goal.size}
    return RolloutStep(kept[0].name, sizes | _drain_old(goal, [*olds, new], shares), held=True)


def _shift_old(
    goal: RolloutGoal,
    new: RevisionState,
    kept: Sequence[RevisionState],
    shares: dict[str, int],
    split: bool,
) -> dict[str, ReplicaCounts]:
    """The sizes of the old revisions that still have traffic."""
    imminent = new.preprocessors.ready > 0
    sizes = {}
    for old in kept:
        if (share := shares.get(old.name)) is not None:
            # Thinkers that only crash make way, and queue behind the new one for their GPUs.
            yields = old.thinkers.failing and new.thinkers.waiting and imminent
            preprocessors = _preprocessors(goal, share, split or imminent)
            sizes[old.name] = ReplicaCounts(0 if yields else _kept(goal, old, share), preprocessors)
    return sizes


def _drain_old(
    goal: RolloutGoal, olds: Sequence[RevisionState], shares: dict[str, int]
) -> dict[str, ReplicaCounts]:
    """The sizes of the old revisions that have pods and no traffic: preprocessors stop first."""
    return {
        old.name: ReplicaCounts(
            _kept(goal, old, min(1, goal.size.thinkers)) * (old.worked and old.preprocessors.exist),
            0,
        )
        for old in olds
        if old.name not in shares and (old.thinkers.exist or old.preprocessors.exist)
    }


def _kept(goal: RolloutGoal, old: RevisionState, share: int) -> int:
    """Its share of the thinkers, or as many of those that it has as its calls need."""
    thinkers = max(share, min(old.needed_by_calls, old.thinkers.wanted, goal.size.thinkers))
    # A thinker that lacks its token would hold a GPU and never start.
    return min(thinkers, old.thinkers.ready) if old.tokenless else thinkers


def _surge(
    goal: RolloutGoal,
    new: RevisionState,
    olds: Sequence[RevisionState],
    sizes: dict[str, ReplicaCounts],
    needed: int,
) -> int:
    """As many new thinkers as fit beside the old ones, draining ones included."""
    taken = sum(max(o.thinkers.present, sizes[o.name].thinkers) for o in olds if o.name in sizes)
    return min(needed, max(new.thinkers.wanted, needed + goal.max_surge - taken))


def _new_preprocessors(goal: RolloutGoal, new: RevisionState, split: bool, sharing: bool) -> int:
    if split and not new.thinkers.ready:
        return 0  # the Service would send them requests at once
    return _preprocessors(goal, max(1, new.thinkers.ready), sharing)


def _worth_keeping(old: RevisionState, new: RevisionState) -> bool:
    if old.tokenless and not old.able and (new.preprocessors.ready or not old.preprocessors.ready):
        return False  # it cannot recover, and requests are better off waiting for the new one
    whole = old.restorable or (old.thinkers.deployed and old.preprocessors.deployed)
    return whole and old.serving and old.worked


def _held_back(goal: RolloutGoal, new: RevisionState) -> bool:
    """An idle pipeline lends its GPU to a model that exists, and takes it back from a failure."""
    return new.failed if goal.size.thinkers else not new.preprocessors.ready


def _replaced(goal: RolloutGoal, new: RevisionState, kept: Sequence[RevisionState]) -> int:
    """How many old thinkers may go: one for each new one that works."""
    moved = new.thinkers.ready if new.able else 0
    # With no surge one goes ahead, once a preprocessor has shown that the model exists.
    shown = new.preprocessors.ready or new.thinkers.wanted or len(kept) > 1
    ahead = not goal.max_surge and shown and new.paired and new.thinkers.deployed
    # Calls would keep an only GPU while new requests wait for it, so it changes hands in a lull.
    if goal.size.thinkers == 1 and any(old.able and old.needed_by_calls for old in kept):
        return moved
    return moved + bool(ahead and goal.size.thinkers and not (new.failed or new.downloading))


def _shares(kept: Sequence[RevisionState], thinkers: int) -> dict[str, int]:
    """Spreads `thinkers` over old revisions, those that are ready first."""
    if not kept:
        return {}
    ready, starting = [], []
    for old in kept:
        working = min(old.thinkers.ready, old.thinkers.wanted) if old.able else 0
        ready += [old.name] * working
        starting += [old.name] * (old.thinkers.wanted - working)
    oldest = kept[0].name
    return Counter([*ready, *starting, *[oldest] * thinkers][:thinkers]) or {oldest: 0}


def _preprocessors(goal: RolloutGoal, thinkers: int, split: bool) -> int:
    if not split or not goal.size.thinkers:
        return goal.size.preprocessors
    total = max(goal.size.preprocessors, min(goal.size.thinkers, _FINEST_SPLIT))
    return min(total, math.ceil(total * thinkers / goal.size.thinkers))
