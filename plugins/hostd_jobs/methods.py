"""The `jobs.*` methods, which are the same over either back end."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, Protocol

from pydantic import Field

from runtime_bridge import Audit, Caller, Conflict, Event, InvalidArguments, NotFound, RuntimeBridge
from runtime_bridge.protocol import (
    Cancelled,
    Empty,
    JobBatch,
    JobRef,
    JobReport,
    Jobs,
    JobStatus,
    JobSummary,
    ScheduleEntry,
    Schedules,
)

from .job import Environment, Job, timestamp
from .spec import JobSpec, Schedule, Word

MAX_BATCH = 10_000

JobId = Annotated[str, Field(pattern=r"^[\w:.-]+$", max_length=200)]
Variables = Annotated[dict[str, str], Field(max_length=10_000)]


class JobQueue(Protocol):
    """A job queue: `LocalQueue` or `FleetQueue`."""

    waiting: str | None
    """Why the queue starts no job now, if it is held up."""

    async def submit(self, jobs: Sequence[Job], env: Environment | None) -> None:
        """Queue jobs. The submitter's `env` may hold secrets, so it must not be stored or sent."""

    async def get(self, job_id: str) -> Job | None: ...

    async def newest(self, prefix: str, status: JobStatus | None, limit: int) -> list[Job]: ...

    async def cancel(self, job: Job) -> None: ...

    async def respond(self, job: Job, response: Event) -> None: ...

    async def schedules(self) -> list[Schedule]: ...

    async def add_schedule(self, schedule: Schedule) -> bool:
        """Add a schedule. Return false if its name is taken."""

    async def remove_schedule(self, name: str) -> bool:
        """Remove a schedule. Return false if it does not exist."""


