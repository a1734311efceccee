"""One request to a model over HTTP: send it, adapt it if it is rejected, and read the stream."""

import math
from collections.abc import Callable, Mapping, Set
from contextlib import aclosing
from dataclasses import replace

import anyio
from httpx2 import Response

from runtime_bridge import (
    Image,
    ModelInfo,
    ModelRequest,
    ModelResponse,
    ModelRoute,
    OnDelta,
    Provider,
)

from . import chat, ollama
from .client import HttpClient
from .endpoint import Endpoint, raise_for_status
from .failures import RequestFailure
from .parser import SMALL_WINDOW, ResponseParser
from .refused_images import RefusedImages, blames_an_image
from .servers import Servers
from .wire import WireFormat, Workaround

_TRAILER_TIMEOUT = 1.0
"""Seconds to wait, once the answer is complete, for its usage and for the stream's end."""


class HttpProvider(Provider):
    """The provider for one wire format. It remembers which workarounds each server needs."""

    def __init__(self, wire: WireFormat, client: HttpClient, log: Callable[..., object]) -> None:
        self._wire = wire
        self._encoding = anyio.Lock()
        self._client = client
        self._log = log
        self._known_workarounds: dict[tuple[str, str, str | None], Set[Workaround]] = {}
        self._refused_images = RefusedImages()
        self._servers = Servers()

    async def describe(self, route: ModelRoute) -> ModelInfo:
        """Ask a nearby server about the model. For a distant one, use its last answer."""
        endpoint = Endpoint(self._wire, self._client, route)
        if endpoint.is_plain:
            await self._servers.get(endpoint)
        return self._info(endpoint)

    async def prepare(self, route: ModelRoute) -> ModelInfo:
        """Ask the server about the model, after loading it if the server is Ollama."""
        endpoint = Endpoint(self._wire, self._client, route)
        if (await self._servers.get(endpoint)).is_ollama:
            await ollama.load(endpoint)
            await self._servers.get(endpoint)
        return self._info(endpoint)

    async def list_models(self, route: ModelRoute) -> Mapping[str, ModelInfo]:
        """Ask the server for its models."""
        endpoint = Endpoint(self._wire, self._client, route)
        try:
            return (await self._servers.ask(endpoint)).for_chat()
        except RequestFailure as failure:
            raise endpoint.explain(failure, endpoint.models_url) from None

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Stream one response, adapting the request where the server's error calls for it."""
        endpoint = Endpoint(self._wire, self._client, request.route)
        server = self._servers.last_told(endpoint)
        unloaded = server.is_ollama and not server.info(request.route.model).context_window
        if unloaded or self._servers.was_unreached(endpoint):  # which may have changed by now
            await self.prepare(request.route)
        try:
            return await self._adapt_until_accepted(endpoint, request, on_delta)
        except RequestFailure as failure:
            raise endpoint.explain(failure, endpoint.url) from None

    def _info(self, endpoint: Endpoint) -> ModelInfo:
        model = endpoint.route.model
        info = self._servers.last_told(endpoint).info(model)
        if info.window_hint and (window := info.context_window or math.inf) <= SMALL_WINDOW:
            notice = f"{model} has a window of only {window:,} tokens. {info.window_hint}"
            return replace(info, notice=notice)
        return info

    async def _adapt_until_accepted(
        self, endpoint: Endpoint, request: ModelRequest, on_delta: OnDelta
    ) -> ModelResponse:
        route = request.route
        server = (route.base_url, route.model, route.reasoning_effort)
        applied = self._known_workarounds.get(server, frozenset())
        suspects = self._refused_images.suspects(request)
        left_out: Set[Image] = frozenset()
        while True:
            adapted = self._refused_images.leave_out(request, left_out)
            try:
                response = await self._send(endpoint, adapted, applied, on_delta)
            except RequestFailure as failure:
                about_images = failure.adaptable and blames_an_image(failure.detail)
                if workaround := self._find_workaround(failure, adapted, applied):
                    applied, change = applied | {workaround}, workaround.name
                elif about_images and (left_out := next(suspects, frozenset())):
                    change = "images left out"
                else:
                    raise
                self._log("request adapted", model=route.model, change=change)
            else:
                self._refused_images.remember(request, left_out)
                if applied:
                    self._known_workarounds[server] = {each for each in applied if each.persistent}
                return response

    async def _send(
        self, endpoint: Endpoint, request: ModelRequest, applied: Set[Workaround], on_delta: OnDelta
    ) -> ModelResponse:
        server = self._servers.last_told(endpoint)
        if server.is_ollama and (window := server.info(request.route.model).context_window):
            request = await ollama.fitted(
                endpoint, request, chat.WIRE.build(request, applied), window
            )
        async with self._encoding:  # one long history in each tick of the loop, not all at once
            content = self._wire.encode(request, applied)
        headers = endpoint.headers("text/event-stream", applied)
        parser = self._wire.parser(request)
        try:
            async with self._client.send(endpoint.url, headers, content, request.route) as response:
                await raise_for_status(response)
                await _stream(response, parser, on_delta)
        except RequestFailure as failure:
            failure.adaptable &= not parser.blocks  # or its start would be shown twice
            # Once the answer is complete, it no longer matters how the connection ends.
            if not (parser.complete and failure.kind == "network"):
                raise
        for delta in parser.close():
            on_delta(delta)
        return parser.response()

    def _find_workaround(
        self, failure: RequestFailure, request: ModelRequest, applied: Set[Workaround]
    ) -> Workaround | None:
        """Return a workaround that matches the error and would change the request."""
        if not failure.adaptable:
            return None
        sent = self._wire.encode(request, applied)
        for each in self._wire.workarounds:
            if (
                each.matches(failure.detail)
                and self._wire.encode(request, applied | {each}) != sent
            ):
                return each
        return None


async def _stream(response: Response, parser: ResponseParser, on_delta: OnDelta) -> None:
    with anyio.CancelScope() as linger:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                events = parser.events
                for delta in parser.feed(chunk):
                    on_delta(delta)
                if parser.complete and (parser.events > events or linger.deadline == math.inf):
                    linger.deadline = anyio.current_time() + _TRAILER_TIMEOUT
