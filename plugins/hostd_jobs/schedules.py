"""The `schedule.*` methods, which are the same over either back end."""

from contextlib import suppress
from datetime import UTC, datetime

import anyio

from runtime_bridge import Audit, Caller, Conflict, InvalidArguments, NotFound, RuntimeBridge
from runtime_bridge.protocol import Empty, JobState, JobSummary, ScheduleEntry, Schedules

from .backend import JobQueue
from .job import timestamp
from .selection import ENDED, OPEN, Selection
from .spec import JobId, Schedule


class ScheduleMethods:
    """The handlers of the `schedule.*` methods."""

    def __init__(self, bridge: RuntimeBridge, backend: JobQueue, audit: Audit) -> None:
        self._bridge = bridge
        self._backend = backend
        self._audit = audit
        self._updating = anyio.Lock()
        bridge.add_method("schedule.add", self.add)
        bridge.add_method("schedule.list", self.list_schedules)
        bridge.add_method("schedule.get", self.get)
        bridge.add_method("schedule.update", self.update)
        bridge.add_method("schedule.remove", self.remove)

    async def add(self, caller: Caller, schedule: Schedule) -> ScheduleEntry:
        """Submit a job at the times of a cron expression."""
        if problem := await self._problem_of(schedule):
            raise InvalidArguments(problem)
        self._audit.record("job", action="schedule", schedule=schedule.name, by=caller.name)
        if not await self._backend.add_schedule(schedule):
            raise Conflict(f"The schedule {schedule.name} exists. Change it, or use another name.")
        return await self._entry(schedule)

    async def list_schedules(self) -> Schedules:
        """Every schedule, with its `next` time and its `last` result."""
        schedules = sorted(await self._backend.schedules(), key=lambda schedule: schedule.name)
        return {"schedules": [await self._entry(schedule) for schedule in schedules]}

    async def get(self, name: JobId) -> ScheduleEntry:
        """One schedule, with its `next` time and its `last` result."""
        if schedule := await self._backend.get_schedule(name):
            return await self._entry(schedule)
        raise _not_found(name)

    async def update(
        self, caller: Caller, schedule: Schedule, revision: str | None = None
    ) -> ScheduleEntry:
        """Replace the schedule of that name. With `revision`, only if it has not changed since."""
        if problem := await self._problem_of(schedule):
            raise InvalidArguments(problem)
        async with self._updating:
            if not (current := await self._backend.get_schedule(schedule.name)):
                raise _not_found(schedule.name)
            if revision not in (None, current.revision):
                raise _changed(schedule.name)
            self._audit.record("job", action="reschedule", schedule=schedule.name, by=caller.name)
            if not await self._backend.replace_schedule(current, schedule):
                raise _changed(schedule.name)
        return await self._entry(schedule)

    async def remove(self, caller: Caller, name: JobId) -> Empty:
        """Remove a schedule. Its jobs stay, and those that run go on."""
        self._audit.record("job", action="unschedule", schedule=name, by=caller.name)
        if not await self._backend.remove_schedule(name):
            raise _not_found(name)
        return {}

    async def _entry(self, schedule: Schedule) -> ScheduleEntry:
        upcoming = next(schedule.times_after(datetime.now(UTC)), None)
        return {
            "name": schedule.name,
            "cron": schedule.cron,
            "job": schedule.job.model_dump(exclude_none=True),
            "time_zone": schedule.time_zone,
            "overlap": schedule.overlap,
            "catch_up_seconds": schedule.catch_up_seconds,
            "revision": schedule.revision,
            "next": timestamp(upcoming) if upcoming else None,
            "current": await self._latest(schedule, OPEN),
            "last": await self._latest(schedule, ENDED),
            "problem": await self._problem_of(schedule),
        }

    async def _latest(self, schedule: Schedule, states: tuple[JobState, ...]) -> JobSummary | None:
        jobs = await self._backend.newest(Selection(schedule.name, states), 1)
        return jobs[0].abridged().summary() if jobs else None

    async def _problem_of(self, schedule: Schedule) -> str | None:
        """Why its runs would go wrong, as far as this Host can tell."""
        job, now = schedule.job, datetime.now(UTC)
        if not self._backend.follows_clock_changes and (
            moment := schedule.time_in_a_clock_change(now)
        ):
            return (
                f"The clock in {schedule.time_zone} skips or repeats {moment:%H:%M on %Y-%m-%d},"
                " and Temporal would drop that run or start it twice. Choose another hour, or UTC."
            )
        if not self._backend.runs_here:
            return None
        if job.cwd and not await _is_folder(job.cwd):
            return f"The folder {job.cwd} does not exist. Create it, or choose another."
        for kind, name in (("agent", job.agent), ("runtime", job.runtime)):
            known = (await self._bridge.call(f"{kind}.list"))[f"{kind}s"] if name else []
            if name and all(each["name"] != name for each in known):
                return f"There is no {kind} {name}. Add it, or choose another."
        return None


async def _is_folder(path: str) -> bool:
    with suppress(OSError):  # such as a name that is too long
        return await anyio.Path(path).is_dir()
    return False


def _changed(name: str) -> Conflict:
    return Conflict(f"The schedule {name} has changed. Read it again.")


def _not_found(name: str) -> NotFound:
    return NotFound(f"There is no schedule {name}. `hostd jobs schedules` lists them.")
