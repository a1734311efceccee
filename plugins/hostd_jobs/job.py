"""A job's record, and the rule that decides its status after an attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from runtime_bridge.protocol import JobState, JobStatus, JobSummary, Usage

Environment = Mapping[str, str]

MAX_ATTEMPTS = 5
_TITLE = 200
OUTCOME_UNKNOWN = (
    "Outcome unknown: it was interrupted after it had begun to act, and was not run again."
    " Look at its session, and retry it if that is safe."
)


@dataclass(frozen=True)
class Job:
    """The stored state of one job."""

    job_id: str
    spec: dict[str, Any]
    created: str
    status: JobStatus = "queued"
    schedule: str | None = None
    retry_of: str | None = None
    attempt: int = 0
    host: str | None = None
    session_id: str | None = None
    workspace: str | None = None
    environment: Literal["submitter", "host"] | None = None
    """Whose variables the latest attempt had, besides `variables`."""
    variables: dict[str, str] | None = None
    """Those of the submitter's that hold no secret, for an attempt after the daemon stopped."""
    started: str | None = None
    finished: str | None = None
    cancelling: bool = False
    acted: bool = False
    approvals: list[dict[str, Any]] = field(default_factory=list)
    answer: str = ""
    output: Any = None
    diff: str | None = None
    uncertain: list[str] = field(default_factory=list)
    """Changed paths that the diff leaves out, such as those that others may have changed."""
    worktree: str | None = None
    """Its git worktree, until that is removed."""
    branch: str | None = None
    usage: Usage = field(default_factory=Usage)
    denied: int = 0
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def state(self) -> JobState:
        return "waiting" if self.status == "running" and self.approvals else self.status

    @property
    def batch(self) -> str:
        """The id of its batch, or the name of its schedule."""
        return self.schedule or self.job_id.partition("-")[0]

    def summary(self) -> JobSummary:
        """Return the job as clients see it in a list."""
        return {
            "task": self.spec["task"],
            "job_id": self.job_id,
            "created": self.created,
            "status": self.status,
            "batch": self.batch,
            "schedule": self.schedule,
            "retry_of": self.retry_of,
            "attempt": self.attempt,
            "host": self.host,
            "session_id": self.session_id,
            "workspace": self.workspace,
            "branch": self.branch,
            "environment": self.environment,
            "started": self.started,
            "finished": self.finished,
            "cancelling": self.cancelling,
            "approvals": self.approvals,
            "usage": self.usage,
            "denied": self.denied,
            "error": self.error,
            "spec": {name: value for name, value in self.spec.items() if name != "task"},
        }

    def abridged(self) -> "Job":
        """Return a copy with only the start of the task and no schema, since both may be long."""
        spec = {name: value for name, value in self.spec.items() if name != "output_schema"}
        return replace(self, spec=spec | {"task": self.spec["task"][:_TITLE]})

    def settled(self, now: datetime) -> "Job":
        """Return the job's state after an attempt: ended, or queued to run again."""
        job = replace(self, approvals=[], variables=None, finished=timestamp(now))
        if job.ended:
            return job
        if job.acted and not job.spec.get("idempotent"):
            return replace(job, status="unknown", error=OUTCOME_UNKNOWN)
        if job.cancelling:
            return replace(job, status="cancelled")
        if job.attempt >= MAX_ATTEMPTS:
            return replace(job, status="failed", error=f"It was interrupted {job.attempt} times.")
        fresh = Job(job.job_id, job.spec, job.created, "queued", job.schedule, job.retry_of)
        return replace(fresh, attempt=job.attempt, variables=self.variables)


def timestamp(moment: datetime | None = None) -> str:
    """Format a moment, by default now, as ISO 8601 in UTC."""
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
