"""This Host as a worker of the fleet."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from pydantic import TypeAdapter
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from runtime_bridge import (
    Action,
    Event,
    HostError,
    RuntimeBridge,
    ScopeClosed,
    TurnInfo,
    hookimpl,
)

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
    """Runs attempts, gets permission before each first acts, and drains when it closes.

    At a restart it leaves its activities open, and puts their jobs in `handed_over` by token.
    """

    def __init__(
        self,
        bridge: RuntimeBridge,
        connection: TemporalConnection,
        settings: Settings,
        checkouts: Checkouts,
        handed_over: dict[str, Any],
    ) -> None:
        self._handed_over = handed_over
        self._connection = connection
        self._settings = settings
        self._checkouts = checkouts
        self._beat = settings.heartbeat_seconds
        self._attempts: dict[Attempt, asyncio.Future[Job]] = {}
        """Each with its end, oldest first."""
        self._permitted: set[str | None] = set()
        self._unreported: set[str] = set()
        self._worker: Worker | None = None
        self._stopping = self._restarting = False
        self._unguarded = False
        """The hooks are withdrawn, so an attempt could act without asking."""
        self._work = bridge.child("worker")  # made before the disposer, so it is open during it
        self._adopted = len(handed_over)
        while handed_over:
            token, job = handed_over.popitem()
            self._work.spawn(
                self._adopt, TypeAdapter(Job).validate_python(job), bytes.fromhex(token)
            )
        self._work.spawn(self._serve)
        bridge.defer(self._drain, deadline=settings.drain_seconds + 2 * TIMEOUT.total_seconds())
        bridge.listen("host.stopping", self._on_stopping)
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

    async def _on_stopping(self, event: Event) -> None:
        self._restarting = event["restarting"]
        for attempt, end in self._attempts.items():
            if self._restarting and not end.done():
                end.set_result(attempt.job)
        await self._stop_taking_jobs()

    async def _stop_taking_jobs(self) -> None:
        self._stopping = True
        if self._worker:  # a restart does not wait for a server that is away
            with anyio.move_on_after(RECONNECT if self._restarting else None):
                await self._worker.shutdown()

    async def _drain(self) -> None:
        """Let attempts that have acted finish, and return the others to the queue at once."""
        self._unguarded = True
        for attempt in self._attempts:
            if attempt.job.session_id not in self._permitted:
                attempt.stop(cancel=False)
        await self._stop_taking_jobs()
        with anyio.move_on_after(0 if self._restarting else self._settings.drain_seconds):
            while self._adopted:
                await anyio.sleep(self._beat)

    @activity.defn(name=ACTIVITY)
    async def _attempt(self, job: Job) -> Job:
        if self._stopping:
            return job.abridged()
        attempt = Attempt(self._work, job, self._report)

        async def beat() -> None:
            activity.heartbeat()

        ended = await self._attend(attempt, activity.info().task_token, self._run, beat)
        return ended or activity.raise_complete_async()

    async def _run(self, attempt: Attempt) -> Job:
        # Temporal's count of free slots leaves out the adopted attempts.
        while list(self._attempts).index(attempt) >= self._settings.concurrency:
            if self._stopping or attempt.job.cancelling:
                return attempt.job
            await anyio.sleep(self._beat)
        return await attempt.run(self._checkouts, f"job:{attempt.job.job_id}#{attempt.job.attempt}")

    async def _adopt(self, job: Job, token: bytes) -> None:
        """Go on with an attempt of the last process. Its activity is known by its token alone."""
        attempt = Attempt(self._work, job, self._report)

        async def beat() -> None:
            with suppress(HostError):  # the server may be back before it misses this Host
                async with self._connection.client() as client:
                    try:
                        await client.get_async_activity_handle(task_token=token).heartbeat(
                            rpc_timeout=TIMEOUT
                        )
                    except AsyncActivityCancelledError as why:
                        attempt.stop(cancel=bool(why.details and why.details.cancel_requested))
                    except RPCError as error:
                        if error.status == RPCStatusCode.NOT_FOUND:  # it has given this Host up
                            attempt.stop(cancel=False)

        ended = await self._attend(attempt, token, Attempt.follow, beat)
        with anyio.move_on_after(self._settings.lost_after_seconds):
            while ended and not await self._complete(token, ended):
                await anyio.sleep(self._beat)
        self._adopted -= 1

    async def _complete(self, token: bytes, job: Job) -> bool:
        with suppress(HostError):
            async with self._connection.client() as client:
                adopted = client.get_async_activity_handle(task_token=token)
                await adopted.complete(job, rpc_timeout=TIMEOUT)
            return True
        return False

    async def _attend(
        self,
        attempt: Attempt,
        token: bytes,
        work: Callable[[Attempt], Awaitable[Job]],
        beat: Callable[[], Awaitable[None]],
    ) -> Job | None:
        """Keep an attempt's activity alive, and return its result. None if it was handed over."""
        end = self._attempts[attempt] = asyncio.get_running_loop().create_future()

        async def see_through() -> None:
            ended = None
            try:
                with suppress(ScopeClosed):
                    ended = await work(attempt)
            finally:
                if not end.done():
                    end.set_result(ended or attempt.job)

        following = self._work.spawn(see_through)
        answering = self._work.every(self._beat, partial(self._catch_up, attempt))
        try:
            while not end.done():
                try:
                    await beat()
                    await asyncio.wait([end], timeout=self._beat)
                except asyncio.CancelledError:
                    if self._work.closed or not activity.in_activity():
                        raise
                    why = activity.cancellation_details()
                    attempt.stop(cancel=bool(why and why.cancel_requested))
            ended: Job = end.result()
            if self._restarting and not ended.ended:
                self._handed_over[token.hex()] = asdict(ended)
                return None
            return replace(ended.abridged(), acted=ended.acted and self._unguarded)
        finally:
            following.release()
            answering.release()
            del self._attempts[attempt]
            self._unreported.discard(attempt.job.job_id)
            self._permitted.discard(attempt.job.session_id)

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
