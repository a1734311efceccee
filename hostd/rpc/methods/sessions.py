"""The RPC methods of sessions."""

import itertools
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import anyio.to_thread
from pydantic import Field, NonNegativeInt

from runtime_bridge import (
    Caller,
    Event,
    HostError,
    Message,
    ModelRequest,
    ModelRoute,
    RuntimeBridge,
    Text,
)

from ...config.schema import LenientApprovalPolicy, LenientSandboxMode
from ...models.routes import Choice
from ...paths import exists
from ...sessions import listing
from ...sessions.state import Approvals, Settings
from ...turns.settings import Setup, working_folder
from .params import Environment, Name

PageSize = Annotated[int, Field(ge=1, le=100_000)]


class SessionMethods:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sessions = setup.sessions

    def serve(self, bridge: RuntimeBridge) -> None:
        bridge.add_method("session.create", self.create)
        bridge.add_method("session.get", self.get)
        bridge.add_method("session.update", self.update)
        bridge.add_method("session.list", self.list_sessions)
        bridge.add_method("session.close", self.close)
        bridge.add_method("session.events", self.events)
        bridge.add_method("session.subscribe", self.subscribe)
        bridge.add_method("session.unsubscribe", self.unsubscribe)
        bridge.add_method("model.describe", self.describe_model)
        bridge.add_method("model.test", self.test_model)
        bridge.add_method("model.providers", self._setup.models.list_providers)
        self._setup.models.session_route = self._route

    def create(
        self,
        cwd: Name,
        session_id: str | None = None,
        agent: Name | None = None,
        runtime: Name | None = None,
        model: Name | None = None,
        approval_policy: LenientApprovalPolicy | None = None,
        sandbox_mode: LenientSandboxMode | None = None,
        approvals: Approvals = "wait",
        env: Environment | None = None,
        origin: Name | None = None,
        parent: str | None = None,
    ) -> dict[str, str]:
        """Begin a session in a folder. With `approvals` set to deny, there is nobody to ask."""
        folder = str(working_folder(cwd))
        settings = Settings(
            folder, agent, runtime, model, approval_policy, sandbox_mode, approvals, parent, origin
        )
        self._setup.effective(settings)
        session = self._sessions.create(settings, session_id)
        self._sessions.set_environment(session, env)
        return {"session_id": session.id}

    async def get(self, session_id: str) -> Event:
        """A session's summary, the settings in force for it, and any damage to its log."""
        session = await self._sessions.get(session_id)
        state = session.state
        try:
            settings = self._setup.effective(state.settings)
        except HostError:  # its agent is gone, say; it must stay readable
            settings = state.settings
        last = state.history.destination if state.history else None
        return asdict(settings) | {
            **listing.summary(session.id, state, session.log.path.stat().st_mtime),
            "cwd_exists": exists(Path(settings.cwd)),
            "running": session.turn is not None,
            "turn_id": session.turn.id if session.turn else None,
            "seq": session.log.seq,
            "provider": last.provider if last else None,
            "plan": state.plan,
            "turns": list(state.turns),
            "window_used": state.window_used,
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
        approvals: Approvals | None = None,
        env: Environment | None = None,
    ) -> Event:
        """Change settings, from the next turn on. An empty string goes back to the default."""
        session = await self._sessions.get(session_id)
        given: dict[str, Any] = {
            "cwd": str(working_folder(cwd)) if cwd else None,
            "agent": agent,
            "runtime": runtime,
            "model": model,
            "approval_policy": approval_policy,
            "sandbox_mode": sandbox_mode,
            "approvals": approvals,
        }
        changes: dict[str, Any] = {
            name: value or None for name, value in given.items() if value is not None
        }
        if (settings := replace(session.state.settings, **changes)) != session.state.settings:
            self._setup.effective(settings)
            session.record({"type": "session.updated", **changes})
        self._sessions.set_environment(session, env)
        return await self.get(session_id)

    async def list_sessions(
        self, cwd: Name | None = None, limit: PageSize | None = None
    ) -> dict[str, list[Event]]:
        """Stored sessions, the most recently changed first."""
        opened = dict(self._sessions.open_sessions)
        wanted = str(Path(cwd).resolve()) if cwd and "\0" not in cwd else cwd

        def summarise(path: Path, modified: float) -> Event:
            session = opened.get(path.parent.name)
            state = session.state if session else listing.state_from_head(path)
            running = session is not None and session.turn is not None
            return listing.summary(path.parent.name, state, modified) | {"running": running}

        def collect() -> list[Event]:
            found = itertools.starmap(summarise, listing.newest_first(self._sessions.folder))
            matching = (each for each in found if not wanted or each["cwd"] == wanted)
            return list(itertools.islice(matching, limit))

        return {"sessions": await anyio.to_thread.run_sync(collect)}

    async def close(self, session_id: str) -> dict[str, Any]:
        """Abort its turn, end all that it owns, and take it out of memory. Its log stays."""
        await self._sessions.close(session_id)
        return {}

    async def events(
        self, session_id: str, after: NonNegativeInt = 0, limit: PageSize = 1_000
    ) -> dict[str, Any]:
        """A page of logged events with a `seq` above `after`. `more` says that there are others."""
        log = (await self._sessions.get(session_id)).log
        events = log.read(after, limit)
        more = bool(events) and events[-1]["seq"] < log.seq
        return {"events": events, "more": more, "damage": log.damage}

    async def subscribe(
        self, caller: Caller, session_id: str, after: NonNegativeInt | None = None
    ) -> dict[str, int]:
        """Send `session.event` notifications: of new events, or of all past `after`."""
        session = await self._sessions.get(session_id)
        session.subscribe(caller, after)
        return {"seq": session.log.seq}

    def unsubscribe(self, caller: Caller, session_id: str) -> dict[str, Any]:
        """Stop this connection's notifications of a session."""
        if session := self._sessions.open_sessions.get(session_id):
            session.unsubscribe(caller)
        return {}

    async def describe_model(
        self, session_id: str | None = None, env: Environment | None = None
    ) -> dict[str, Any]:
        """The model that a turn would use, and what to tell or ask the user first."""
        if session_id:
            route, info = await self._setup.route(await self._sessions.get(session_id), env)
        else:
            route, info = await self._setup.models.describe(Choice(), env or os.environ)
        known = {"provider": route.provider, "model": route.model, "wire_api": route.wire_api}
        return asdict(info) | known | {"context_window": route.context_window}

    async def test_model(
        self, model: Name | None = None, env: Environment | None = None
    ) -> dict[str, Any]:
        """Send one tiny request, without retries. `model` may name a provider: `ollama:qwen3`."""
        route, info = await self._setup.models.describe(Choice(model), env or os.environ)
        if info.consent:
            raise HostError(f"The model is not ready. Run a turn first. {info.consent}")
        started = anyio.current_time()
        question = [Message("user", (Text("Say OK."),))]
        request = ModelRequest(replace(route, max_retries=0, idle_timeout=30), "", question)
        response = await self._setup.models.complete(request)
        seconds = round(anyio.current_time() - started, 3)
        answer = {"text": response.message.text, "seconds": seconds}
        return {"provider": route.provider, "model": route.model, **answer}

    async def _route(self, session_id: str) -> ModelRoute:
        await self._setup.started.wait()  # or else its provider may not have loaded yet
        return (await self._setup.route(await self._sessions.get(session_id)))[0]
