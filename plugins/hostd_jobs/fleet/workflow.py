"""A job as a workflow. Its history must replay in every later version: change it with patches.

Before an attempt first acts, it asks the workflow for permission. So the workflow always knows
whether a silent Host may have acted, and a Host that was declared dead cannot start acting.

Temporal limits the size of each payload and of a history, so only the inputs of the workflow and of
its attempts hold the whole task. Reports, results and the memo hold a shortened copy.
"""

from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from ..job import Job, timestamp

WORKFLOW = "hostd.job"
ACTIVITY = "hostd.attempt"
MEMO = "job"
"""The memo holds the job without its answer and diff, so that listing jobs needs no worker."""

_LONGEST_ATTEMPT = timedelta(days=30)


@workflow.defn(name=WORKFLOW)
class JobWorkflow:
    """The workflow of one job: it runs attempts until the job has ended."""

    @workflow.init
    def __init__(self, job: Job, lost_after: float) -> None:
        info = workflow.info()  # a schedule's jobs get their ids and times from Temporal
        self._job = replace(
            job, job_id=info.workflow_id, created=timestamp(info.workflow_start_time)
        )
        self._attempt: workflow.ActivityHandle[Job] | None = None
        self._responses: list[dict[str, Any]] = []

    @workflow.run
    async def run(self, job: Job, lost_after: float) -> Job:
        while not self._job.ended:
            if not self._job.cancelling:
                await self._attempt_once(timedelta(seconds=lost_after))
            self._become(self._job.settled(workflow.now()))
        return self._job.abridged()

    @workflow.update
    def act(self, attempt: int) -> bool:
        if permitted := self._is_current(attempt) and not self._cancelling:
            self._job = replace(self._job, acted=True)
        return permitted

    @workflow.signal
    def report(self, job: Job) -> None:
        if self._is_current(job.attempt):
            self._responses = [r for r in self._responses if _awaits(job, r["approval_id"])]
            self._become(self._merged(job))

    @workflow.signal
    def cancel(self) -> None:
        self._become(replace(self._job, cancelling=True))
        if self._attempt:
            self._attempt.cancel()

    @workflow.signal
    def respond(self, response: dict[str, Any]) -> None:
        self._responses.append(response)

    @workflow.query
    def responses(self) -> list[dict[str, Any]]:
        return self._responses

    async def _attempt_once(self, lost_after: timedelta) -> None:
        self._job = replace(self._job, attempt=self._job.attempt + 1)
        self._attempt = workflow.start_activity(
            ACTIVITY,
            self._job,
            result_type=Job,
            heartbeat_timeout=lost_after,
            start_to_close_timeout=_LONGEST_ATTEMPT,
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            self._job = self._merged(await self._attempt)
        except ActivityError:
            pass  # Its Host was lost, or it was cancelled before one took it.
        finally:
            self._attempt = None
        self._job = replace(self._job, cancelling=self._cancelling)

    @property
    def _cancelling(self) -> bool:
        """Whether the job was cancelled, by hostd's signal or directly in Temporal."""
        return self._job.cancelling or workflow.cancellation_reason() is not None

    def _is_current(self, attempt: int) -> bool:
        return self._attempt is not None and attempt == self._job.attempt

    def _merged(self, reported: Job) -> Job:
        cancelling, acted = self._job.cancelling, self._job.acted or reported.acted
        return replace(reported, spec=self._job.spec, cancelling=cancelling, acted=acted)

    def _become(self, job: Job) -> None:
        self._job = job
        workflow.upsert_memo(memo_of(job))


def memo_of(job: Job) -> dict[str, Any]:
    """Return the workflow memo that describes a job."""
    return {MEMO: asdict(replace(job.abridged(), answer="", output=None, diff=None, uncertain=[]))}


def _awaits(job: Job, approval_id: str) -> bool:
    return any(approval["approval_id"] == approval_id for approval in job.approvals)
