"""Chooses the model for a session, from its settings and from where its earlier turns went."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from runtime_bridge import HostError, ModelRoute

from ..audit.index import AuditIndex
from ..audit.query import Filter
from ..models.routes import Choice
from ..models.service import ModelService
from ..sessions.destination import Destination
from ..sessions.session import Session
from ..sessions.store import SessionStore
from . import lineage
from .settings import SettingsResolver


@dataclass(eq=False)
class SessionModels:
    """The `models` service: `ModelService`, plus the route of each session."""

    _models: ModelService
    _sessions: SessionStore
    _settings: SettingsResolver
    _audit: AuditIndex
    _plugins_loaded: asyncio.Event

    def __post_init__(self) -> None:
        self.complete = self._models.complete
        self.variables = self._settings.variables
        self.is_fallback = self._models.is_fallback

    async def route(self, session_id: str | None = None) -> ModelRoute:
        """The route of a session, or the Host's default route."""
        if not session_id:
            return await self._models.describe(Choice(), os.environ, prepare=True)
        await self._plugins_loaded.wait()  # or else its provider may not have loaded yet
        return await self.describe(await self._sessions.get(session_id), prepare=True)

    async def describe(
        self, session: Session, env: Mapping[str, str] | None = None, *, prepare: bool = False
    ) -> ModelRoute:
        """The route of a session's next turn. `prepare` is as for `ModelService.describe`."""
        await self.recall_host(session)
        choice = self.choice(session)
        return await self._models.describe(choice, env or self.variables(session), prepare=prepare)

    def destination(self, session: Session) -> Destination | None:
        """Where its next turn goes. None if that is not settled: then `describe` says why."""
        try:
            choice = self.choice(session)
            return self._models.destination(choice, self._settings.variables(session))
        except HostError:
            return None

    async def recall_host(self, session: Session) -> None:
        """For a session whose log names no provider, look up where its requests went."""
        history = session.state.history
        if history is None or history.destination or history.audited_host:
            return
        wanted = Filter([("session_id", session.id), ("purpose", "model")])
        page = await session.scope.call(partial(self._audit.page, wanted, 1, newest_first=True))
        if page["records"] and session.state.history is history:
            session.state.history = replace(history, audited_host=page["records"][0].get("host"))

    def choice(self, session: Session) -> Choice:
        """What a session asks for. A sub-agent starts where its parent's conversation goes."""
        own, history = session.state.settings, session.state.history
        if history is None and own.parent:
            history = lineage.state_of(self._sessions, own.parent).history
        model, provider = (self._settings.chosen(own, name) for name in ("model", "model_provider"))
        return Choice(model, provider, history, self._settings.config(own))
