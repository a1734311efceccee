"""Chooses and counts jobs by batch and state, in the same way for both back ends. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from runtime_bridge.protocol import BatchCounts, JobState

from .job import Job

OPEN: tuple[JobState, ...] = ("waiting", "running", "queued")
ENDED: tuple[JobState, ...] = ("completed", "failed", "cancelled", "unknown")


@dataclass(frozen=True, slots=True)
class Selection:
    """Which jobs are wanted."""

    batch: str | None = None
    """A batch's id or a schedule's name."""
    states: tuple[JobState, ...] = OPEN + ENDED
    prefix: str = ""

    @property
    def id_start(self) -> str:
        """What each selected id starts with. So may others, as of `nightly-docs` for `nightly`."""
        return max(f"{self.batch}-" if self.batch else "", self.prefix, key=len)

    def includes(self, job: Job) -> bool:
        return (
            job.job_id.startswith(self.prefix)
            and self.batch in (None, job.batch)
            and job.state in self.states
        )


class Tally(NamedTuple):
    """As much of a job as counting needs."""

    batch: str
    scheduled: bool
    state: JobState


def count_states(tallies: Iterable[Tally]) -> dict[JobState, int]:
    """How many jobs are in each state."""
    found = Counter(tally.state for tally in tallies)
    return {state: found[state] for state in OPEN + ENDED}


def count_batches(tallies: Iterable[Tally]) -> list[BatchCounts]:
    """The counts of each schedule, and of each batch of several jobs. Waiting ones come first."""
    groups: defaultdict[tuple[str, bool], list[Tally]] = defaultdict(list)
    for tally in tallies:
        groups[tally.batch, tally.scheduled].append(tally)
    batches: list[BatchCounts] = [
        {"batch": batch, "scheduled": scheduled, "counts": count_states(group)}
        for (batch, scheduled), group in groups.items()
        if scheduled or len(group) > 1
    ]
    return sorted(batches, key=lambda batch: not batch["counts"]["waiting"])
