"""Results of `jobs.*` and `schedule.*`."""

from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from .models import Usage

JobStatus: TypeAlias = Literal["queued", "running", "completed", "failed", "cancelled", "unknown"]
JobState: TypeAlias = Literal[
    "waiting", "running", "queued", "completed", "failed", "cancelled", "unknown"
]
"""A job's status, or `waiting` for a running job that waits for an approval."""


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
    batch: str
    """The id of its batch, or the name of its schedule."""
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


class BatchCounts(TypedDict):
    """How many jobs of one batch or schedule are in each state."""

    batch: str
    scheduled: bool
    counts: dict[JobState, int]


class JobCounts(TypedDict):
    """How many jobs are in each state."""

    counts: dict[JobState, int]
    batches: list[BatchCounts]
    """Up to 100 schedules and batches of several jobs. Those with a waiting job come first."""
    complete: bool
    """False if older jobs were left out: it counts 10,000 that have ended, and 100,000 others."""


class JobFile(TypedDict):
    """The jobs in a file, as `jobs.submit` takes them."""

    jobs: list[dict[str, Any]]


class BatchCancelled(TypedDict):
    """How many jobs were asked to end."""

    cancelled: int


class BatchRetried(TypedDict):
    """The jobs that run again, and their new batch, which is null if nothing was queued."""

    retried: list[str]
    batch: str | None
    job_ids: list[str]


class ScheduleEntry(TypedDict):
    """A schedule, its next time and its last result."""

    name: str
    cron: str
    job: dict[str, Any]
    time_zone: str
    overlap: Literal["skip", "allow"]
    catch_up_seconds: int
    revision: str
    next: str | None
    current: JobSummary | None
    """Its newest job that has not ended."""
    last: JobSummary | None
    """Its newest job that has ended."""
    problem: str | None
    """Why its next run would fail, such as a folder that is gone."""


class Schedules(TypedDict):
    """Every schedule."""

    schedules: list[ScheduleEntry]
