"""What the methods need from a queue."""

from collections.abc import Sequence
from typing import Protocol

from runtime_bridge import Event

from .job import Environment, Job
from .selection import Selection, Tally
from .spec import Schedule


class JobQueue(Protocol):
    """A job queue: `LocalQueue` or `FleetQueue`."""

    waiting: str | None
    """Why the queue starts no job now, if it is held up."""
    runs_here: bool
    """Whether this Host runs the queue's jobs, and so must have their folders and agents."""
    follows_clock_changes: bool
    """Whether a time that the clock skips or repeats runs once."""

    async def submit(self, jobs: Sequence[Job], env: Environment | None) -> set[str]:
        """Queue the jobs that it lacks, and return their ids.

        `env` may hold secrets, so it is never stored or sent whole.
        """

    async def get(self, job_id: str) -> Job | None: ...

    async def newest(self, wanted: Selection, limit: int) -> list[Job]:
        """The newest first. They may be abridged."""

    async def tally(self, wanted: Selection, limit: int) -> list[Tally]:
        """As `newest`, for counting."""

    async def retried(self, since: str) -> set[str]:
        """The ids of the jobs that have a retry, among those created at that time or later."""

    async def cancel(self, jobs: Sequence[Job]) -> None:
        """Cancel jobs, so that no queued one takes the slot that another of them frees."""

    async def respond(self, job: Job, response: Event) -> None: ...

    async def schedules(self) -> list[Schedule]: ...

    async def get_schedule(self, name: str) -> Schedule | None: ...

    async def add_schedule(self, schedule: Schedule) -> bool:
        """Add a schedule. Return false if its name is taken."""

    async def replace_schedule(self, old: Schedule, new: Schedule) -> bool:
        """Replace a schedule. Return false if it has been changed or removed meanwhile."""

    async def remove_schedule(self, name: str) -> bool:
        """Remove a schedule. Return false if it does not exist."""
