"""The `local` provider: starts a model's server, and sends requests through the `chat` provider."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import anyio
from pydantic import BaseModel, Field

from runtime_bridge import (
    HostError,
    ModelError,
    ModelInfo,
    ModelRequest,
    ModelResponse,
    ModelRoute,
    Models,
    OnDelta,
    Price,
    Provider,
    RuntimeBridge,
)

from . import sources
from .children import Child
from .presets import DEFAULT, PRESETS, ModelPreset, preset_of, simplified
from .server import LlamaServer, ServerOptions
from .sources import HubModel

DEFAULT_WINDOW = 8192
EXTRA_MODULES = ("xllamacpp", "gguf", "numpy", "huggingface_hub")
HUB_VARIABLES = re.compile(
    r"HOME|XDG_CACHE_HOME|(HF|HUGGING_FACE|SSL_CERT)_\w+|(?i:(http|https|all|no)_proxy)"
)
SIZE_TIMEOUT = 10.0
FREE = (Price(input=0, output=0),)
WINDOW_HINT = "To raise it, set model_context_window in config.toml."


class Settings(BaseModel):
    """`[plugins.local]` in config.toml."""

    cache_dir: str | None = Field(None, description="Where downloaded models are kept.")
    idle_seconds: float = Field(300, gt=0, description="How long an unused model stays in memory.")
    threads: int | None = Field(None, ge=1, le=512, description="Processor threads for the model.")


class LocalProvider(Provider):
    """Serves models on this machine, with one llama.cpp server for each model in use."""

    def __init__(self, bridge: RuntimeBridge, models: Models, settings: Settings) -> None:
        self._bridge = bridge
        self._models = models
        self._settings = settings
        self._servers: dict[ServerOptions, LlamaServer] = {}

    async def describe(self, route: ModelRoute) -> ModelInfo:
        """Return the model's window, and the question to ask first if it needs a download."""
        source = source_of(route)
        consent = None
        if isinstance(source, HubModel) and not source.stored(cache := self._cache(route)):
            size = await self._download_size(source, route)
            consent = f"Download {source.repository} ({size}) from Hugging Face to {cache}?"
        preset = preset_of(source)
        return ModelInfo(
            context_window=window_of(route),
            prices=FREE,
            window_hint=WINDOW_HINT,
            notice=preset.notice if preset else None,
            consent=consent,
        )

    async def list_models(self, route: ModelRoute) -> Mapping[str, ModelInfo]:
        """Return the models that hostd knows by name."""
        info = ModelInfo(context_window=window_of(route), prices=FREE, window_hint=WINDOW_HINT)
        return {preset.repository: info for preset in PRESETS}

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Download and load the model if needed, and then stream its response."""
        route = request.route
        source = source_of(route)
        path = await self._file(source, route, on_delta)
        if preset := preset_of(source):
            request = replace(request, tools=[simplified(tool) for tool in request.tools])
        async with self._server(path, preset, window_of(route)).use(on_delta) as endpoint:
            # No env, so that no proxy comes between the daemon and its own child.
            served = ModelRoute(
                provider=route.provider,
                wire_api="chat",
                model=path.stem,
                base_url=endpoint.url,
                api_key=endpoint.key,
                context_window=window_of(route),
                # A small model can repeat itself until the window is full.
                max_output_tokens=route.max_output_tokens or window_of(route) // 4,
                idle_timeout=route.idle_timeout,
                max_retries=0,
                info=route.info,
            )
            return await self._models.complete(replace(request, route=served), on_delta)

    def _server(self, path: Path, preset: ModelPreset | None, window: int) -> LlamaServer:
        options = ServerOptions(str(path), window, self._settings.threads)
        if preset:
            options = replace(options, template=preset.template, temperature=0.0)
        if options not in self._servers:
            self._servers[options] = LlamaServer(self._bridge, options, self._settings.idle_seconds)
        return self._servers[options]

    async def _file(self, source: Path | HubModel, route: ModelRoute, on_delta: OnDelta) -> Path:
        if isinstance(source, Path):
            return source
        cache = self._cache(route)
        while not (path := source.stored(cache)):
            await self._fetch(source, route, source.folder(cache), on_delta)
        return path

    async def _download_size(self, source: HubModel, route: ModelRoute) -> str:
        if preset := preset_of(source):
            return format_size(preset.download_bytes)
        with anyio.move_on_after(SIZE_TIMEOUT):
            try:
                return format_size(await self._fetch(source, route, None, lambda delta: None))
            except ModelError as error:
                if error.kind != "network":
                    raise
        return "of unknown size"

    async def _fetch(
        self, source: HubModel, route: ModelRoute, folder: Path | None, on_delta: OnDelta
    ) -> int:
        job = asdict(source) | {"folder": folder and str(folder)}
        async with self._bridge.child("download") as scope:
            child = await Child.start(scope, "fetch", job, hub_variables(env_of(route)))
            return int(await child.result(f"Could not get {source.repository}", on_delta))

    def _cache(self, route: ModelRoute) -> Path:
        return sources.cache_of(env_of(route), self._settings.cache_dir)


def source_of(route: ModelRoute) -> Path | HubModel:
    """Return the route's model file or repository. Raise if it cannot be served."""
    if not all(find_spec(module) for module in EXTRA_MODULES):
        raise HostError(
            "The built-in model needs hostd's `local` extra. In hostd's checkout run "
            "`make install`, or `pip install '.[local]'`. To use a hosted model instead, "
            "set OPENAI_API_KEY or ANTHROPIC_API_KEY.",
            kind="missing_extra",
        )
    source = sources.parse(route.model or DEFAULT.repository, sources.home_of(env_of(route)))
    if isinstance(source, Path) and not os.path.isfile(source):  # noqa: PTH113 (it never raises)
        raise ModelError("bad_request", f"There is no model file at {source}.")
    return source


def env_of(route: ModelRoute) -> Mapping[str, str]:
    """Return the session's environment, or the daemon's if the route has none."""
    return route.env or os.environ


def window_of(route: ModelRoute) -> int:
    """Return the context window, in tokens."""
    return route.context_window or DEFAULT_WINDOW


def hub_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Select the environment variables that a download needs."""
    wanted = {name: value for name, value in env.items() if HUB_VARIABLES.fullmatch(name)}
    return {"HF_HUB_DISABLE_TELEMETRY": "1"} | wanted


def format_size(size: int) -> str:
    """Format a number of bytes as GB or MB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
