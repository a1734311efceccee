"""Sends model requests. Retrying is done here, so that every provider gets it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
    protocol,
)
from runtime_bridge.kernel import PROVIDERS, Entry, Scope

from ..audit.trail import AuditTrail
from ..config.credentials import CredentialStore
from ..config.redaction import redacted
from ..config.schema import Config
from ..config.store import ConfigStore
from ..policy import admin_limits
from ..policy.store import PolicyStore
from ..sessions.destination import Destination
from .images import MAX_IMAGES, ScaledImages, images_of, share_of_limit
from .known import KnownModels, priced
from .retries import Retries
from .routes import FALLBACK, KNOWN, Choice, destination, provider_config, providers_in_use, resolve
from .tokens import CommandTokens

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
        known: KnownModels,
    ) -> None:
        self._kernel = scope.kernel
        self._registry = scope.kernel.registry
        self._config = config
        self._credentials = credentials
        self._tokens = tokens
        self._policies = policies
        self._audit = audit
        self._known = known
        self._images = ScaledImages()
        self._have_answered: set[str] = set()

    async def describe(
        self, choice: Choice, env: Mapping[str, str], *, prepare: bool = False
    ) -> ModelRoute:
        """Resolve a choice to a route, with all that is known about its model.

        With `prepare`, a request is about to follow, so the provider may load the model.
        """
        config = choice.config or self._config.refresh()
        route, notice = await self._resolve(config, choice, env)
        provider = await self._provider(route)
        ask = provider.value.prepare if prepare else provider.value.describe
        told = await provider.scope.call(ask, route)
        info = (await self._known.complete(route, {route.model: told}, config))[route.model]
        limit = route.max_output_tokens
        return replace(
            route,
            context_window=info.context_window,
            max_output_tokens=limit and min(limit, info.max_output_tokens or limit),
            info=replace(info, notice=info.notice or notice),
        )

    async def list_models(self, names: Sequence[str], env: Mapping[str, str]) -> protocol.ModelList:
        """Ask some providers, side by side, which models they have."""
        found: dict[str, Mapping[str, ModelInfo]] = {name: {} for name in names}
        problems: list[str] = []

        async def ask(name: str) -> None:
            try:
                found[name] = await self._models_of(name, env, problems)
            except HostError as error:
                problems.append(str(error))

        async with anyio.create_task_group() as tasks:
            for name in found:
                tasks.start_soon(ask, name)
        models: list[protocol.ListedModel] = [
            {"provider": name, "model": model, "context_window": info.context_window}
            for name, listed in found.items()
            for model, info in listed.items()
        ]
        return {"models": models, "problems": problems}

    def ensure_provider(self, name: str) -> None:
        """Raise `HostError` unless there is a provider of that name."""
        provider_config(self._config.refresh(), name, {})

    def in_use(self, choice: Choice, env: Mapping[str, str]) -> list[str]:
        """The provider that a choice leads to, and then the others that the user has set up."""
        config = self._config.refresh()
        names = providers_in_use(config, env, lambda name: self._credentials.get(name, env))
        with suppress(HostError):
            return [self.destination(choice, env).provider, *names]
        return [config.model_provider, *names] if config.model_provider else names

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
        """Send a request, retry temporary failures, and put a price on the response."""
        on_delta, route = on_delta or (lambda delta: None), request.route
        if share_of_limit(images_of(request.surface)) > 1:
            message = f"The request has too many images: {MAX_IMAGES} small or 8 large ones fit."
            raise ModelError("window_exceeded", message)
        if not _attempting.get():
            request = replace(request, surface=await self._images.apply(request.surface))
        retries = Retries(route, route.base_url in self._have_answered)
        while True:
            try:
                return await self._signed_attempt(request, on_delta)
            except ModelError as error:
                if error.context_window and not _attempting.get():
                    self._known.note_refusal(route, error.context_window)
                on_delta(retry := retries.after(error, anyio.current_time()))
            await anyio.sleep(retry.delay)

    async def _resolve(
        self, config: Config, choice: Choice, env: Mapping[str, str]
    ) -> tuple[ModelRoute, str | None]:
        """Return a route that the policy allows, and a notice if it was chosen for the user."""
        route, notice = resolve(config, choice, env, lambda name: self._credentials.get(name, env))
        policy = self._policies.administrators()
        policy.ensure_readable()
        admin_limits.admit_provider(policy, route)
        return await self._with_token(route), notice

    async def _models_of(
        self, name: str, env: Mapping[str, str], problems: list[str]
    ) -> Mapping[str, ModelInfo]:
        """Return a provider's models. If it has no list, return the one that is its default."""
        config, default = self._config.current, ""
        with suppress(HostError):
            default = self.destination(Choice(provider=name), env).model
        with suppress(HostError):
            if (usual := self.destination(Choice(), env)).provider == name:
                default = usual.model
        route, _ = await self._resolve(config, Choice(f"{name}:{default or 'any'}", name), env)
        provider = await self._provider(route)
        self._audit_connection(route, "model list")
        told: Mapping[str, ModelInfo] = {}
        try:
            told = await provider.scope.call(provider.value.list_models, route)
        except ModelError as error:
            problems.append(str(error))
        told = told or ({default: ModelInfo()} if default else {})
        return await self._known.complete(route, told, config)

    def _audit_connection(self, route: ModelRoute, purpose: str, **more: str | None) -> None:
        if host := urlsplit(route.base_url).hostname:
            more |= route.audited
            secrets = list(filter(None, [more.pop("secret", None)]))
            what = {"host": host, "decision": "allow", "purpose": purpose, "secrets": secrets}
            self._audit.record("connection", **what, **more)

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
        self._audit_connection(route, "model", session_id=request.cache_key, model=route.model)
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
            response = replace(response, usage=priced(response.usage, route.info.prices))
            if route.base_url and not nested:
                self._have_answered.add(route.base_url)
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
