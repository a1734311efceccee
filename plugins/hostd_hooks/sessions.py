"""The open sessions that have hooks, and running an event's hooks for one of them."""

import json
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Audit,
    CompactionInfo,
    Handle,
    HostError,
    NotFound,
    Policy,
    RuntimeBridge,
    ToolContext,
    TurnInfo,
)

from .file import MAX_TIMEOUT, CommandHook
from .notify import last_arguments
from .replies import HookReply, read_reply
from .running import Hindered, HookPlace, Outcome, Run
from .sources import Sources

_END_TIMEOUT = 3.0  # a session has 5 s to close
_MAX_LATE = 100
_LEFT_OUT = {
    "SessionStart": ("turn_id",),
    "SessionEnd": ("turn_id", "model", "permission_mode"),
    "PreCompact": ("permission_mode",),
    "PostCompact": ("permission_mode",),
}
"""The common fields that an event's schema lacks, and that a strict script would refuse."""


@dataclass(eq=False)
class HookedSession:
    """One session's hooks, and what each of them is told about the session."""

    bridge: RuntimeBridge
    id: str
    place: HookPlace
    hooks: list[CommandHook] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    prompt: str = ""
    """The message that started the last turn."""
    started: bool = False
    """Whether its `SessionStart` hooks have run."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """Text for the model, by the id of the call whose result will carry it."""

    late_context: deque[str] = field(default_factory=partial(deque, maxlen=_MAX_LATE))
    """Text for the model from `async` hooks, for the next result of a call or the next turn."""

    @property
    def is_subagent(self) -> bool:
        return "agent_id" in self.fields

    def of(self, *events: str) -> list[CommandHook]:
        return [hook for hook in self.hooks if hook.event in events]

    async def fire(self, event: str, subject: str | None, **fields: Any) -> list[HookReply]:
        """Run the hooks of an event whose matchers select `subject`. None selects all."""
        hooks: dict[object, CommandHook] = {}
        for hook in self.of(event):
            if subject is None or hook.matches(subject):
                hooks.setdefault(hook.identity, hook)
        return [await self.run(hook, fields) for hook in hooks.values()]

    async def run(self, hook: CommandHook, fields: Mapping[str, Any]) -> HookReply:
        """Run one hook. If it fails the user is told, and the work goes on, as the format says."""
        if hook.handler.background and hook.event != "SessionEnd":
            self.bridge.spawn(self._run_in_background, hook, fields)
            return HookReply()
        if (reply := await self._reply(hook, fields)).message:
            await self.tell(reply.message)
        return reply

    def take_late_context(self) -> list[str]:
        return [self.late_context.popleft() for _ in range(len(self.late_context))]

    async def tell(self, text: str) -> None:
        with suppress(HostError):  # the session is closing
            await self.bridge.call("session.notify", {"session_id": self.id, "text": text[:4_000]})

    async def stop_turn(self, reason: str) -> None:
        await self.tell(f"A hook stopped the turn. {reason}".strip())
        await self.bridge.call("turn.cancel", {"session_id": self.id})

    async def _run_in_background(self, hook: CommandHook, fields: Mapping[str, Any]) -> None:
        reply = await self._reply(hook, fields)
        if reply.context:
            self.late_context.append(reply.context)
        if reply.message:
            await self.tell(reply.message)

    async def _reply(self, hook: CommandHook, fields: Mapping[str, Any]) -> HookReply:
        audit: Audit = await self.bridge.require("audit")
        policy: Policy = await self.bridge.require("policy")
        event, command = hook.event, hook.handler.command
        audit.record("hook", session_id=self.id, event=event, command=command)
        common = {k: v for k, v in self.fields.items() if k not in _LEFT_OUT.get(event, ())}
        payload = json.dumps({**common, "hook_event_name": event, **fields}, ensure_ascii=False)
        most = _END_TIMEOUT if event == "SessionEnd" else MAX_TIMEOUT
        timeout = min(hook.handler.timeout or most, most)
        stdin = policy.mask(payload, self.id)
        try:
            more = last_arguments(hook, stdin, self.prompt)
            reply = await _reply_of(Run(self.bridge, hook, self.place, stdin, timeout, more))
        except (HostError, ValueError) as error:
            if self.bridge.closed:
                raise
            reply = HookReply(message=f"The {event} hook `{command[:200]}` failed: {error}")
            if isinstance(error, Hindered) and event == "PreToolUse":  # it may be a guard
                reply = replace(reply, decision="ask", reason=reply.message)
        return reply


async def _reply_of(run: Run) -> HookReply:
    """An `allow` must not depend on an agent's files, or the agent could approve its own calls."""

    def read(outcome: Outcome) -> HookReply:
        return read_reply(run.hook.event, outcome.code, outcome.stdout, outcome.stderr)

    reply = read(outcome := await run.outcome())
    if not (reply.decision == "allow" and outcome.sandboxed):
        return reply
    with suppress(HostError, ValueError):
        if read(await run.without_agents_files()).decision == "allow":
            return reply
    return replace(reply, decision=None)


