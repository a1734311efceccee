"""This Host as a worker of the fleet."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import anyio
from temporalio import activity
from temporalio.exceptions import TemporalError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from runtime_bridge import Action, HostError, RuntimeBridge, ScopeClosed, TurnInfo, hookimpl

from ..attempt import SESSION_PREFIX, Attempt
from ..checkout import Checkouts
from ..job import Job
from ..settings import Settings
from .connection import TIMEOUT, TemporalConnection
from .workflow import ACTIVITY, JobWorkflow

RECONNECT = 5.0
PERMISSION_TIMEOUT = 90.0
PERMISSION_PAUSE = 1.0


class FleetWorker:
    """Runs attempts, gets permission before each first acts, and drains when it closes."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        connection: TemporalConnection,
        settings: Settings,
        checkouts: Checkouts,
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._checkouts = checkouts
        self._beat = settings.heartbeat_seconds
        self._attempts: set[Attempt] = set()
        self._permitted: set[str | None] = set()
        self._unreported: set[str] = set()
        self._worker: Worker | None = None
        self._stopping = False
        self._unguarded = False
        """The hooks are withdrawn, so an attempt could act without asking."""
        self._work = bridge.child("worker")  # made before the disposer, so it is open during it
        self._work.spawn(self._serve)
        bridge.defer(self._drain, deadline=settings.drain_seconds + 2 * TIMEOUT.total_seconds())
        bridge.listen("host.stopping", lambda _: self._stop_taking_jobs())
        bridge.add_hooks(self)

    @hookimpl
    async def hostd_before_turn(self, turn: TurnInfo) -> None:
        if not turn.gated:
            await self._ask_to_act(turn.session_id, turn.id)

    @hookimpl
    async def hostd_before_call(self, action: Action) -> None:
        await self._ask_to_act(action.session_id, action.turn_id)

    async def _serve(self) -> None:
        while not self._stopping:
            try:
                await self._connection.check_namespace()
                await self._run_worker()
            except (HostError, RuntimeError) as error:
                if self._worker:  # it stays registered with its client, which then takes no other
                    self._connection.close()
                self._worker = None
                self._work.log.warning("the fleet's worker is down", cause=str(error))
                await anyio.sleep(RECONNECT)

    async def _run_worker(self) -> None:
        async with self._connection.client() as client:
            if self._stopping:
                return
            self._worker = Worker(
                client,
                task_queue=self._settings.task_queue,
                workflows=[JobWorkflow],
                activities=[self._attempt],
                build_id="hostd",  # or the SDK hashes every loaded module, in the loop
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_activities=self._settings.concurrency,
                max_cached_workflows=0,  # so that no workflow is tied to one Host
                max_heartbeat_throttle_interval=timedelta(seconds=self._beat),
                graceful_shutdown_timeout=timedelta(seconds=self._settings.drain_seconds),
            )
            await self._worker.run()

    async def _stop_taking_jobs(self) -> None:
        self._stopping = True
        if self._worker:
            await self._worker.shutdown()

    async def _drain(self) -> None:
        """Let attempts that have acted finish, and return the others to the queue at once."""
        self._unguarded = True
        for attempt in self._attempts:
            if attempt.job.session_id not in self._permitted:
                attempt.stop(cancel=False)
        await self._stop_taking_jobs()

    @activity.defn(name=ACTIVITY)
    async def _attempt(self, job: Job) -> Job:
        if self._stopping:
            return job.abridged()
        # Its activity ends with this process, and Temporal would then give the job to another.
        attempt = Attempt(self._work, job, self._report, hand_over=False)
        end = asyncio.get_running_loop().create_future()
        self._attempts.add(attempt)
        self._work.spawn(self._see_through, attempt, end)
        answering = self._work.every(self._beat, partial(self._catch_up, attempt))
        try:
            while not end.done():
                activity.heartbeat()
                try:
                    await asyncio.wait([end], timeout=self._beat)
                except asyncio.CancelledError:
                    if self._work.closed:
                        raise
                    why = activity.cancellation_details()
                    attempt.stop(cancel=bool(why and why.cancel_requested))
            ended: Job = end.result()
            return replace(ended.abridged(), acted=ended.acted and self._unguarded)
        finally:
            answering.release()
            self._attempts.discard(attempt)
            self._unreported.discard(job.job_id)
            self._permitted.discard(attempt.job.session_id)

    async def _see_through(self, attempt: Attempt, end: "asyncio.Future[Job]") -> None:
        origin, ended = f"job:{attempt.job.job_id}#{attempt.job.attempt}", None
        try:
            with suppress(ScopeClosed):
                ended = await attempt.run(self._checkouts, origin)
        finally:
            end.set_result(ended or attempt.job)

    async def _report(self, job: Job) -> None:
        self._unreported.discard(job.job_id)
        try:
            async with self._connection.client() as client:
                workflow = client.get_workflow_handle(job.job_id)
                await workflow.signal(JobWorkflow.report, job.abridged(), rpc_timeout=TIMEOUT)
        except HostError:
            self._unreported.add(job.job_id)

    async def _catch_up(self, attempt: Attempt) -> None:
        """Send again what Temporal missed, and fetch the answers to approvals."""
        if attempt.job.job_id in self._unreported:
            await self._report(attempt.job)
        if not attempt.job.approvals:
            return
        with suppress(HostError, TemporalError):
            async with self._connection.client() as client:
                workflow = client.get_workflow_handle(attempt.job.job_id)
                responses = await workflow.query(JobWorkflow.responses, rpc_timeout=TIMEOUT)
            own = {approval["approval_id"] for approval in attempt.job.approvals}
            for response in (each for each in responses if each["approval_id"] in own):
                await self._work.call("approval.respond", response)

    async def _ask_to_act(self, session_id: str, turn_id: str | None) -> None:
        """Get the workflow's permission before an attempt first acts.

        The job is found by the session's origin, since an earlier generation may have started the
        attempt.
        """
        if not session_id.startswith(SESSION_PREFIX) or session_id in self._permitted:
            return
        session = await self._work.call("session.get", {"session_id": session_id})
        job_id, _, number = (session["origin"] or "").removeprefix("job:").partition("#")
        if not number.isdigit() or session["turns"][:1] != [turn_id]:
            return
        own = [attempt for attempt in self._attempts if attempt.job.session_id == session_id]
        if await self._permission(job_id, int(number)):
            self._permitted.update(attempt.job.session_id for attempt in own)
            return
        for attempt in own:
            attempt.stop(cancel=False)
        raise HostError("The fleet has not confirmed that this job is still assigned to this Host.")

    async def _permission(self, job_id: str, attempt: int) -> bool:
        with anyio.move_on_after(PERMISSION_TIMEOUT):
            while True:
                try:
                    async with self._connection.client() as client:
                        workflow = client.get_workflow_handle(job_id)
                        return await workflow.execute_update(JobWorkflow.act, attempt)
                except (HostError, TemporalError):
                    await anyio.sleep(PERMISSION_PAUSE)
        return False
