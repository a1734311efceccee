"""One attempt at a job: a workspace, a session and one turn. Both back ends use it.

The turn belongs to the Host and outlives this plugin, so its state is always read from the
session's log.
"""

import asyncio
import json
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio

from runtime_bridge import Event, HostError, Policy, RuntimeBridge, ScopeClosed

from . import variables
from .checkout import Checkouts
from .job import Environment, Job, timestamp

SESSION_PREFIX = "job-"
MAX_ANSWER = 64 << 10
MAX_OUTPUT = 512 << 10
MAX_DIFF = 256 << 10
MAX_SHOWN = 8 << 10
MAX_UNCERTAIN = 100
SHORTAGE_POLL = 0.2

# These are the Host's trouble even if it has passed by now. They get only a few more tries.
_OF_THE_HOST = ("storage", "audit_unavailable")
_MAX_SETBACKS = 3
_SESSION_SETTINGS = ("agent", "runtime", "model", "approval_policy", "sandbox_mode", "approvals")
_OF_APPROVAL = (
    *("approval_id", "time", "tool", "arguments", "command", "cwd", "diff", "host"),
    *("reason", "rule", "outside", "note", "justification", "saves", "request", "secrets"),
)


class Attempt:
    """Runs a job once, and reports each change of its state to `on_change`.

    Without the submitter's `env`, the job runs with its stored variables and the Host's others.
    """

    def __init__(
        self,
        bridge: RuntimeBridge,
        job: Job,
        on_change: Callable[[Job], Awaitable[None]],
        env: Environment | None = None,
    ) -> None:
        self.job = job
        self._env = env
        self._bridge = bridge
        self._on_change = on_change
        self._preparing: anyio.CancelScope | None = None
        self._stopping = job.cancelling
        self._news = asyncio.Event()
        self._acting: set[str] = set()
        self._approvals: dict[str, Event] = {}
        self._left_commands = False
        self._unlogged_end: Event | None = None
        self._setbacks = 0
        self._excused = False

    async def run(self, checkouts: Checkouts, origin: str) -> Job:
        """Run the job and return its final state, which is `running` if it was interrupted.

        If the Host runs out of disk or descriptors before the job has acted, it waits and begins
        again. The only exception that it raises is `ScopeClosed`.
        """
        await self._change(
            status="running",
            started=timestamp(),
            host=socket.gethostname(),
            environment="host" if self._env is None else "submitter",
        )
        while True:
            self._excused, self._unlogged_end = False, None
            job = await self._try(checkouts, origin)
            if job.acted or self._stopping or not self._excused:
                return job
            self._approvals.clear()
            await self._change(session_id=None, workspace=None, approvals=[])

    async def _try(self, checkouts: Checkouts, origin: str) -> Job:
        await self._wait_out_shortage()
        try:
            with anyio.CancelScope() as self._preparing:
                if not self._stopping:
                    await self._begin(checkouts, origin)
        except ScopeClosed:
            raise
        except (HostError, OSError) as error:
            if await self._is_hosts_trouble(getattr(error, "kind", "storage")):
                return await self._without_idle_worktree(self.job)
            missing = isinstance(error, HostError) and "missing_folder" in error.details
            cause = self._folder_advice() if missing else str(error)
            failed = replace(self.job, status="failed", error=await self._masked(cause))
            return await self._without_idle_worktree(failed)
        return await self.follow()

    async def follow(self) -> Job:
        """Like `run`, for an attempt that an earlier generation or Host started."""
        if not self.job.session_id:
            return await self._without_idle_worktree(self.job)
        try:
            async with self._bridge.child(f"job:{self.job.job_id}") as bridge:
                end = await self._read_to_the_end(bridge, {"session_id": self.job.session_id})
        except ScopeClosed:
            raise
        except (HostError, OSError):  # the session is gone, or cannot be read
            if await self._wait_out_shortage():
                return await self.follow()
            return replace(self.job, acted=True)
        job = replace(self.job, acted=bool(self._acting))
        return await self._without_idle_worktree(await self._with_result(job, end) if end else job)

    async def _wait_out_shortage(self) -> bool:
        """Wait while the Host lacks disk or descriptors, and return whether it did."""
        health, waited = await self._bridge.require("health"), False
        while not self._stopping and health.shortage():
            waited = True
            await anyio.sleep(SHORTAGE_POLL)
        return waited

    async def _is_hosts_trouble(self, kind: str | None) -> bool:
        """Whether a failure is not the job's own. If so, its cause is gone when this returns."""
        self._excused = await self._wait_out_shortage()
        if not self._excused and kind in _OF_THE_HOST and self._setbacks < _MAX_SETBACKS:
            self._setbacks += 1
            self._excused = True
        return self._excused

    def stop(self, *, cancel: bool) -> None:
        """End the turn, either to cancel the job or to return it to the queue."""
        self.job = replace(self.job, cancelling=cancel or self.job.cancelling)
        self._stopping = True
        self._news.set()
        if self._preparing:
            self._preparing.cancel()

    async def _begin(self, checkouts: Checkouts, origin: str) -> None:
        spec, session_id = self.job.spec, SESSION_PREFIX + secrets.token_hex(6)
        cwd = spec.get("cwd") or str(
            await checkouts.make(self._bridge, session_id, spec["repo"], spec.get("ref"), self._env)
        )
        if spec.get("worktree"):
            with anyio.CancelScope(shield=True):  # or a cancel could leave it behind
                made = await self._bridge.call("worktree.create", {"cwd": cwd})
                await self._change(worktree=made["path"], branch=made["branch"])
            cwd = made["cwd"]
        settings = {name: spec[name] for name in _SESSION_SETTINGS if name in spec}
        session = {"session_id": session_id, "cwd": cwd, "origin": origin, **settings}
        await self._bridge.call("session.create", session | {"env": await self._session_env()})
        await self._change(session_id=session_id, workspace=cwd)
        turn = {"input": spec["task"], "output_schema": spec.get("output_schema")}
        await self._bridge.call("turn.start", turn | {"session_id": session_id})

    async def _session_env(self) -> Environment | None:
        if self._env is not None or self.job.variables is None:
            return self._env
        default = await self._bridge.require("default_environment")
        return variables.restored(self.job.variables, default())

    def _folder_advice(self) -> str:
        job = self.job
        advice = (
            f"The folder {job.spec.get('cwd')} does not exist on {job.host}: it may have been"
            f" renamed or deleted. Run the job in another: `hostd jobs retry {job.job_id} -C DIR`."
        )
        return f"{advice} Also change the schedule {job.schedule}." if job.schedule else advice

    async def _read_to_the_end(self, bridge: RuntimeBridge, session: Event) -> Event | None:
        await bridge.subscribe("session.subscribe", session, self._notice)
        for approval in (await bridge.call("approval.list"))["approvals"]:
            if approval.get("parent") == session["session_id"]:  # asked before a restart or reload
                self._fold_approval(approval)
        after = 0
        while True:
            self._news.clear()
            if self._stopping:
                await bridge.call("turn.cancel", session)
            running = (await bridge.call("session.get", session))["running"]
            page = await bridge.call("session.events", session | {"after": after})
            for event in page["events"]:
                if event["type"] == "turn.finished":
                    return dict(event)
                self._fold(event)
                after = event["seq"]
            if page["more"]:
                continue
            if page["damage"]:
                self._acting.add("unreadable")
            if not running:
                return self._unlogged_end
            if "repo" in self.job.spec and self.job.workspace:
                with suppress(OSError):
                    os.utime(self.job.workspace)  # a checkout is pruned by its time
            if (approvals := list(self._approvals.values())) != self.job.approvals:
                await self._change(approvals=approvals)
            with anyio.move_on_after(5):  # a session that closes tells its subscribers nothing
                await self._news.wait()

    def _notice(self, event: Event) -> None:
        if "child" in event:  # a sub-agent's approval, which is not in this log
            self._fold_approval(event)
        elif event["type"] == "turn.finished":  # a full disk keeps it out of the log for now
            self._unlogged_end = event
        if event["type"].startswith(("approval.", "turn.")):
            self._news.set()

    def _fold(self, event: Event) -> None:
        call_id = event.get("call_id", "")
        match event["type"]:
            case "turn.started" if not event.get("gated"):
                self._acting.add("unannounced")
            case "tool.started":
                self._acting.add(call_id)
                self._left_commands |= event["tool"] == "background_start"
            case "approval.requested" if "host" not in event:  # with one, it is running already
                self._acting.discard(call_id)
            case "approval.resolved" if event["decision"].startswith("allow"):
                self._acting.add(call_id)
        self._fold_approval(event)

    def _fold_approval(self, event: Event) -> None:
        if event["type"] == "approval.requested":
            shown = {name: event[name] for name in _OF_APPROVAL if name in event}
            self._approvals[event["approval_id"]] = {
                name: value if len(str(value)) <= MAX_SHOWN else _cut(str(value), MAX_SHOWN)
                for name, value in shown.items()
            }
        elif event["type"] == "approval.resolved":
            self._approvals.pop(event["approval_id"], None)

    async def _with_result(self, job: Job, end: Event) -> Job:
        excused = end["status"] == "failed" and await self._is_hosts_trouble(end["error_kind"])
        await self._wait_out_shortage()  # or else the diff would be lost
        if self._left_commands:
            await self._close_session()
        answer = await self._masked(end["text"])
        job = replace(job, usage=end["usage"], denied=len(end["denied"]))
        job = await self._with_changes(replace(job, answer=answer))
        if len(json.dumps(end.get("output"))) > MAX_OUTPUT:  # which cannot be cut, as text can
            too_long = f"Its output is over {MAX_OUTPUT >> 10} KiB. Read it from its session."
            return replace(job, status="failed", error=too_long)
        job = replace(job, output=end.get("output"))
        by_the_host = excused or end["error_kind"] in ("host_stopped", ScopeClosed.kind)
        if end["status"] == "aborted" and (job.cancelling or not (self._stopping or by_the_host)):
            return replace(job, status="cancelled")
        if end["status"] == "aborted" or by_the_host:
            return job
        return replace(
            job, status=end["status"], error=end["error"] and await self._masked(end["error"])
        )

    async def _close_session(self) -> None:
        """Close the session to end its background commands, unless a person has continued it."""
        session = {"session_id": self.job.session_id}
        with suppress(HostError):
            if len((await self._bridge.call("session.get", session))["turns"]) == 1:
                await self._bridge.call("session.close", session)
                if self._env:  # closing forgot it, and the result is masked with its secrets
                    await self._bridge.call("session.update", session | {"env": self._env})

    async def _with_changes(self, job: Job) -> Job:
        with suppress(HostError):  # without checkpoints, there is no diff
            changes = await self._bridge.call("rewind.diff", {"session_id": job.session_id})
            left_out = [*changes["conflicts"], *changes["not_covered"]][:MAX_UNCERTAIN]
            uncertain = [await self._masked(entry["path"], 1_000) for entry in left_out]
            diff = await self._masked(changes["diff"], MAX_DIFF)
            return replace(job, diff=diff, uncertain=uncertain)
        return job

    async def _without_idle_worktree(self, job: Job) -> Job:
        """Remove the job's worktree, unless it holds work."""
        if job.worktree:
            with suppress(HostError):
                if (await self._bridge.call("worktree.remove", {"path": job.worktree}))["removed"]:
                    return replace(job, worktree=None, branch=None, workspace=None)
        return job

    async def _masked(self, text: str, most: int = MAX_ANSWER) -> str:
        """Mask and shorten a result, which is stored and in a fleet leaves the machine."""
        policy: Policy = await self._bridge.require("policy")
        return _cut(policy.mask(text, self.job.session_id), most)

    async def _change(self, **changes: Any) -> None:
        self.job = replace(self.job, **changes)
        await self._on_change(self.job)


def _cut(text: str, most: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= most else f"{data[:most].decode(errors='ignore')}\n[Cut off.]\n"