class HookedSessions:
    """The sessions in memory that have hooks. As a container, it holds their ids."""

    def __init__(self, bridge: RuntimeBridge, sources: Sources, home: Path) -> None:
        self._bridge = bridge
        self._sources = sources
        self._home = home
        self._open: dict[str, tuple[HookedSession, Handle]] = {}
        bridge.defer(self._forget_all)

    def __contains__(self, session_id: object) -> bool:
        return session_id in self._open

    def get(self, session_id: str) -> HookedSession | None:
        return self._open[session_id][0] if session_id in self._open else None

    async def load(self, where: TurnInfo | ToolContext | CompactionInfo) -> HookedSession | None:
        """Read a session's hooks as they are now. None if it has never had any."""
        session_id, project = where.session_id, self._sources.project_of(where.cwd)
        hooks = [hook for file in self._sources.in_force(project) for hook in file.hooks]
        if not hooks and session_id not in self:
            return None
        fields = await self._common_fields(session_id)
        place = HookPlace(
            session_id, where.session_bridge, where.cwd, project, where.limits, where.env
        )
        if not (session := self.get(session_id)):
            session = HookedSession(self._bridge, session_id, place)
            self._open[session_id] = (
                session,
                where.session_bridge.defer(partial(self._end, session)),
            )
        _ = where.temp_dir  # reading this creates the folder, so that the sandbox can mount it
        session.place, session.hooks, session.fields = place, hooks, fields
        return session

    def transcript_of(self, session_id: str) -> str:
        return str(self._home / "sessions" / session_id / "rollout.jsonl")

    async def _common_fields(self, session_id: str) -> dict[str, Any]:
        """In the format, a sub-agent's `session_id` is that of the root session."""
        about = root = await self._bridge.call("session.get", {"session_id": session_id})
        with suppress(NotFound):
            while root["parent"]:
                root = await self._bridge.call("session.get", {"session_id": root["parent"]})
        mode = "default"
        if about["mode"] == "plan":
            mode = "plan"
        elif about["approval_policy"] == "never":
            mode = (
                "bypassPermissions" if about["sandbox_mode"] == "danger-full-access" else "dontAsk"
            )
        fields = {
            "session_id": root["session_id"],
            "turn_id": about["turn_id"] or "",
            "cwd": about["cwd"],
            "model": about["model"] or "",
            "permission_mode": mode,
            "transcript_path": self.transcript_of(root["session_id"]),
        }
        subagent = {"agent_id": session_id, "agent_type": about["agent"] or "default"}
        return fields | subagent if about["parent"] else fields

    async def _end(self, session: HookedSession) -> None:
        try:
            if session.started and not (session.is_subagent or self._bridge.closed):
                await session.fire("SessionEnd", "other", reason="other")
        finally:
            self._open.pop(session.id, None)

    async def _forget_all(self) -> None:
        for _, disposer in list(self._open.values()):
            await disposer.aclose()
