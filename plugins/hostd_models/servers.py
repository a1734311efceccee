"""Asks a server which models it has, and what their windows, output limits and prices are.

Every server has `/models`, but each puts these under other names, or on a page of its own.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from runtime_bridge import ModelInfo, Price

from . import ollama
from .endpoint import Endpoint
from .failures import RequestFailure
from .parser import token_count
from .wire import Json

TIMEOUT = 5.0
KEPT_SECONDS = 3_600.0

FREE = (Price(input=0, output=0),)
_WINDOW_FIELDS = (
    ("max_input_tokens",),  # Anthropic
    ("max_model_len",),  # vLLM
    ("meta", "n_ctx"),  # llama.cpp
    ("context_length",),  # OpenRouter
    ("context_window",),  # Groq
    ("max_context_length",),  # Mistral
)
_OUTPUT_FIELDS = (("max_tokens",), ("top_provider", "max_completion_tokens"))
_PRICE_FIELDS = {
    "input": "prompt",
    "output": "completion",
    "cached": "input_cache_read",
    "cache_write": "input_cache_write",
}
_MAX_RATE = 5_000
"""Dollars for a million tokens. A server that seems to ask for more counts in another unit."""
_LLAMA_CPP = ModelInfo(
    prices=FREE, window_hint="To raise it, start llama-server with a larger --ctx-size."
)
_VLLM = ModelInfo(window_hint="To raise it, start vLLM with a larger --max-model-len.")
_LM_STUDIO = ModelInfo(
    prices=FREE,
    window_hint="To raise it, load the model in LM Studio with a larger context length.",
)
_OLLAMA = ModelInfo(prices=FREE, window_hint=ollama.WINDOW_HINT)
_NOT_FOR_CHAT = re.compile(r"embed|whisper|\btts\b|dall-e|moderation|transcribe|realtime|gpt-image")


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """What one server has told."""

    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    default: ModelInfo = field(default_factory=ModelInfo)
    """For a name that it does not list. llama.cpp serves its one model under any name."""
    is_ollama: bool = False

    def info(self, model: str) -> ModelInfo:
        """Return what it told about one model."""
        same = (info for name, info in self.models.items() if _in_full(name) == _in_full(model))
        return self.models.get(model) or next(same, self.default)

    def for_chat(self) -> dict[str, ModelInfo]:
        """Return its models, without those that cannot hold a conversation."""
        return {name: info for name, info in self.models.items() if not _NOT_FOR_CHAT.search(name)}


class Servers:
    """Asks servers, and keeps the answers. One that the user runs is asked anew for each turn."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[ServerFacts, float]] = {}
        self._unreached: set[str] = set()

    def last_told(self, endpoint: Endpoint) -> ServerFacts:
        """Return a server's last answer, without asking."""
        return self._kept.get(endpoint.route.base_url, (ServerFacts(), 0))[0]

    def was_unreached(self, endpoint: Endpoint) -> bool:
        """Whether the last attempt to ask a server failed for want of a connection."""
        return endpoint.route.base_url in self._unreached

    async def get(self, endpoint: Endpoint) -> ServerFacts:
        """Return what a server tells. A failure is left for the model request to report."""
        if anyio.current_time() >= self._kept.get(endpoint.route.base_url, (None, 0))[1]:
            with suppress(RequestFailure):
                return await self.ask(endpoint)
        return self.last_told(endpoint)

    async def ask(self, endpoint: Endpoint) -> ServerFacts:
        """Ask a server now. Raises `RequestFailure` if it does not answer."""
        key, expires = endpoint.route.base_url, anyio.current_time() + KEPT_SECONDS
        self._unreached.discard(key)
        with anyio.move_on_after(TIMEOUT):
            try:
                server = await _ask(endpoint)
            except RequestFailure as failure:
                if failure.kind == "network":
                    self._unreached.add(key)
                raise
            own = any(info.window_hint for info in (server.default, *server.models.values()))
            self._kept[key] = server, 0 if own else expires
            return server
        if not self.last_told(endpoint).default.window_hint:  # so that it delays no other turn
            self._kept[key] = self.last_told(endpoint), anyio.current_time() + 60
        raise RequestFailure("network", f"did not list its models within {TIMEOUT:g} s")


