"""The back end for one machine: a queue that needs no server."""

import asyncio
import itertools
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio

from runtime_bridge import Check, Event, Handle, RuntimeBridge, ScopeClosed, hookimpl

from . import variables
from .attempt import Attempt
from .checkout import Checkouts
from .job import Environment, Job, timestamp
from .selection import Selection, Tally
from .settings import Settings
from .spec import Schedule
from .store import JobStore

RETRY_SECONDS = 0.25
SHORTAGE_CHECK = 1.0
"""While jobs run, since they may all be waiting for the Host."""


class LocalQueue:
    """The job queue of one machine. It starts jobs that are due, up to `concurrency`.

    `environments` belongs to the Host, and holds each job's environment until the job ends.
    """

    runs_here = True
    follows_clock_changes = True

    def __init__(
        self,
        bridge: RuntimeBridge,
        checkouts: Checkouts,
        settings: Settings,
        environments: dict[str, Environment],
    ) -> None:
        self._environments = environments
        self._bridge = bridge
        self._checkouts = checkouts
        self._settings = settings
        self._store = JobStore(bridge)
        self._attempts: dict[str, Attempt] = {}
        self._changed = asyncio.Event()
        self._keep_alive: Handle | None = None
        self.waiting: str | None = None
        bridge.add_hooks(self)
        dispatcher = bridge.spawn(self._dispatch)
        bridge.listen("host.stopping", lambda _: dispatcher.release())

    @hookimpl
    def hostd_health(self) -> list[Check]:
        if not self.waiting:
            return []
        fix = "It goes on by itself once that is fixed."
        return [Check("jobs", "warning", f"The job queue waits. {self.waiting}", fix)]

    async def submit(self, jobs: Sequence[Job], env: Environment | None) -> set[str]:
        stored = None if env is None else variables.to_store(env)
        jobs = [replace(job, variables=stored) for job in jobs if not self._store.get(job.job_id)]
        self._store.save(jobs)
        if env is not None:
            self._environments.update({job.job_id: env for job in jobs})
        self._changed.set()
        return {job.job_id for job in jobs}

    async def get(self, job_id: str) -> Job | None:
        return self._store.get(job_id)

    async def newest(self, wanted: Selection, limit: int) -> list[Job]:
        return self._store.newest(wanted, limit)

    async def tally(self, wanted: Selection, limit: int) -> list[Tally]:
        return self._store.tally(wanted, limit)

    async def retried(self, since: str) -> set[str]:
        return self._store.retried(since)

    async def cancel(self, jobs: Sequence[Job]) -> None:
        now = datetime.now(UTC)
        marked = (replace(job, cancelling=True) for job in jobs)
        self._save(*(job.settled(now) if job.status == "queued" else job for job in marked))
        for job in jobs:
            if attempt := self._attempts.get(job.job_id):
                attempt.stop(cancel=True)

    async def respond(self, job: Job, response: Event) -> None:
        await self._bridge.call("approval.respond", response)

    async def schedules(self) -> list[Schedule]:
        return [schedule for schedule, _ in self._store.schedules()]

    async def get_schedule(self, name: str) -> Schedule | None:
        return next((each for each in await self.schedules() if each.name == name), None)

    async def add_schedule(self, schedule: Schedule) -> bool:
        self._changed.set()
        return self._store.add_schedule(schedule, datetime.now(UTC))

    async def replace_schedule(self, old: Schedule, new: Schedule) -> bool:
        unchanged = await self.get_schedule(old.name) == old
        return unchanged and self._store.replace_schedule(new, datetime.now(UTC))

    async def remove_schedule(self, name: str) -> bool:
        self._changed.set()
        return self._store.remove_schedule(name)

    async def _dispatch(self) -> None:
        if not self._store.exists:
            await self._changed.wait()
        health = await self._bridge.require("health")
        while True:
            self._changed.clear()
            try:
                if not (obstacle := health.shortage()):
                    scheduled = self._start_what_is_due()
            except ScopeClosed:
                return
            except Exception as error:
                obstacle = f"Its records cannot be read or written: {error}"
            self._note_waiting(obstacle)
            if obstacle:
                await anyio.sleep(RETRY_SECONDS)
                continue
            await self._stay_alive(scheduled or bool(self._attempts))
            # Check the wall clock each minute, since the machine may have been asleep.
            timeout = 60 - time.time() % 60 if scheduled else None
            with anyio.move_on_after(SHORTAGE_CHECK if self._attempts else timeout):
                await self._changed.wait()

    def _note_waiting(self, obstacle: str | None) -> None:
        before, self.waiting = self.waiting, obstacle
        if obstacle and obstacle != before:
            self._bridge.log.warning("the queue waits", reason=obstacle)

    def _start_what_is_due(self) -> bool:
        """Start due jobs, and return whether any schedule exists."""
        now = datetime.now(UTC)
        self._store.prune(now - timedelta(days=self._settings.keep_records_days))
        for job in self._store.oldest("running"):
            if job.job_id not in self._attempts:
                self._start(job, Attempt.follow)
        schedules = self._store.schedules()
        for schedule, handled_until in schedules:
            self._submit_due(schedule, handled_until, now)
        free = max(self._settings.concurrency - len(self._attempts), 0)
        for job in self._store.oldest("queued", free):
            run = partial(Attempt.run, checkouts=self._checkouts, origin=f"job:{job.job_id}")
            self._start(replace(job, status="running", attempt=job.attempt + 1), run)
        return bool(schedules)

    def _submit_due(self, schedule: Schedule, handled_until: datetime, now: datetime) -> None:
        for due in due_times(schedule, handled_until, now):
            job_id = f"{schedule.name}-{timestamp(due)}"
            overlaps = schedule.overlap == "skip" and self._store.is_active(schedule.name)
            if not (overlaps or self._store.get(job_id)):
                spec = schedule.job.model_dump(exclude_defaults=True)
                self._store.save([Job(job_id, spec, timestamp(now), schedule=schedule.name)])
            self._store.advance_schedule(schedule.name, due)

    def _start(self, job: Job, work: Callable[[Attempt], Awaitable[Job]]) -> None:
        async def save(job: Job) -> None:
            while True:  # what an attempt has done must not be lost to a full disk
                try:
                    return self._save(job)
                except sqlite3.OperationalError:
                    self._changed.set()  # so that the queue finds the cause, and tells it
                    await anyio.sleep(RETRY_SECONDS)

        async def see_through() -> None:
            try:
                await save((await work(attempt)).settled(datetime.now(UTC)))
            except ScopeClosed:  # it stays `running`, for the next generation to follow
                return
            except Exception:  # or for this one
                self._bridge.log.exception("a job's end is not stored", job=job.job_id)
                await anyio.sleep(RETRY_SECONDS)
            del self._attempts[job.job_id]
            self._changed.set()

        self._store.save([job])
        env = self._environments.get(job.job_id)
        attempt = self._attempts[job.job_id] = Attempt(self._bridge, job, save, env)
        self._bridge.spawn(see_through)

    def _save(self, *jobs: Job) -> None:
        self._store.save(jobs)
        for job in jobs:
            if job.ended:
                self._environments.pop(job.job_id, None)

    async def _stay_alive(self, needed: bool) -> None:
        if needed and not self._keep_alive:
            reason = {"reason": "jobs or schedules"}
            self._keep_alive = await self._bridge.subscribe(
                "host.keep_alive", reason, lambda _: None
            )
        elif self._keep_alive and not needed:
            self._keep_alive.release()
            self._keep_alive = None


def due_times(schedule: Schedule, handled_until: datetime, now: datetime) -> Iterator[datetime]:
    """Yield the schedule's times that have passed, except those too old to catch up on."""
    earliest = max(handled_until, now - timedelta(seconds=schedule.catch_up_seconds))
    return itertools.takewhile(lambda due: due <= now, schedule.times_after(earliest))
