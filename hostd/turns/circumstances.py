"""The date and the state of git, told to the model without changing its cached prefix.

The instructions say what held when the session began, and the log keeps that. A later change
joins the history as a message.
"""

import math
import re
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from runtime_bridge import HostError, Message, Text, repository_root

from ..gate.call_environment import CallEnvironment
from ..gate.git_folders import own_folders, read_bytes
from ..gate.sandboxing import Sandboxing
from ..sessions import events
from .git import ReadOnlyGit

SOURCE = "hostd/circumstances"

_STATUS_TIMEOUT = 2.0


@dataclass(eq=False)
class _Status:
    """The latest `git status` of one folder, for as long as some session waits for one."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    begun: float = -math.inf
    text: str | None = None


class GitStatuses:
    """Runs `git status`. Sessions that start together in a folder, as sub-agents do, share a run.

    A session takes only the result of a run that began after it asked, so none is out of date.
    """

    def __init__(self, sandboxing: Sandboxing) -> None:
        self._sandboxing = sandboxing
        self._wanted: WeakValueDictionary[Hashable, _Status] = WeakValueDictionary()

    async def of(self, env: CallEnvironment) -> str | None:
        """The uncommitted changes in the working folder, or None if git does not tell in time."""
        git, asked = ReadOnlyGit(env, self._sandboxing), time.monotonic()
        alike = env.cwd, git.limits, frozenset(env.context.env.items())
        status = self._wanted.setdefault(alike, _Status())
        with anyio.move_on_after(_STATUS_TIMEOUT), suppress(HostError, OSError):
            async with status.lock:
                if status.begun <= asked:
                    begun = time.monotonic()
                    text = await git.lines("status", "--porcelain", max_lines=20, max_bytes=1_500)
                    status.begun, status.text = begun, text
                return status.text
        return None


def today() -> str:
    return f"{datetime.now().astimezone():%Y-%m-%d}"


async def at_the_start(env: CallEnvironment, statuses: GitStatuses) -> str:
    """The text for the instructions. Git is asked once for each working folder."""
    state = env.session.state
    if (branch := _branch(env.cwd)) and not _noted(env):
        status = await statuses.of(env)
        env.session.record(events.git_noted(env.turn_id, str(env.cwd), branch, status))
    text = f"This session began on {state.first_date}."
    if not (noted := _noted(env)):
        return text
    text += f" Git was then on {noted['branch']}"
    if noted["status"]:
        return f"{text}, with these uncommitted changes:\n{noted['status']}"
    return f"{text}." if noted["status"] is None else f"{text}, with nothing uncommitted."


def change(env: CallEnvironment) -> Message | None:
    """A message with the date and the branch, unless the model's latest word on them holds."""
    told = _described(env.session.state.first_date, _noted(env).get("branch"))
    for item in env.session.surface.items:
        if isinstance(item, Message) and item.source == SOURCE:
            told = item.text
    now = env.mask(_described(today(), _noted(env) and _branch(env.cwd)))
    return None if now == told else Message("user", (Text(now),), source=SOURCE)


def _noted(env: CallEnvironment) -> dict[str, str | None]:
    noted = env.session.state.git
    return noted if noted.get("cwd") == str(env.cwd) else {}


def _described(date: str | None, branch: object) -> str:
    return f"[From hostd: today is {date}{f', and git is on {branch}' if branch else ''}.]"


def _branch(cwd: Path) -> str | None:
    for folder in own_folders(repository_root(cwd))[:1]:
        head = read_bytes(folder / "HEAD", 300).decode(errors="replace").strip()
        if named := re.fullmatch(r"ref: refs/heads/(\S+)", head):
            return f"the branch {named[1]}"
        if re.fullmatch(r"[0-9a-f]{40,64}", head):
            return f"the detached commit {head[:12]}"
    return None