async def _ask(endpoint: Endpoint) -> ServerFacts:
    entries = _entries(await endpoint.get(endpoint.models_url), "data", "id")
    models = {name: _info(entry) for name, entry in entries.items()}
    owners = {str(entry.get("owned_by")) for entry in entries.values()}
    if "vllm" in owners:
        return ServerFacts(
            {name: _like(_VLLM, info.context_window) for name, info in models.items()}
        )
    if "llamacpp" not in owners and any(info.context_window for info in models.values()):
        return ServerFacts(models)
    if not endpoint.is_plain and not owners & {"llamacpp", "library", "organization_owner"}:
        return ServerFacts(models)

    async def page(path: str) -> Json:
        try:
            return await endpoint.get(endpoint.beside(path))
        except RequestFailure:
            return {}

    if "llamacpp" not in owners:
        if "models" in (running := await page("/api/ps")):
            loaded = {_in_full(n): e for n, e in _entries(running, "models", "name").items()}
            for name in list(models or loaded):
                window = token_count(loaded.get(_in_full(name)), "context_length")
                in_cloud = name.endswith("cloud")  # for which Ollama is only a relay
                models[name] = ModelInfo() if in_cloud else _like(_OLLAMA, window)
            return ServerFacts(models, _OLLAMA, is_ollama=True)
        if listed := _entries(await page("/api/v0/models"), "data", "id"):
            windows = {name: token_count(e, "loaded_context_length") for name, e in listed.items()}
            return ServerFacts({name: _like(_LM_STUDIO, size) for name, size in windows.items()})
    window = token_count(await page("/props"), "default_generation_settings", "n_ctx")
    if window or "llamacpp" in owners:
        models = {name: _like(_LLAMA_CPP, window or i.context_window) for name, i in models.items()}
        return ServerFacts(models, _like(_LLAMA_CPP, window))
    return ServerFacts(models)


def _in_full(name: str) -> str:
    """Ollama ignores letter case, and takes `latest` for a missing tag."""
    return (name if ":" in name else f"{name}:latest").lower()


def _like(kind: ModelInfo, window: int | None) -> ModelInfo:
    return replace(kind, context_window=window if window and window > 0 else None)


def _entries(page: Json, listing: str, name: str) -> dict[str, Json]:
    entries = page[listing] if isinstance(page.get(listing), list) else []
    return {e[name]: e for e in entries if isinstance(e, dict) and isinstance(e.get(name), str)}


def _info(entry: Json) -> ModelInfo:
    def first(paths: tuple[tuple[str, ...], ...]) -> int | None:
        return next((count for path in paths if (count := token_count(entry, *path)) > 0), None)

    pricing = entry.get("pricing")
    return ModelInfo(
        context_window=first(_WINDOW_FIELDS),
        max_output_tokens=first(_OUTPUT_FIELDS),
        prices=_prices(pricing),
        reports_cost=isinstance(pricing, dict) and "prompt" in pricing,
    )


def _prices(pricing: Any) -> tuple[Price, ...]:
    """Read OpenRouter's dollars for one token. A negative price depends on the model it picks."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        prices = []
        for tier in (pricing, *(pricing | each for each in pricing.get("overrides") or ())):
            given = {own: tier.get(name) for own, name in _PRICE_FIELDS.items()}
            rates = {own: float(rate) * 1e6 for own, rate in given.items() if rate is not None}
            if not all(0 <= rate <= _MAX_RATE for rate in rates.values()):
                return ()
            if (above := token_count(tier, "min_prompt_tokens")) or tier is pricing:
                prices.append(Price(above=above, **rates))
        return tuple(prices)
    return ()