class JobMethods:
    """The handlers of the `jobs.*` and `schedule.*` methods."""

    def __init__(self, bridge: RuntimeBridge, backend: JobQueue, audit: Audit) -> None:
        self._backend = backend
        self._audit = audit
        bridge.add_method("jobs.submit", self.submit)
        bridge.add_method("jobs.list", self.list_jobs)
        bridge.add_method("jobs.show", self.show)
        bridge.add_method("jobs.cancel", self.cancel)
        bridge.add_method("jobs.retry", self.retry)
        bridge.add_method("jobs.respond", self.respond)
        bridge.add_method("schedule.add", self.add_schedule)
        bridge.add_method("schedule.list", self.list_schedules)
        bridge.add_method("schedule.remove", self.remove_schedule)

    async def submit(
        self,
        caller: Caller,
        jobs: Annotated[list[JobSpec], Field(min_length=1, max_length=MAX_BATCH)],
        env: Variables | None = None,
    ) -> JobBatch:
        """Queue jobs. Their ids all start with `batch`. On one machine, they run with `env`."""
        specs = [spec.model_dump(exclude_defaults=True) for spec in jobs]
        return await self._submit(caller, specs, env)

    async def list_jobs(
        self,
        prefix: JobId | None = None,
        status: JobStatus | None = None,
        limit: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 100,
    ) -> Jobs:
        """Jobs without their answers and diffs, the newest first. `prefix` is of their ids."""
        jobs = await self._backend.newest(prefix or "", status, limit)
        summaries = [_summary(job.abridged()) for job in jobs]
        return {"jobs": summaries, "waiting": self._backend.waiting}

    async def show(self, job_id: JobId) -> JobReport:
        """All of a job: what was asked, and its status, answer, diff, usage and session."""
        job = await self._get(job_id)
        return {
            **_summary(job),
            "spec": job.spec,
            "answer": job.answer,
            "output": job.output,
            "diff": job.diff,
            "uncertain": job.uncertain,
        }

    async def cancel(self, caller: Caller, job_id: JobId) -> Cancelled:
        """Ask a job to end. `cancelled` is false if it had ended."""
        job = await self._get(job_id)
        if not job.ended:
            self._audit.record("job", action="cancel", job_id=job_id, by=caller.name)
            await self._backend.cancel(job)
        return {"cancelled": not job.ended}

    async def retry(
        self, caller: Caller, job_id: JobId, env: Variables | None = None, cwd: Word | None = None
    ) -> JobRef:
        """Queue a job that has ended again, as a new job: with `env`, and in `cwd` if given."""
        job = await self._get(job_id)
        if not job.ended:
            raise Conflict(f"The job {job_id} is {job.status}. Wait until it ends, or cancel it.")
        if cwd and not (cwd.startswith("/") and "cwd" in job.spec):
            raise InvalidArguments("cwd must be an absolute path, and the job must have no repo.")
        spec = job.spec | {"cwd": cwd} if cwd else job.spec
        return {"job_id": (await self._submit(caller, [spec], env, job_id))["job_ids"][0]}

    async def respond(
        self,
        caller: Caller,
        job_id: JobId,
        approval_id: str,
        decision: Literal["allow", "allow_session", "deny"],
        reason: Annotated[str, Field(max_length=10_000)] | None = None,
    ) -> Empty:
        """Answer one of a job's `approvals`, whichever Host runs it."""
        job = await self._get(job_id)
        if all(approval["approval_id"] != approval_id for approval in job.approvals):
            raise NotFound(f"The job {job_id} is not waiting for that approval.")
        response = {"approval_id": approval_id, "decision": decision, "reason": reason}
        self._audit.record("job", action="respond", job_id=job_id, by=caller.name, **response)
        await self._backend.respond(job, response)
        return {}

    async def add_schedule(self, caller: Caller, schedule: Schedule) -> ScheduleEntry:
        """Submit a job at the times of a cron expression."""
        self._audit.record("job", action="schedule", schedule=schedule.name, by=caller.name)
        if not await self._backend.add_schedule(schedule):
            raise Conflict(f"The schedule {schedule.name} exists. Remove it, or use another name.")
        return _with_next_time(schedule)

    async def list_schedules(self) -> Schedules:
        """Every schedule, with its `next` time."""
        schedules = sorted(await self._backend.schedules(), key=lambda schedule: schedule.name)
        return {"schedules": [_with_next_time(schedule) for schedule in schedules]}

    async def remove_schedule(self, caller: Caller, name: JobId) -> Empty:
        """Its jobs stay, and those that run go on."""
        self._audit.record("job", action="unschedule", schedule=name, by=caller.name)
        if not await self._backend.remove_schedule(name):
            raise NotFound(f"There is no schedule {name}. `hostd jobs schedules` lists them.")
        return {}

    async def _submit(
        self,
        caller: Caller,
        specs: list[Event],
        env: Environment | None,
        retry_of: str | None = None,
    ) -> JobBatch:
        batch, digits = secrets.token_hex(5), len(str(len(specs)))
        jobs = [
            Job(f"{batch}-{number:0{digits}}", spec, timestamp(), retry_of=retry_of)
            for number, spec in enumerate(specs, 1)
        ]
        self._audit.record("job", action="submit", batch=batch, jobs=len(jobs), by=caller.name)
        await self._backend.submit(jobs, env)
        return {"batch": batch, "job_ids": [job.job_id for job in jobs]}

    async def _get(self, job_id: str) -> Job:
        if job := await self._backend.get(job_id):
            return job
        raise NotFound(f"There is no job {job_id}. `hostd jobs list` lists them.")


def _summary(job: Job) -> JobSummary:
    return {
        "task": job.spec["task"],
        "job_id": job.job_id,
        "created": job.created,
        "status": job.status,
        "schedule": job.schedule,
        "retry_of": job.retry_of,
        "attempt": job.attempt,
        "host": job.host,
        "session_id": job.session_id,
        "workspace": job.workspace,
        "branch": job.branch,
        "environment": job.environment,
        "started": job.started,
        "finished": job.finished,
        "cancelling": job.cancelling,
        "approvals": job.approvals,
        "usage": job.usage,
        "denied": job.denied,
        "error": job.error,
        "spec": {name: value for name, value in job.spec.items() if name != "task"},
    }


def _with_next_time(schedule: Schedule) -> ScheduleEntry:
    upcoming = next(schedule.times_after(datetime.now(UTC)), None)
    return {
        "name": schedule.name,
        "cron": schedule.cron,
        "job": schedule.job.model_dump(exclude_none=True),
        "time_zone": schedule.time_zone,
        "overlap": schedule.overlap,
        "catch_up_seconds": schedule.catch_up_seconds,
        "next": timestamp(upcoming) if upcoming else None,
    }
