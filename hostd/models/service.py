"""Sends model requests. Retrying is done here, so that every provider gets it."""

import os
import random
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import cast
from urllib.parse import urlsplit

import anyio

from runtime_bridge import (
    HostError,
    ModelError,
    ModelInfo,
    ModelRequest,
    ModelResponse,
    ModelRoute,
    NotFound,
    OnDelta,
    Provider,
    Retrying,
    protocol,
)
from runtime_bridge.kernel import PROVIDERS, Entry, Scope

from ..audit.trail import AuditTrail
from ..config.credentials import CredentialStore
from ..config.redaction import redacted
from ..config.store import ConfigStore
from ..policy import admin_limits
from ..policy.store import PolicyStore
from ..sessions.destination import Destination
from .routes import FALLBACK, KNOWN, Choice, destination, provider_config, resolve
from .tokens import CommandTokens

_TEMPORARY = frozenset({"rate_limit", "overload", "network"})
_FIRST_DELAY = 0.25
_MAX_DELAY = 30.0
_MAX_RETRY_AFTER = 120.0

_attempting = ContextVar("attempting", default=False)


class ModelService:
    """Resolves routes, checks them against the policy, and sends and audits requests."""

    def __init__(
        self,
        scope: Scope,
        config: ConfigStore,
        credentials: CredentialStore,
        tokens: CommandTokens,
        policies: PolicyStore,
        audit: AuditTrail,
    ) -> None:
        self._kernel = scope.kernel
        self._registry = scope.kernel.registry
        self._config = config
        self._credentials = credentials
        self._tokens = tokens
        self._policies = policies
        self._audit = audit

    async def describe(
        self, choice: Choice, env: Mapping[str, str]
    ) -> tuple[ModelRoute, ModelInfo]:
        """Resolve a choice to a route that the policy allows, and ask its provider about it."""
        config = choice.config or self._config.refresh()
        route, notice = resolve(config, choice, env, lambda name: self._credentials.get(name, env))
        policy = self._policies.administrators()
        policy.ensure_readable()
        admin_limits.admit_provider(policy, route)
        route = await self._with_token(route)
        provider = await self._provider(route)
        info = await provider.scope.call(provider.value.describe, route)
        route = replace(route, context_window=route.context_window or info.context_window)
        return route, replace(info, notice=info.notice or notice)

    def destination(self, choice: Choice, env: Mapping[str, str]) -> Destination:
        """The provider and model that `describe` would choose. It needs no key, and asks nobody."""
        config = choice.config or self._config.refresh()
        return destination(config, choice, env, lambda name: self._credentials.get(name, env))[0]

    def is_fallback(self, route: ModelRoute) -> bool:
        """Whether a route goes to the provider of last resort, which config.toml does not name."""
        return route.provider == FALLBACK and not self._config.current.model_provider

    def list_providers(self) -> protocol.ModelProviders:
        """The providers in config.toml, and then the built-in ones."""
        config = self._config.refresh()
        providers: list[protocol.ModelProvider] = []
        for name in {**config.model_providers, **KNOWN}:
            provider = provider_config(config, name, os.environ)
            has_key = provider.auth or provider.experimental_bearer_token or not provider.env_key
            shown = redacted(provider.model_dump(include={"base_url", "wire_api", "env_key"}))
            providers.append(
                {
                    "name": name,
                    "base_url": shown["base_url"],
                    "wire_api": shown["wire_api"],
                    "env_key": shown["env_key"],
                    "model": KNOWN[name].model if name in KNOWN else None,
                    "configured": name in config.model_providers,
                    "lacks_key": not (has_key or self._credentials.get(provider.env_key or "")),
                }
            )
        return {"providers": providers}

    async def complete(
        self, request: ModelRequest, on_delta: OnDelta | None = None
    ) -> ModelResponse:
        """Send a request, and retry temporary failures."""
        on_delta = on_delta or (lambda delta: None)
        attempt, attempts = 0, request.route.max_retries + 1
        while True:
            attempt += 1
            try:
                return await self._signed_attempt(request, on_delta)
            except ModelError as error:
                delay = retry_delay(error, attempt, attempts)
                if delay is None:
                    if (wait := error.retry_after or 0) > _MAX_RETRY_AFTER:
                        error.args = (f"{error} (it asks for a wait of {wait:.0f} s)",)
                    if attempt > 1:
                        error.args = (f"{error} (gave up after {attempt} attempts)",)
                    raise
                counts = {"attempt": attempt, "max_attempts": attempts}
                on_delta(Retrying(error.kind, str(error), delay=delay, **counts))
            await anyio.sleep(delay)

    async def _signed_attempt(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """A command's token may run out in the middle of a turn, or before its time."""
        route = await self._with_token(request.route)
        try:
            return await self._attempt(replace(request, route=route), on_delta)
        except ModelError as error:
            if error.kind != "auth":
                raise
            if (renewed := await self._with_token(route, refused=route.api_key)) == route:
                raise
        return await self._attempt(replace(request, route=renewed), on_delta)

    async def _with_token(self, route: ModelRoute, refused: str | None = None) -> ModelRoute:
        config = self._config.current
        entry = config.model_providers.get(route.provider)
        if not (entry and entry.auth):
            return route
        if provider_config(config, route.provider, route.env).base_url.strip() != route.base_url:
            return route  # the entry was edited since, so its token is for another server
        return replace(route, api_key=await self._tokens.get(entry.auth, route.env, refused))

    async def _attempt(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Audit and send one request. Plugins hear of it as `model.finished`."""
        route, started = request.route, anyio.current_time()
        provider = await self._provider(route)
        if host := urlsplit(route.base_url).hostname:
            what = {"host": host, "decision": "allow", "purpose": "model", "model": route.model}
            self._audit.record("connection", session_id=request.cache_key, **what)
        finished = protocol.ModelFinished(
            type="model.finished",
            provider=route.provider,
            wire_api=route.wire_api,
            model=route.model,
            session_id=request.cache_key,
            seconds=0,
            error_kind="cancelled",
            usage=None,
        )
        nested = _attempting.get()  # a provider hands its request on to another
        token = _attempting.set(True)
        try:
            response: ModelResponse = await provider.scope.call(
                provider.value.complete, request, on_delta
            )
            finished["error_kind"] = None
            finished["usage"] = cast(protocol.Usage, asdict(response.usage))
            return response
        except HostError as error:
            finished["error_kind"] = error.kind
            raise
        finally:
            finished["seconds"] = anyio.current_time() - started
            _attempting.reset(token)
            if not nested:
                self._kernel.emit(finished)

    async def _provider(self, route: ModelRoute) -> Entry[Provider]:
        if provider := await self._registry.find(PROVIDERS, route.wire_api):
            return provider
        known = ", ".join(sorted(entry.name for entry in self._registry.all(PROVIDERS))) or "none"
        raise NotFound(
            f"No loaded plugin speaks the wire_api {route.wire_api!r} (there are: {known})."
            " Fix config.toml, or see `hostd plugin list`."
        )


def retry_delay(error: ModelError, attempt: int, attempts: int) -> float | None:
    """Seconds until the next attempt, or None to give up."""
    if error.kind not in _TEMPORARY or attempt >= attempts:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= _MAX_RETRY_AFTER else None
    return min(_FIRST_DELAY * 2.0 ** (attempt - 1), _MAX_DELAY) * random.uniform(0.9, 1.1)
