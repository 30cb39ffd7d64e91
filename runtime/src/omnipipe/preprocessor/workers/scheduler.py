"""Which waiting jobs may start, and the load that they make."""

from collections.abc import Sequence
from dataclasses import dataclass

BRIEF_SECONDS = 0.5
BACKLOG_SECONDS = 2.0
"""A backlog of this many seconds of work counts as one more busy worker."""


@dataclass(frozen=True, eq=False)
class Cost:
    """A job's estimated CPU time and peak memory."""

    seconds: float
    memory: int

    @property
    def brief(self) -> bool:
        return self.seconds < BRIEF_SECONDS


@dataclass(frozen=True)
class PoolCapacity:
    workers: int
    memory: int

    @property
    def processes(self) -> int:
        """One more than the workers: it takes only brief jobs, so none waits for a long video."""
        return self.workers + 1


def startable(
    waiting: Sequence[Cost], running: Sequence[Cost], capacity: PoolCapacity
) -> list[Cost]:
    active, blocked = list(running), False
    for job in waiting:
        if len(active) >= capacity.processes:
            break
        long = [other for other in active if not other.brief]
        if not job.brief and (blocked or len(long) >= capacity.workers):
            continue
        if _fit([*active, job], capacity):
            active.append(job)
        elif _fit([*long, job], capacity):
            break  # only brief jobs are in its way, and with more it might never find room
        else:
            blocked = True  # it waits for a long job to end, which brief ones do not delay
    return active[len(running) :]


def _fit(jobs: Sequence[Cost], capacity: PoolCapacity) -> bool:
    return sum(job.memory for job in jobs) <= capacity.memory


def load(waiting: Sequence[Cost], running: Sequence[Cost], capacity: PoolCapacity) -> float:
    backlog = sum(min(1.0, job.seconds / BACKLOG_SECONDS) for job in waiting)
    return (len(running) + backlog) / capacity.workers
