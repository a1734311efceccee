"""Results of `jobs.*` and `schedule.*`."""

from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from .models import Usage

JobStatus: TypeAlias = Literal["queued", "running", "completed", "failed", "cancelled", "unknown"]


class JobRef(TypedDict):
    """The id of a job."""

    job_id: str


class JobBatch(TypedDict):
    """The jobs that were submitted together. Their ids start with `batch`."""

    batch: str
    job_ids: list[str]


class JobSummary(JobRef):
    """A job as it is listed, with only the start of its task."""

    task: str
    spec: dict[str, Any]
    """The options that it was submitted with."""
    status: JobStatus
    created: str
    started: str | None
    finished: str | None
    schedule: str | None
    retry_of: str | None
    attempt: int
    host: str | None
    session_id: str | None
    workspace: str | None
    branch: str | None
    """The branch of its worktree. Null once that was removed, since it held no work."""
    environment: Literal["submitter", "host"] | None
    """Whose variables its latest attempt had."""
    cancelling: bool
    approvals: list[dict[str, Any]]
    """The approvals that it waits for. A long value is replaced by the start of its text."""
    usage: Usage
    denied: int
    error: str | None


class JobReport(JobSummary):
    """A job, with its answer and its changes."""

    answer: str
    output: Any
    """With an `output_schema`, the answer as JSON that fits it."""
    diff: str | None
    uncertain: list[str]
    """Changed paths that the diff leaves out, as when another job ran a command meanwhile."""


class Jobs(TypedDict):
    """Jobs, newest first."""

    jobs: list[JobSummary]
    waiting: str | None
    """Why this Host starts no job now, such as a full disk."""


class ScheduleEntry(TypedDict):
    """A schedule, and its next time."""

    name: str
    cron: str
    job: dict[str, Any]
    time_zone: str
    overlap: Literal["skip", "allow"]
    catch_up_seconds: int
    next: str | None


class Schedules(TypedDict):
    """Every schedule."""

    schedules: list[ScheduleEntry]
