"""Submits and queries the fleet's jobs. This needs no worker on this Host."""

import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

import anyio
from pydantic import TypeAdapter
from temporalio import client as temporal
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.workflowservice.v1 import UpdateScheduleRequest
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from runtime_bridge import Event, HostError

from ..job import Environment, Job, timestamp
from ..selection import ENDED, OPEN, Selection, Tally
from ..settings import Settings
from ..spec import MAX_BATCH, Schedule
from .connection import TIMEOUT, TemporalConnection
from .workflow import MEMO, WORKFLOW, JobWorkflow, memo_of

T = TypeVar("T")

_AT_ONCE = 16
_JOB = TypeAdapter(Job)  # many times faster than the SDK's conversion, which long lists need
_TIMING = "timing"
"""In the memo of a schedule's action: the schedule without its job."""
_OVERLAP = {
    "skip": temporal.ScheduleOverlapPolicy.SKIP,
    "allow": temporal.ScheduleOverlapPolicy.ALLOW_ALL,
}


class FleetQueue:
    """The job queue on Temporal."""

    waiting: str | None = None  # other Hosts go on taking its jobs
    follows_clock_changes = False

    def __init__(self, connection: TemporalConnection, settings: Settings) -> None:
        self._connection = connection
        self._name = settings.task_queue
        self._lost_after = settings.lost_after_seconds
        self.runs_here = settings.concurrency > 0
        self._just_retried: deque[str] = deque(maxlen=MAX_BATCH)  # lists lag behind

    async def submit(self, jobs: Sequence[Job], env: Environment | None) -> set[str]:
        """Leaves `env` out: Temporal would store it, and it describes another machine."""
        queued = 0
        added: set[str] = set()

        async def start(job: Job) -> None:
            nonlocal queued
            if await self._start(job):
                added.add(job.job_id)
            queued += 1
            if job.retry_of:
                self._just_retried.append(job.retry_of)

        try:
            await _for_each(jobs, start)
        except HostError as error:
            raise HostError(
                f"{error}. {queued} of {len(jobs)} jobs are known to be queued."
                f" See `hostd jobs list {jobs[0].batch}` before you submit again.",
                kind="unavailable",
            ) from None
        return added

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

    async def newest(self, wanted: Selection, limit: int) -> list[Job]:
        query = f" AND WorkflowId STARTS_WITH '{wanted.id_start}'" if wanted.id_start else ""
        if {*wanted.states} <= {*OPEN}:
            query += " AND ExecutionStatus = 'Running'"
        elif {*wanted.states} <= {*ENDED}:
            query += " AND ExecutionStatus != 'Running'"
        jobs = await self._list(query, wanted.includes, limit)
        return sorted(jobs, key=lambda job: (job.created, job.job_id), reverse=True)

    async def tally(self, wanted: Selection, limit: int) -> list[Tally]:
        jobs = await self.newest(wanted, limit)
        return [Tally(job.batch, bool(job.schedule), job.state) for job in jobs]

    async def retried(self, since: str) -> set[str]:
        retries = await self._list(f" AND StartTime >= '{since}'", lambda job: bool(job.retry_of))
        return {*self._just_retried, *(job.retry_of for job in retries if job.retry_of)}

    async def cancel(self, jobs: Sequence[Job]) -> None:
        for queued in (True, False):
            await _for_each((j for j in jobs if (j.status == "queued") == queued), self._cancel)

    async def respond(self, job: Job, response: Event) -> None:
        async with self._connection.client() as client:
            workflow = client.get_workflow_handle(job.job_id)
            await workflow.signal(JobWorkflow.respond, response, rpc_timeout=TIMEOUT)

    async def schedules(self) -> list[Schedule]:
        schedules: list[Schedule] = []

        async def read(name: str) -> None:
            schedules.extend(filter(None, [await self.get_schedule(name)]))

        own = self._schedule_id("")
        async with self._connection.client() as client:
            ids = [found.id async for found in await client.list_schedules(rpc_timeout=TIMEOUT)]
        await _for_each((each.removeprefix(own) for each in ids if each.startswith(own)), read)
        return schedules

    async def get_schedule(self, name: str) -> Schedule | None:
        async with self._connection.client() as client:
            with _ignoring_absence():
                handle = client.get_schedule_handle(self._schedule_id(name))
                return await _schedule_of(await handle.describe(rpc_timeout=TIMEOUT))
        return None

    async def add_schedule(self, schedule: Schedule) -> bool:
        async with self._connection.client() as client:
            with suppress(temporal.ScheduleAlreadyRunningError):
                await client.create_schedule(
                    self._schedule_id(schedule.name),
                    self._for_temporal(schedule),
                    rpc_timeout=TIMEOUT,
                )
                return True
        return False

    async def replace_schedule(self, old: Schedule, new: Schedule) -> bool:
        """The SDK's `update` sends no conflict token, so it would overwrite another's change."""
        async with self._connection.client() as client:
            with _ignoring_absence():
                handle = client.get_schedule_handle(self._schedule_id(old.name))
                found = await handle.describe(rpc_timeout=TIMEOUT)
                if await _schedule_of(found) != old:
                    return False
                state = found.schedule.state  # it may have been paused in Temporal
                request = UpdateScheduleRequest(
                    namespace=client.namespace,
                    schedule_id=handle.id,
                    schedule=await replace(self._for_temporal(new), state=state)._to_proto(client),
                    conflict_token=found.raw_description.conflict_token,
                    identity=client.identity,
                    request_id=str(uuid.uuid4()),
                )
                await client.workflow_service.update_schedule(request, retry=True, timeout=TIMEOUT)
        return await self.get_schedule(new.name) == new  # Temporal drops a late one in silence

    async def remove_schedule(self, name: str) -> bool:
        async with self._connection.client() as client:
            with _ignoring_absence():
                await client.get_schedule_handle(self._schedule_id(name)).delete(
                    rpc_timeout=TIMEOUT
                )
                return True
        return False

    async def _start(self, job: Job) -> bool:
        """Start a job's workflow. Return false if its id is taken."""
        async with self._connection.client() as client:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    WORKFLOW,
                    args=[job, self._lost_after],
                    id=job.job_id,
                    task_queue=self._name,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    memo=memo_of(job),
                    rpc_timeout=TIMEOUT,
                )
                return True
        return False

    async def _cancel(self, job: Job) -> None:
        async with self._connection.client() as client:
            with _ignoring_absence():  # it has just ended
                workflow = client.get_workflow_handle(job.job_id)
                await workflow.signal(JobWorkflow.cancel, rpc_timeout=TIMEOUT)

    async def _list(
        self, conditions: str, wanted: Callable[[Job], bool], limit: int | None = None
    ) -> list[Job]:
        query = f"WorkflowType = '{WORKFLOW}' AND TaskQueue = '{self._name}'{conditions}"
        jobs: list[Job] = []
        async with self._connection.client() as client:
            async for found in client.list_workflows(query, rpc_timeout=TIMEOUT):
                if wanted(job := await _job_of(found)):
                    jobs.append(job)
                if len(jobs) == limit:
                    break
        return jobs

    def _for_temporal(self, schedule: Schedule) -> temporal.Schedule:
        job = Job("", schedule.job.model_dump(exclude_defaults=True), "", schedule=schedule.name)
        return temporal.Schedule(
            temporal.ScheduleActionStartWorkflow(
                WORKFLOW,
                args=[job, self._lost_after],
                id=f"{schedule.name}-{self._name}",  # fleets in one namespace share its ids
                task_queue=self._name,
                memo=memo_of(job) | {_TIMING: schedule.model_dump(exclude={"job"})},
            ),
            temporal.ScheduleSpec(
                cron_expressions=[schedule.with_weekdays_listed()],
                time_zone_name=schedule.time_zone,
            ),
            temporal.SchedulePolicy(
                _OVERLAP[schedule.overlap], timedelta(seconds=schedule.catch_up_seconds)
            ),
        )

    def _schedule_id(self, name: str) -> str:
        return f"{self._name}.{name}"


