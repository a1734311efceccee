"""What users ask for: a job, and a schedule of one."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from runtime_bridge import ApprovalPolicy, SandboxMode

Word = Annotated[
    str, Field(min_length=1, max_length=4_096, pattern=r"^[^\x00-\x1f-][^\x00-\x1f]*$")
]
JobId = Annotated[str, Field(pattern=r"^[\w:.-]+$", max_length=200)]

MAX_BATCH = 10_000

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_DAYS_AHEAD = 12 * 366  # by then each date has fallen on each weekday
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
_CRON_FIELD = re.compile(r"(\*|\d+|[a-z]{3})([-,/](\d+|[a-z]{3}))*")


class JobSpec(BaseModel):
    """A job as a user submits it: the task, where to work, and the session's settings."""

    model_config = ConfigDict(extra="forbid")

    task: str = Field(max_length=100_000, pattern=r"\S")
    cwd: Word | None = Field(None, description="A folder on the Host, as an absolute path.")
    repo: Word | None = Field(None, description="Or a git URL, for a fresh checkout.")
    ref: Word | None = None
    worktree: bool = Field(False, description="Work in a fresh git worktree of cwd's repository.")
    agent: Word | None = None
    runtime: Word | None = None
    model: Word | None = None
    approval_policy: ApprovalPolicy | None = None
    sandbox_mode: SandboxMode | None = None
    approvals: Literal["wait", "deny"] = "wait"
    output_schema: dict[str, Any] | None = Field(None, description="A JSON Schema for the answer.")
    idempotent: bool = Field(False, description="It is safe to run again after it has acted.")

    @model_validator(mode="after")
    def _one_workspace(self) -> Self:
        if bool(self.cwd) == bool(self.repo) or (self.ref and not self.repo):
            raise ValueError("give either cwd, or repo with an optional ref")
        if self.worktree and self.repo:
            raise ValueError("worktree goes with cwd; a job with a repo has a checkout of its own")
        if self.cwd and not self.cwd.startswith("/"):
            raise ValueError("cwd must be an absolute path")
        if re.match(r"(?i)https?://[^/]*@|\w+://[^/:]*:[^/]*@", self.repo or ""):
            raise ValueError("keep credentials out of repo: git's credential helper is used")
        return self


class Schedule(BaseModel):
    """A job to submit at the times of a cron expression."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=_NAME)
    cron: str = Field(max_length=200)
    job: JobSpec
    time_zone: str = Field("UTC", max_length=100)
    overlap: Literal["skip", "allow"] = Field("skip", description="If the last run has not ended.")
    catch_up_seconds: int = Field(
        3_600, ge=10, le=31 * 86_400, description="How late a run may be."
    )

    @property
    def revision(self) -> str:
        """A digest of all its values, in whatever order a back end returns their keys."""
        text = json.dumps(self.model_dump(), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        times = _times(self.cron, moment.astimezone(ZoneInfo(self.time_zone)))
        return (each.astimezone(UTC) for each in times)

    def time_in_a_clock_change(self, after: datetime) -> datetime | None:
        """The next of its fixed times of day that its zone's clock skips or repeats."""
        if any(field.startswith("*") for field in self.cron.split()[:2]):
            return None  # it follows the clock, on either back end
        zone, start = ZoneInfo(self.time_zone), datetime.combine(after, time())
        midnights = (start + timedelta(days) for days in range(_DAYS_AHEAD))
        for day, next_day in itertools.pairwise(midnights):
            if zone.utcoffset(day) == zone.utcoffset(next_day):
                continue
            for moment in _times(self.cron, day - timedelta(seconds=1)):
                if moment >= next_day:
                    break
                if zone.utcoffset(moment) != zone.utcoffset(moment.replace(fold=1)):
                    return moment
        return None

    def with_weekdays_listed(self) -> str:
        """Return the expression with each weekday listed: Temporal's `1-7` omits Sunday."""
        others, _, weekdays = self.cron.rpartition(" ")
        week = itertools.islice(_times(f"0 0 * * {weekdays}", datetime.now(UTC)), 7)
        listed = ",".join(sorted({day.strftime("%w") for day in week}))
        return self.cron if weekdays == "*" else f"{others} {listed}"

    @field_validator("name", mode="before")
    @classmethod
    def _plain(cls, name: object) -> object:
        if isinstance(name, str) and not re.fullmatch(_NAME, name):
            raise ValueError("use up to 64 letters, digits, - and _, with no - or _ first")
        return name

    @field_validator("cron")
    @classmethod
    def _portable(cls, given: str) -> str:
        """Accept only expressions that mean the same to cron and to Temporal."""
        fields = _SHORTHANDS.get(given.strip().lower(), given).lower().split()
        if len(fields) != 5 or not all(map(_CRON_FIELD.fullmatch, fields)):
            raise ValueError("write minute, hour, day, month and weekday, as in '0 3 * * mon-fri'")
        if "*" not in (fields[2], fields[4]):
            raise ValueError("limit the day or the weekday, not both; use two schedules")
        try:
            _times(" ".join(fields), datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None
        return " ".join(fields)

    @field_validator("time_zone")
    @classmethod
    def _known(cls, name: str) -> str:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name).key  # listing them all opens hundreds of files
        if not (known := {zone.lower(): zone for zone in available_timezones()}.get(name.lower())):
            raise ValueError("name a zone of the IANA database, such as Europe/Berlin")
        return known


def _times(cron: str, after: datetime) -> Iterator[datetime]:
    return CronSim(re.sub(r"(?<!sun)(?<!0)-sun", "-7", cron), after)  # to cron, Sunday comes first
