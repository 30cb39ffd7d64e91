"""The next step from the revisions that exist to the one that the spec describes."""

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
class Group:
    """The pods of one tier of one revision."""

    wanted: int = 0
    ready: int = 0
    present: int = 0
    """Those that hold a place, which includes the ones that are starting or draining."""
    deployed: bool = False
    failing: bool = False
    """Whether it has pods, and every one of them fails to start."""
    waiting: bool = False
    """Whether one of its pods finds no node."""


@dataclass(frozen=True)
class RevisionState:
    name: str
    thinkers: Group = Group()
    preprocessors: Group = Group()
    serving: bool = False
    proven: bool = False
    paired: bool = True
    """False when its pods are known to have different fingerprints."""
    failed: bool = False
    """Its thinker could not start, and must not keep a GPU from a revision that works."""

    @property
    def able(self) -> bool:
        return bool(self.thinkers.ready and self.preprocessors.ready and self.paired)

    @property
    def worked(self) -> bool:
        return self.proven or self.able


@dataclass(frozen=True)
class Size:
    thinkers: int
    preprocessors: int

    def of(self, tier: Tier) -> int:
        return self.thinkers if tier == "thinker" else self.preprocessors


@dataclass(frozen=True)
class Goal:
    size: Size
    max_surge: int
    wakes: bool = False
    """Whether requests wake thinkers, so that even an idle revision must show that one starts."""


@dataclass(frozen=True)
class Step:
    front: str
    """The revision that the Service leads to, or ALL."""
    sizes: dict[str, Size]
    """For each revision that stays. One that is left out is deleted."""

    def serves(self, revision: str) -> bool:
        if self.front == ALL:
            return revision in self.sizes and self.sizes[revision].preprocessors > 0
        return self.front == revision


def step(goal: Goal, new: RevisionState, olds: Sequence[RevisionState]) -> Step:
    """`olds` are in order of age, the oldest first."""
    kept = [old for old in olds if _worth_keeping(old)]
    needed = max(goal.size.thinkers, int(goal.wakes)) if kept else goal.size.thinkers
    moved = _moved(goal, new, crowded=len(kept) > 1)
    complete = new.preprocessors.ready >= goal.size.preprocessors and new.paired
    if moved >= needed and complete:
        kept = []

    # While an old revision has traffic it keeps a thinker, unless the pipeline is at zero.
    left = min(goal.size.thinkers, max(1, goal.size.thinkers - moved))
    shares = _shares(kept, left)
    split = len(shares) + new.able > 1
    imminent = new.preprocessors.ready > 0

    sizes = {}
    for old in olds:
        if old.name in shares:
            share = shares[old.name]
            # Thinkers that only crash make way, and queue behind the new one for their GPUs.
            yields = old.thinkers.failing and new.thinkers.waiting and imminent
            sizes[old.name] = Size(
                0 if yields else share, _preprocessors(goal, share, split or imminent)
            )
        elif any(group.wanted or group.present for group in (old.thinkers, old.preprocessors)):
            sizes[old.name] = _retiring(old, goal)

    taken = sum(max(old.thinkers.present, _thinkers_in(sizes, old.name)) for old in olds)
    thinkers = min(needed, max(new.thinkers.wanted, needed + goal.max_surge - taken))
    if kept and _held_back(goal, new):
        thinkers = 0
    if split and not new.thinkers.ready:
        preprocessors = 0  # the Service would send them requests at once
    elif not shares or moved >= needed:
        preprocessors = goal.size.preprocessors
    else:
        preprocessors = _preprocessors(goal, max(1, new.thinkers.ready), split=True)
    sizes[new.name] = Size(thinkers, preprocessors)
    return Step(ALL if split else next(iter(shares), new.name), sizes)


def _worth_keeping(old: RevisionState) -> bool:
    whole = old.thinkers.deployed and old.preprocessors.deployed
    return whole and old.serving and old.worked


def _held_back(goal: Goal, new: RevisionState) -> bool:
    """An idle pipeline lends its GPU to a model that exists, and takes it back from a failure."""
    return new.failed if goal.size.thinkers else not new.preprocessors.ready


def _moved(goal: Goal, new: RevisionState, *, crowded: bool) -> int:
    """How many old thinkers may go: one for each new one that works."""
    moved = new.thinkers.ready if new.able else 0
    # With no surge one goes ahead, once a preprocessor has shown that the model exists.
    shown = new.preprocessors.ready or new.thinkers.wanted or crowded
    ahead = not goal.max_surge and shown and new.paired and new.thinkers.deployed
    return moved + bool(ahead and goal.size.thinkers and not new.failed)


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


def _preprocessors(goal: Goal, thinkers: int, split: bool) -> int:
    if not split or not goal.size.thinkers:
        return goal.size.preprocessors
    total = max(goal.size.preprocessors, min(goal.size.thinkers, _FINEST_SPLIT))
    return min(total, math.ceil(total * thinkers / goal.size.thinkers))


def _retiring(old: RevisionState, goal: Goal) -> Size:
    """Its last thinker outlives its preprocessors, which may hold requests that need one."""
    draining = old.worked and (old.preprocessors.wanted or old.preprocessors.present)
    return Size(min(1, goal.size.thinkers) if draining else 0, 0)


def _thinkers_in(sizes: dict[str, Size], revision: str) -> int:
    return sizes[revision].thinkers if revision in sizes else 0
