"""Submits and queries the fleet's jobs. This needs no worker on this Host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import anyio
from temporalio import client as temporal
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from runtime_bridge import Event, HostError
from runtime_bridge.protocol import JobStatus

from ..job import Environment, Job, timestamp
from ..settings import Settings
from ..spec import Schedule
from .connection import TIMEOUT, TemporalConnection
from .workflow import MEMO, WORKFLOW, JobWorkflow, memo_of

_SUBMITTERS = 16
_OVERLAP = {
    "skip": temporal.ScheduleOverlapPolicy.SKIP,
    "allow": temporal.ScheduleOverlapPolicy.ALLOW_ALL,
}


class FleetQueue:
    """The job queue on Temporal."""

    waiting: str | None = None  # other Hosts go on taking its jobs

    def __init__(self, connection: TemporalConnection, settings: Settings) -> None:
        self._connection = connection
        self._name = settings.task_queue
        self._lost_after = settings.lost_after_seconds

    async def submit(self, jobs: Sequence[Job], env: Environment | None) -> None:
        """Leaves `env` out: Temporal would store it, and it describes another machine."""
        waiting, queued = iter(jobs), 0
        failures: list[HostError] = []

        async def submit_some() -> None:
            nonlocal queued
            try:
                while not failures and (job := next(waiting, None)):
                    await self._start(job)
                    queued += 1
            except HostError as error:
                failures.append(error)

        async with anyio.create_task_group() as group:
            for _ in range(_SUBMITTERS):
                group.start_soon(submit_some)
        if failures:
            batch = jobs[0].job_id.rpartition("-")[0]
            raise HostError(
                f"{failures[0]}. {queued} of {len(jobs)} jobs are known to be queued:"
                f" see `hostd jobs list {batch}` before you submit again.",
                kind="unavailable",
            )

    async def get(self, job_id: str) -> Job | None:
        async with self._connection.client() as client:
            workflow = client.get_workflow_handle(job_id, result_type=Job)
            with _ignoring_absence():
                found = await workflow.describe(rpc_timeout=TIMEOUT)
                if (found.workflow_type, found.task_queue) != (WORKFLOW, self._name):
                    return None
                completed = found.status == temporal.WorkflowExecutionStatus.COMPLETED
                job: Job = await (
                    workflow.result(rpc_timeout=TIMEOUT) if completed else _job_of(found)
                )
                start = await anext(workflow.fetch_history_events(page_size=1, rpc_timeout=TIMEOUT))
                inputs = start.workflow_execution_started_event_attributes.input.payloads
                [submitted] = await client.data_converter.decode(inputs[:1], [Job])
                return replace(job, spec=submitted.spec)
        return None

    async def newest(self, prefix: str, status: JobStatus | None, limit: int) -> list[Job]:
        query = f"WorkflowType = '{WORKFLOW}' AND TaskQueue = '{self._name}'"
        query += f" AND WorkflowId STARTS_WITH '{prefix}'" if prefix else ""
        query += " AND ExecutionStatus = 'Running'" if status in ("queued", "running") else ""
        jobs: list[Job] = []
        async with self._connection.client() as client:
            async for found in client.list_workflows(query, rpc_timeout=TIMEOUT):
                if status in (None, (job := await _job_of(found)).status):
                    jobs.append(job)
                if len(jobs) == limit:
                    break
        return sorted(jobs, key=lambda job: (job.created, job.job_id), reverse=True)

    async def cancel(self, job: Job) -> None:
        async with self._connection.client() as client:
            with _ignoring_absence():  # it has just ended
                workflow = client.get_workflow_handle(job.job_id)
                await workflow.signal(JobWorkflow.cancel, rpc_timeout=TIMEOUT)

    async def respond(self, job: Job, response: Event) -> None:
        async with self._connection.client() as client:
            workflow = client.get_workflow_handle(job.job_id)
            await workflow.signal(JobWorkflow.respond, response, rpc_timeout=TIMEOUT)

    async def schedules(self) -> list[Schedule]:
        async with self._connection.client() as client:
            return [
                Schedule.model_validate(await found.memo_value("schedule"))
                async for found in await client.list_schedules(rpc_timeout=TIMEOUT)
                if found.id.startswith(self._schedule_id(""))
            ]

    async def add_schedule(self, schedule: Schedule) -> bool:
        job = Job("", schedule.job.model_dump(exclude_defaults=True), "", schedule=schedule.name)
        theirs = temporal.Schedule(
            temporal.ScheduleActionStartWorkflow(
                WORKFLOW,
                args=[job, self._lost_after],
                id=f"{schedule.name}-{self._name}",  # fleets in one namespace share its ids
                task_queue=self._name,
                memo=memo_of(job),
            ),
            temporal.ScheduleSpec(
                cron_expressions=[schedule.with_weekdays_listed()],
                time_zone_name=schedule.time_zone,
            ),
            temporal.SchedulePolicy(
                _OVERLAP[schedule.overlap], timedelta(seconds=schedule.catch_up_seconds)
            ),
        )
        async with self._connection.client() as client:
            with suppress(temporal.ScheduleAlreadyRunningError):
                await client.create_schedule(
                    self._schedule_id(schedule.name),
                    theirs,
                    memo={"schedule": schedule.model_dump()},
                    rpc_timeout=TIMEOUT,
                )
                return True
        return False

    async def remove_schedule(self, name: str) -> bool:
        async with self._connection.client() as client:
            with _ignoring_absence():
                await client.get_schedule_handle(self._schedule_id(name)).delete(
                    rpc_timeout=TIMEOUT
                )
                return True
        return False

    async def _start(self, job: Job) -> None:
        async with self._connection.client() as client:
            await client.start_workflow(
                WORKFLOW,
                args=[job, self._lost_after],
                id=job.job_id,
                task_queue=self._name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                memo=memo_of(job),
                rpc_timeout=TIMEOUT,
            )

    def _schedule_id(self, name: str) -> str:
        return f"{self._name}.{name}"


async def _job_of(found: temporal.WorkflowExecution) -> Job:
    job = await found.memo_value(MEMO, type_hint=Job)
    job = replace(job, job_id=found.id, created=timestamp(found.start_time))
    if found.close_time and not job.ended:
        error = "Outcome unknown: its workflow was ended in Temporal."
        return replace(job, status="unknown", error=error, finished=timestamp(found.close_time))
    return job


@contextmanager
def _ignoring_absence() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or "namespace" in error.message.lower():
            raise
