"""What is known about each model, from its server, the config, past refusals and the catalogue."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter

from runtime_bridge import HostError, ModelInfo, ModelRoute, Price, Usage, write_atomically

from ..config.schema import Config
from ..config.store import ConfigStore
from ..offload import in_process
from .catalogue import look_up

REFUSAL_SECONDS = 30 * 86_400
"""How long a window that a refusal named is remembered. Providers do raise their limits."""


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True)

    context_window: PositiveInt | None = None
    prices: tuple[Price, ...] = ()
    expires: float = 0


class KnownModels:
    """Completes what providers say about models. What it finds out is cached in one file."""

    def __init__(self, file: Path, config: ConfigStore) -> None:
        self._config = config
        self._file = file
        self._entries: dict[str, _Entry] = {}
        with suppress(OSError, ValueError):
            stored = file.read_bytes()
            self._entries = TypeAdapter(dict[str, _Entry]).validate_json(stored)

    async def complete(
        self, route: ModelRoute, told: Mapping[str, ModelInfo], config: Config
    ) -> dict[str, ModelInfo]:
        """Fill in the window and the price of each of a server's models."""
        await self._consult_catalogue(route.base_url, told)
        return {
            name: self._merged(replace(route, model=name), info, config)
            for name, info in told.items()
        }

    def note_refusal(self, route: ModelRoute, window: int) -> None:
        """Remember the window that a server named when it refused a request."""
        entry = _Entry(context_window=window, expires=time.time() + REFUSAL_SECONDS)
        self._store({self._refusal_key(route): entry})

    def _merged(self, route: ModelRoute, told: ModelInfo, config: Config) -> ModelInfo:
        listed = self._get(_key(route.base_url, route.model)) or _Entry()
        refusal = self._get(self._refusal_key(route)) or _Entry()
        # A server that the user runs tells the window in force, and may have restarted since.
        refused_at = None if told.context_window and told.window_hint else refusal.context_window
        configured = config.model_context_window
        set_by_session = configured != self._config.current.model_context_window
        named = config.model in (None, route.model, f"{route.provider}:{route.model}")
        limits = [told.context_window, refused_at, configured if named or set_by_session else None]
        window = min(filter(None, limits), default=listed.context_window or configured)
        prices = told.prices or listed.prices
        provider = config.model_providers.get(route.provider)
        if provider and (own := provider.prices.get(route.model)):
            prices = (Price(**own.model_dump(include=set(type(own).model_fields))),)
        return replace(told, context_window=window, prices=prices)

    async def _consult_catalogue(self, base_url: str, told: Mapping[str, ModelInfo]) -> None:
        names = [
            name
            for name, info in told.items()
            if not (info.window_hint or (info.prices and info.context_window))
            and _may_be_listed(base_url, name)
            and not self._get(_key(base_url, name))
        ]
        if names:
            url = urlsplit(base_url)
            without_secrets = f"{url.scheme}://{url.hostname}{url.path}"
            found = await in_process(look_up, without_secrets, names)
            pairs = zip(names, found, strict=True)
            self._store({_key(base_url, name): _Entry(**entry) for name, entry in pairs})

    def _refusal_key(self, route: ModelRoute) -> str:
        """Changing `model_context_window` in config.toml makes hostd forget a refusal."""
        configured = self._config.current.model_context_window
        return _key(route.base_url, f"{route.model} refused with {configured}")

    def _get(self, key: str) -> _Entry | None:
        entry = self._entries.get(key)
        return entry if entry and entry.expires > time.time() else None

    def _store(self, entries: Mapping[str, _Entry]) -> None:
        self._entries = {key: e for key, e in self._entries.items() if self._get(key)} | {**entries}
        text = TypeAdapter(dict[str, _Entry]).dump_json(self._entries).decode()
        with suppress(HostError, OSError):  # all of it can be found out again
            write_atomically(self._file, text)


def priced(usage: Usage, prices: tuple[Price, ...]) -> Usage:
    """Return a request's usage with its cost, unless the server stated that or no usage at all."""
    tiers = [price for price in prices if usage.input_tokens > price.above]
    if usage.cost is not None or not tiers:
        return usage
    price = max(tiers, key=lambda price: price.above)
    uncached = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    amounts = (
        (uncached, price.input),
        (usage.cached_tokens, price.cached),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    )
    dollars = sum(count * (price.input if rate is None else rate) for count, rate in amounts)
    return replace(usage, cost=dollars / 1e6)


def _may_be_listed(base_url: str, name: str) -> bool:
    """A plain word at a server without TLS is an alias that its owner made up."""
    return bool(base_url and name) and not (name.isalpha() and base_url.startswith("http:"))


def _key(base_url: str, name: str) -> str:
    """The URL is hashed, since it may hold a password."""
    return f"{hashlib.sha256(base_url.encode(errors='replace')).hexdigest()[:16]} {name!a}"
