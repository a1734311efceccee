"""The RPC methods of sessions."""

import os
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import Field, NonNegativeInt

from runtime_bridge import Caller, HostError, Image, Message, protocol

from ...config.overrides import Overrides
from ...config.schema import Environment, LenientApprovalPolicy, LenientSandboxMode
from ...paths import exists, resolved
from ...sessions import listing
from ...sessions.events import notice
from ...sessions.state import ApprovalMode, Settings, counted, title_of
from ...sessions.store import SessionStore
from ...slices import sliced
from ...turns.settings import SettingsResolver, working_folder
from ...turns.table import TurnTable
from .params import Instructions, Name, PageSize

Folders = Annotated[list[Name], Field(max_length=100)]
ChosenMode = Literal["default", "plan"]

_QUEUED_TEXT = 2_000


@dataclass(eq=False)
class SessionMethods:
    """Handles the `session.*` methods that create, read, change and watch a session."""

    _sessions: SessionStore
    _settings: SettingsResolver
    _turns: TurnTable

    def create(
        self,
        cwd: Name,
        session_id: str | None = None,
        agent: Name | None = None,
        runtime: Name | None = None,
        model: Name | None = None,
        approval_policy: LenientApprovalPolicy | None = None,
        sandbox_mode: LenientSandboxMode | None = None,
        approvals: ApprovalMode = "wait",
        env: Environment | None = None,
        origin: Name | None = None,
        parent: str | None = None,
        title: Name | None = None,
        instructions: Instructions | None = None,
        config: Overrides | None = None,
        writable_roots: Folders | None = None,
        mode: ChosenMode | None = None,
    ) -> protocol.SessionRef:
        """Begin a session in a folder. With `approvals` set to deny, there is nobody to ask."""
        folder = str(working_folder(cwd))
        settings = Settings(
            folder, agent, runtime, model, approval_policy, sandbox_mode, approvals, parent, origin
        )
        settings = replace(settings, instructions=instructions or None, config=_set(config or {}))
        settings = replace(settings, writable_roots=_folders(writable_roots or ()) or None)
        settings = replace(settings, mode="plan" if mode == "plan" else None)
        self._settings.effective(settings)
        preset = self._settings.agent(agent)
        title = title or (preset.title if preset else "")
        session = self._sessions.create(settings, session_id, title or None)
        self._sessions.set_environment(session, env)
        return {"session_id": session.id}

    async def get(self, session_id: str) -> protocol.Session:
        """A session's summary, the settings in force for it, and any damage to its log."""
        session = await self._sessions.get(session_id)
        state = session.state
        try:
            settings = self._settings.effective(state.settings)
            defaults = self._settings.defaults(state.settings)
        except HostError:  # its agent is gone, say; it must stay readable
            settings, defaults = state.settings, []
        last = state.history.destination if state.history else None
        turn = self._turns.of(session)
        modified = session.log.path.stat().st_mtime
        usage = state.usage.copy()
        if turn and turn.id == state.open_turn:
            usage.update(counted(asdict(turn.handle.usage), turn.meter.total_cost))
        return {
            **cast("protocol.SessionSettings", asdict(settings)),
            **listing.summary(session.id, state, modified, [session.id] if turn else []),
            "approvals": settings.approvals,
            "cwd_exists": exists(Path(settings.cwd)),
            "turn_id": turn.id if turn else None,
            "steering": [_queued(m) for m in turn.handle.steering if not m.source] if turn else [],
            "seq": session.log.seq,
            "provider": last.provider if last else None,
            "plan": state.plan,
            "proposal": state.proposal,
            "defaults": defaults,
            "usage": cast("protocol.Usage", {"cost": None, **usage}),
            "turns": list(state.turns),
            "window_used": (turn and turn.handle.window.used) or state.window_used,
            "damage": session.log.damage,
        }

    async def update(
        self,
        session_id: str,
        cwd: Name | None = None,
        agent: Name | None = None,
        runtime: Name | None = None,
        model: Name | None = None,
        approval_policy: LenientApprovalPolicy | None = None,
        sandbox_mode: LenientSandboxMode | None = None,
        approvals: ApprovalMode | None = None,
        env: Environment | None = None,
        title: Name | None = None,
        instructions: Instructions | None = None,
        config: Overrides | None = None,
        writable_roots: Folders | None = None,
        mode: ChosenMode | None = None,
    ) -> protocol.Session:
        """Change settings, from the next turn on. An empty string goes back to the default.

        `config` changes only the keys that it names, and null removes one. `writable_roots`
        replaces the whole list. Plan mode cannot begin during a turn, which could still write.
        """
        session = await self._sessions.get(session_id)
        own = session.state.settings
        if mode == "plan" and own.mode != "plan":
            self._turns.ensure_free(session)
        given: dict[str, Any] = {
            "cwd": str(working_folder(cwd)) if cwd else None,
            "agent": agent,
            "runtime": runtime,
            "model": model,
            "approval_policy": approval_policy,
            "sandbox_mode": sandbox_mode,
            "approvals": approvals,
            "instructions": instructions,
            "mode": "" if mode == "default" else mode,
            "writable_roots": writable_roots and _folders(writable_roots, own.writable_roots or ()),
        }
        changes: dict[str, Any] = {
            name: value or None for name, value in given.items() if value is not None
        }
        if config:
            changes["config"] = _set((session.state.settings.config or {}) | config)
        if (settings := replace(session.state.settings, **changes)) != session.state.settings:
            self._settings.effective(settings)
            self._sessions.update(session, changes)
        if title := title_of(session.mask()(title or "")):
            self._sessions.update(session, {"title": title})
        self._sessions.set_environment(session, env)
        return await self.get(session_id)

    async def list_sessions(
        self, cwd: Name | None = None, limit: PageSize | None = None
    ) -> protocol.Sessions:
        """Stored sessions, the most recently changed first."""
        wanted = str(Path(cwd).resolve()) if cwd and "\0" not in cwd else cwd
        running = self._turns.session_ids()
        return {"sessions": await self._sessions.index.newest(wanted, limit, running)}

    async def folders(self, skip_origin: Name | None = None) -> protocol.Folders:
        """The folders of the latest sessions, each once, if they still exist.

        It leaves out sub-agents, and sessions whose `origin` starts with `skip_origin`.
        """
        found = await self._sessions.index.folders(skip_origin)
        return {"folders": [folder for folder in found if exists(Path(folder))]}

    async def close(self, session_id: str) -> protocol.Empty:
        """Abort its turn, end all that it owns, and take it out of memory. Its log stays."""
        await self._sessions.close(session_id)
        return {}

    async def notify(self, session_id: str, text: Name) -> protocol.Empty:
        """Log a `notice`: a line for the user, which the model does not see."""
        session = await self._sessions.get(session_id)
        session.record_eventually([notice(session.state.open_turn, text)])
        return {}

    async def events(
        self, session_id: str, after: NonNegativeInt = 0, limit: PageSize = 1_000
    ) -> protocol.Events:
        """A page of logged events with a `seq` above `after`. `more` says that there are others."""
        session = await self._sessions.get(session_id)
        log = session.log

        async def read() -> list[Any]:
            return [event async for event in sliced(log.page(after, limit))]

        events = await session.scope.call(read)
        more = bool(events) and events[-1]["seq"] < log.seq
        return {"events": events, "more": more, "damage": log.damage}

    async def subscribe(
        self,
        caller: Caller,
        session_id: str,
        after: NonNegativeInt | None = None,
        so_far: bool = False,
    ) -> protocol.Subscribed:
        """Send `session.event` notifications: of new events, or of all past `after`.

        With `so_far`, the first deltas repeat the end of each reply or output that is streaming.
        """
        session = await self._sessions.get(session_id)
        session.subscribe(caller, after, so_far=so_far)
        return {"seq": session.log.seq}

    def unsubscribe(self, caller: Caller, session_id: str) -> protocol.Empty:
        """Stop this connection's notifications of a session."""
        if session := self._sessions.open_sessions.get(session_id):
            session.unsubscribe(caller)
        return {}


def _queued(message: Message) -> protocol.QueuedMessage:
    images = sum(isinstance(part, Image) for part in message.parts)
    return {"text": message.text[:_QUEUED_TEXT], "images": images}


def _set(overrides: dict[str, Any]) -> dict[str, Any] | None:
    """The keys that have a value, or None if none has."""
    return {key: value for key, value in overrides.items() if value is not None} or None


def _folders(names: Iterable[str], known: Container[str] = ()) -> list[str]:
    """Check writable roots, and resolve their links. One that is `known` may have gone since."""
    folders: dict[str, None] = {}
    for name in names:
        if name not in known and not (name.startswith("/") and os.path.isdir(name)):  # noqa: PTH112
            raise HostError(
                f"The writable root {name[:500]!r} is not the absolute path of a folder.",
                kind="invalid_params",
            )
        folders[name if name in known else str(resolved(Path(name)))] = None
    return list(folders)
