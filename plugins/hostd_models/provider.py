"""One request to a model over HTTP: send it, adapt it if it is rejected, and read the stream."""

import math
import re
from collections.abc import Callable, Set
from contextlib import aclosing, suppress
from urllib.parse import SplitResult, urlencode, urlsplit

import anyio
from httpx2 import Response

from runtime_bridge import ModelError, ModelRequest, ModelResponse, ModelRoute, OnDelta, Provider

from .client import CONNECTION_ERRORS, HttpClient
from .failures import RequestFailure, failure_from_response
from .parser import ResponseParser
from .urls import address_of, basic_token, parse_url
from .wire import WireFormat, Workaround

_HEADER_NAME = re.compile(r"[!#-'*+.^-z|~0-9-]+")
_MAX_ERROR_BYTES = 64 * 1024
_TRAILER_TIMEOUT = 1.0
"""Seconds to wait, once the answer is complete, for its usage and for the stream's end."""


class HttpProvider(Provider):
    """The provider for one wire format. It remembers which workarounds each server needs."""

    def __init__(self, wire: WireFormat, client: HttpClient, log: Callable[..., object]) -> None:
        self._wire = wire
        self._client = client
        self._log = log
        self._known_workarounds: dict[tuple[str, str, str | None], Set[Workaround]] = {}

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        """Stream one response, retrying with a workaround when the server's error calls for one."""
        route = request.route
        url = self._url(route)
        server = (route.base_url, route.model, route.reasoning_effort)
        applied = self._known_workarounds.get(server, frozenset())
        while True:
            try:
                response = await self._send(url, request, applied, on_delta)
            except RequestFailure as failure:
                workaround = self._find_workaround(failure, request, applied)
                if workaround is None:
                    shown = f"{url.scheme}://{url.netloc}{url.path}"
                    raise failure.explain(route, shown) from None
                self._log("request adapted", model=route.model, change=workaround.name)
                applied = applied | {workaround}
            else:
                if applied:
                    self._known_workarounds[server] = {each for each in applied if each.persistent}
                return response

    async def _send(
        self,
        url: SplitResult,
        request: ModelRequest,
        applied: Set[Workaround],
        on_delta: OnDelta,
    ) -> ModelResponse:
        content = self._wire.encode(request, applied)
        headers = self._headers(request.route, applied)
        parser = self._wire.parser(request)
        try:
            async with self._client.post(url, headers, content, request.route) as response:
                if response.status_code >= 300:
                    body = await _error_body(response)
                    raise failure_from_response(response.status_code, response.headers, body)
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

    def _url(self, route: ModelRoute) -> SplitResult:
        base = parse_url(route.base_url, "http", "https")
        if base is None:
            raise ModelError(
                "bad_request",
                f"base_url in [model_providers.{route.provider}] must be an http or https URL, "
                'such as "http://localhost:11434/v1".',
            )
        query = "&".join(filter(None, [base.query, urlencode(route.query)]))
        path = self._wire.path(base.path.rstrip("/"))
        return SplitResult(base.scheme, address_of(base), path, query, "")

    def _headers(self, route: ModelRoute, applied: Set[Workaround]) -> dict[str, str]:
        headers = {
            "content-type": "application/json",
            "accept": "text/event-stream",
            "accept-encoding": "identity",  # A compressing proxy would hold deltas back.
            "user-agent": "hostd",
            **self._wire.headers(route, applied),
        }
        if login := basic_token(urlsplit(route.base_url)):
            headers["authorization"] = f"Basic {login}"
        headers |= {name.lower(): value.strip() for name, value in route.headers.items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                summary = f"was not called: the header {name!r} has a character that HTTP forbids"
                hint = "Look for a line break or a curly quote in the API key or in http_headers."
                raise RequestFailure("auth", summary, hint)
        return headers


async def _stream(response: Response, parser: ResponseParser, on_delta: OnDelta) -> None:
    with anyio.CancelScope() as linger:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                events = parser.events
                for delta in parser.feed(chunk):
                    on_delta(delta)
                if parser.complete and (parser.events > events or linger.deadline == math.inf):
                    linger.deadline = anyio.current_time() + _TRAILER_TIMEOUT


async def _error_body(response: Response) -> bytes:
    body = bytearray()
    with suppress(*CONNECTION_ERRORS):  # The status matters more than a broken body.
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) >= _MAX_ERROR_BYTES:
                    break
    return bytes(body[:_MAX_ERROR_BYTES])
