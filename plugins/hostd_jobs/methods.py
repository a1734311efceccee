"""The `jobs.*` methods, which are the same over either back end."""

import base64
import hashlib
import secrets
import socket
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import anyio.to_thread
from pydantic import Field

from runtime_bridge import Audit, Caller, Conflict, InvalidArguments, NotFound, RuntimeBridge
from runtime_bridge.protocol import (
    BatchCancelled,
    BatchRetried,
    Cancelled,
    Empty,
    JobBatch,
    JobCounts,
    JobFile,
    JobRef,
    JobReport,
    Jobs,
    JobState,
)

from .backend import JobQueue
from .files import JobReader
from .job import Environment, Job, timestamp
from .selection import ENDED, OPEN, Selection, count_batches, count_states
from .spec import MAX_BATCH, JobId, JobSpec, Word

MAX_LISTED_BATCHES = 100
MAX_OPEN = 100_000
"""How many jobs that have not ended are counted or cancelled at once."""

BatchId = Annotated[str, Field(pattern=r"^[0-9a-f]{10}$")]
Variables = Annotated[dict[str, str], Field(max_length=10_000)]


class JobMethods:
    """The handlers of the `jobs.*` methods."""

    def __init__(self, bridge: RuntimeBridge, backend: JobQueue, audit: Audit) -> None:
        self._backend = backend
        self._audit = audit
        bridge.add_method("jobs.read", self.read)
        bridge.add_method("jobs.submit", self.submit)
        bridge.add_method("jobs.list", self.list_jobs)
        bridge.add_method("jobs.count", self.count)
        bridge.add_method("jobs.show", self.show)
        bridge.add_method("jobs.cancel", self.cancel)
        bridge.add_method("jobs.cancel_batch", self.cancel_batch)
        bridge.add_method("jobs.retry", self.retry)
        bridge.add_method("jobs.retry_batch", self.retry_batch)
        bridge.add_method("jobs.respond", self.respond)

    async def read(self, name: Word, data: str, cwd: Word | None = None) -> JobFile:
        """The jobs in a file, whose `data` is in base64. Its folders are relative to `cwd`."""
        try:
            content = base64.b64decode(data, validate=True)
        except ValueError:
            raise InvalidArguments("data must be in base64.") from None
        if cwd and not cwd.startswith("/"):
            raise InvalidArguments("Give the folder as an absolute path.")
        return {"jobs": await anyio.to_thread.run_sync(JobReader(cwd).read, content, name)}

    async def submit(
        self,
        caller: Caller,
        jobs: Annotated[list[JobSpec], Field(min_length=1, max_length=MAX_BATCH)],
        env: Variables | None = None,
        batch: BatchId | None = None,
    ) -> JobBatch:
        """Queue jobs. Their ids all start with `batch`. On one machine, they run with `env`.

        A client that chooses `batch` can send the call again: no job is queued twice.
        """
        specs = [spec.model_dump(exclude_defaults=True) for spec in jobs]
        first = await self._backend.get(_job_id(batch, 1, len(specs))) if batch else None
        if first and first.spec != specs[0]:
            raise Conflict(f"The batch {batch} exists, with other jobs. Choose another id.")
        batch = batch or _new_batch()
        numbered = enumerate(specs, 1)
        queued = [Job(_job_id(batch, n, len(specs)), spec, timestamp()) for n, spec in numbered]
        await self._queue(caller, queued, env)
        return {"batch": batch, "job_ids": [job.job_id for job in queued]}

    async def list_jobs(
        self,
        prefix: JobId | None = None,
        status: JobState | None = None,
        limit: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 100,
        batch: JobId | None = None,
    ) -> Jobs:
        """Jobs without their answers and diffs, the newest first.

        `batch` is a batch's id or a schedule's name, and `prefix` is of the jobs' ids. The status
        `waiting` chooses those `running` jobs that wait for an approval.
        """
        states = (status,) if status else OPEN + ENDED
        if status == "running":
            states = ("running", "waiting")
        jobs = await self._backend.newest(Selection(batch, states, prefix or ""), limit)
        summaries = [job.abridged().summary() for job in jobs]
        return {"jobs": summaries, "waiting": self._backend.waiting}

    async def count(self, batch: JobId | None = None) -> JobCounts:
        """How many jobs are in each state: of all, or of a batch or a schedule."""
        unfinished = await self._backend.tally(Selection(batch, OPEN), MAX_OPEN)
        ended = await self._backend.tally(Selection(batch, ENDED), MAX_BATCH + 1)
        tallies = unfinished + ended[:MAX_BATCH]
        return {
            "counts": count_states(tallies),
            "batches": count_batches(tallies)[:MAX_LISTED_BATCHES],
            "complete": len(ended) <= MAX_BATCH and len(unfinished) < MAX_OPEN,
        }

    async def show(self, job_id: JobId) -> JobReport:
        """All of a job: what was asked, and its status, answer, diff, usage and session."""
        job = await self._get(job_id)
        return {
            **job.summary(),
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
            await self._backend.cancel([job])
        return {"cancelled": not job.ended}

    async def cancel_batch(self, caller: Caller, batch: JobId) -> BatchCancelled:
        """Ask each job of a batch or a schedule to end, unless it has ended."""
        if jobs := await self._backend.newest(Selection(batch, OPEN), MAX_OPEN):
            self._audit.record("job", action="cancel", batch=batch, jobs=len(jobs), by=caller.name)
            await self._backend.cancel(jobs)
        return {"cancelled": len(jobs)}

    async def retry(
        self, caller: Caller, job_id: JobId, env: Variables | None = None, cwd: Word | None = None
    ) -> JobRef:
        """Queue a job that has ended again, as a new job: with `env`, and in `cwd` if given."""
        job = await self._get(job_id)
        if not job.ended:
            raise Conflict(f"The job {job_id} is {job.status}. Wait until it ends, or cancel it.")
        retry = _first_retry(job, cwd)
        if await self._backend.get(retry.job_id):
            retry = replace(retry, job_id=_job_id(_new_batch(), 1, 1))
        await self._queue(caller, [retry], env)
        return {"job_id": retry.job_id}

    async def retry_batch(
        self,
        caller: Caller,
        batch: JobId,
        *,
        status: Literal["failed", "cancelled", "unknown"] = "failed",
        only: Annotated[set[JobId], Field(max_length=MAX_BATCH)] | None = None,
        dry_run: bool = False,
        env: Variables | None = None,
        cwd: Word | None = None,
    ) -> BatchRetried:
        """Queue the failed jobs of a batch or a schedule again, in the batch of its retries.

        A job that already has a retry is left out. With `dry_run` it only says which would run,
        and `only` limits it to those.
        """
        found = await self._backend.newest(Selection(batch, (status,)), MAX_BATCH)
        done = await self._backend.retried(found[-1].created) if found else set()
        left = (job.job_id for job in reversed(found) if job.job_id not in done)
        ids = [job_id for job_id in left if only is None or job_id in only]
        if dry_run or not ids:
            return {"retried": ids, "batch": None, "job_ids": []}
        retries = {job_id: _first_retry(await self._get(job_id), cwd) for job_id in ids}
        added = await self._queue(caller, [*retries.values()], env)
        ids = [job_id for job_id in ids if retries[job_id].job_id in added]
        return {
            "retried": ids,
            "batch": retries[ids[0]].batch if ids else None,
            "job_ids": [retries[job_id].job_id for job_id in ids],
        }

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
        here = socket.gethostname()
        by = caller.name if job.host == here else f"{caller.name} on {here}"
        await self._backend.respond(job, response | {"on_behalf_of": by})
        return {}

    async def _queue(
        self, caller: Caller, jobs: Sequence[Job], env: Environment | None
    ) -> set[str]:
        """Queue those jobs of one batch that the back end lacks, and return their ids."""
        batch = jobs[0].batch
        self._audit.record("job", action="submit", batch=batch, jobs=len(jobs), by=caller.name)
        return await self._backend.submit(jobs, env)

    async def _get(self, job_id: str) -> Job:
        if job := await self._backend.get(job_id):
            return job
        raise NotFound(f"There is no job {job_id}. `hostd jobs list` lists them.")


def _job_id(batch: str, number: int, total: int) -> str:
    return f"{batch}-{number:0{len(str(total))}}"


def _new_batch() -> str:
    return secrets.token_hex(5)


def _first_retry(job: Job, cwd: str | None) -> Job:
    """The job again, in another folder if one is given.

    Every Host derives the same id, so the back end queues it once, however many ask at a time.
    """
    if cwd and not (cwd.startswith("/") and "cwd" in job.spec):
        raise InvalidArguments("cwd must be an absolute path, and the job must have no repo.")
    batch = hashlib.sha256(job.batch.encode()).hexdigest()[:10]
    spec = job.spec | {"cwd": cwd} if cwd else job.spec
    return Job(batch + job.job_id.removeprefix(job.batch), spec, timestamp(), retry_of=job.job_id)