async def _for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """Work on several items at once. After a failure, start no more, and raise it."""
    waiting = iter(items)
    failures: list[HostError] = []

    async def work_on_some() -> None:
        try:
            while not failures and (item := next(waiting, None)):
                await work(item)
        except HostError as error:
            failures.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(_AT_ONCE):
            group.start_soon(work_on_some)
    if failures:
        raise failures[0]


async def _job_of(found: temporal.WorkflowExecution) -> Job:
    job = _JOB.validate_python(await found.memo_value(MEMO))
    job = replace(job, job_id=found.id, created=timestamp(found.start_time))
    if found.close_time and not job.ended:
        error = "Outcome unknown: its workflow was ended in Temporal."
        return replace(job, status="unknown", error=error, finished=timestamp(found.close_time))
    return job


async def _schedule_of(found: temporal.ScheduleDescription) -> Schedule:
    """It is read from its action, since a schedule's own memo cannot be changed."""
    action = found.raw_description.schedule.action.start_workflow
    if _TIMING not in action.memo.fields:  # as 0.1.0 stored it
        return Schedule.model_validate(await found.memo_value("schedule"))
    payloads = action.memo.fields[_TIMING], action.input.payloads[0]
    timing, job = await found.data_converter.decode(payloads)
    return Schedule.model_validate(timing | {"job": job["spec"]})


@contextmanager
def _ignoring_absence() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        details = error.grpc_status.details
        no_namespace = any(each.Is(NamespaceNotFoundFailure.DESCRIPTOR) for each in details)
        if error.status != RPCStatusCode.NOT_FOUND or no_namespace:
            raise
