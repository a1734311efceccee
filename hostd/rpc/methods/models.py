"""The RPC methods that describe and try out models."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import anyio

from runtime_bridge import HostError, Message, ModelRequest, Text, protocol

from ...config.schema import Environment
from ...models.routes import Choice
from ...models.service import ModelService
from ...sessions.store import SessionStore
from ...turns.routing import SessionModels
from .params import Name


@dataclass(eq=False)
class ModelMethods:
    """Handles `model.describe`, `model.list` and `model.test`."""

    _models: ModelService
    _sessions: SessionStore
    _routes: SessionModels

    async def describe(
        self, session_id: str | None = None, env: Environment | None = None, prepare: bool = False
    ) -> protocol.Model:
        """The model that a turn would use, and what to tell or ask the user first.

        With `prepare`, a turn is about to start, so the model may be loaded to learn its window.
        """
        if session_id:
            session = await self._sessions.get(session_id)
            route = await self._routes.describe(session, env, prepare=prepare)
        else:
            route = await self._models.describe(Choice(), env or os.environ, prepare=prepare)
        return {
            "provider": route.provider,
            "model": route.model,
            "wire_api": route.wire_api,
            "context_window": route.context_window,
            "reasoning_effort": route.reasoning_effort,
            "notice": route.info.notice,
            "consent": route.info.consent,
        }

    async def list_models(
        self,
        provider: Name | None = None,
        session_id: str | None = None,
        env: Environment | None = None,
    ) -> protocol.ModelList:
        """The models of one provider, or of those that are set up or that the session uses."""
        choice = Choice()
        variables: Mapping[str, str] = env or os.environ
        if session_id:
            session = await self._sessions.get(session_id)
            choice, variables = self._routes.choice(session), env or self._routes.variables(session)
        if provider:
            self._models.ensure_provider(provider)
        names = [provider] if provider else self._models.in_use(choice, variables)
        return await self._models.list_models(names, variables)

    async def test(
        self, model: Name | None = None, env: Environment | None = None
    ) -> protocol.ModelTest:
        """Send one tiny request, without retries. `model` may name a provider: `ollama:qwen3`."""
        route = await self._models.describe(Choice(model), env or os.environ)
        if consent := route.info.consent:
            raise HostError(f"The model is not ready. Run a turn first. {consent}")
        started = anyio.current_time()
        question = [Message("user", (Text("Say OK."),))]
        request = ModelRequest(replace(route, max_retries=0, idle_timeout=30), "", question)
        text = (await self._models.complete(request)).message.text
        seconds = round(anyio.current_time() - started, 3)
        return {"provider": route.provider, "model": route.model, "text": text, "seconds": seconds}
