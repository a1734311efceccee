"""The RPC methods that describe and try out models."""

import os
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
    """Handles `model.describe` and `model.test`."""

    _models: ModelService
    _sessions: SessionStore
    _routes: SessionModels

    async def describe(
        self, session_id: str | None = None, env: Environment | None = None
    ) -> protocol.Model:
        """The model that a turn would use, and what to tell or ask the user first."""
        if session_id:
            route, info = await self._routes.describe(await self._sessions.get(session_id), env)
        else:
            route, info = await self._models.describe(Choice(), env or os.environ)
        return {
            "provider": route.provider,
            "model": route.model,
            "wire_api": route.wire_api,
            "context_window": route.context_window,
            "notice": info.notice,
            "consent": info.consent,
        }

    async def test(
        self, model: Name | None = None, env: Environment | None = None
    ) -> protocol.ModelTest:
        """Send one tiny request, without retries. `model` may name a provider: `ollama:qwen3`."""
        route, info = await self._models.describe(Choice(model), env or os.environ)
        if info.consent:
            raise HostError(f"The model is not ready. Run a turn first. {info.consent}")
        started = anyio.current_time()
        question = [Message("user", (Text("Say OK."),))]
        request = ModelRequest(replace(route, max_retries=0, idle_timeout=30), "", question)
        text = (await self._models.complete(request)).message.text
        seconds = round(anyio.current_time() - started, 3)
        return {"provider": route.provider, "model": route.model, "text": text, "seconds": seconds}
