"""One request to a model over HTTP: send it, adapt it if it is refused, and read the stream."""

import math
import re
from collections.abc import Callable, Set
from contextlib import aclosing, suppress
from urllib.parse import SplitResult, urlencode, urlsplit

import anyio

from runtime_bridge import ModelError, ModelRequest, ModelResponse, ModelRoute, OnDelta, Provider

from .assembly import Assembly
from .bodies import Bodies
from .connection import BROKEN, Response
from .failures import Failure, failure_of
from .network import address_of, basic_token, parse_url
from .pool import Pool
from .wire import Concession, Wire

_HEADER_NAME = re.compile(r"[!#-'*+.^-z|~0-9-]+")
_MAX_ERROR_BYTES = 64 * 1024
_LINGER = 1.0
"""Seconds to wait, once the answer is whole, for its usage and for the stream's end."""


class HttpProvider(Provider):
    def __init__(self, wire: Wire, pool: Pool, log: Callable[..., object]) -> None:
        self._wire = wire
        self._bodies = Bodies(wire)
        self._pool = pool
        self._log = log
        self._learned: dict[tuple[str, str, str | None], Set[Concession]] = {}

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        route = request.route
        url = self._url(route)
        server = (route.base_url, route.model, route.reasoning_effort)
        made = self._learned.get(server, frozenset())
        while True:
            try:
                response = await self._ask(url, request, made, on_delta)
            except Failure as failure:
                concession = self._concession(failure, request, made)
                if concession is None:
                    shown = f"{url.scheme}://{url.netloc}{url.path}"
                    raise failure.explain(route, shown) from None
                self._log("request adapted", model=route.model, change=concession.name)
                made = made | {concession}
            else:
                if made:
                    self._learned[server] = {each for each in made if each.lasting}
                return response

    async def _ask(
        self,
        url: SplitResult,
        request: ModelRequest,
        made: Set[Concession],
        on_delta: OnDelta,
    ) -> ModelResponse:
        content = self._bodies.encode(request, made)
        headers = self._headers(request.route, made)
        assembly = self._wire.assembly(request)
        try:
            async with self._pool.post(url, headers, content, request.route) as response:
                if response.status >= 300:
                    raise failure_of(response.status, response.headers, await _head(response))
                await _stream(response, assembly, on_delta)
        except Failure as failure:
            failure.negotiable &= not assembly.blocks  # or its start would be shown twice
            # Once the answer is whole, it no longer matters how the connection ends.
            if not (assembly.complete and failure.kind == "network"):
                raise
        for delta in assembly.close():
            on_delta(delta)
        return assembly.response()

    def _concession(
        self, failure: Failure, request: ModelRequest, made: Set[Concession]
    ) -> Concession | None:
        """One that answers a refusal and changes the request."""
        if not failure.negotiable:
            return None
        sent = self._bodies.encode(request, made)
        for each in self._wire.concessions:
            if each.answers(failure.said) and self._bodies.encode(request, made | {each}) != sent:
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

    def _headers(self, route: ModelRoute, made: Set[Concession]) -> dict[str, str]:
        headers = {
            "content-type": "application/json",
            "accept": "text/event-stream",
            "accept-encoding": "identity",  # A compressing proxy would hold deltas back.
            "user-agent": "hostd",
            **self._wire.headers(route, made),
        }
        if login := basic_token(urlsplit(route.base_url)):
            headers["authorization"] = f"Basic {login}"
        headers |= {name.lower(): value.strip() for name, value in route.headers.items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                what = f"cannot be sent the header {name!r}, for a character that HTTP forbids"
                hint = "Look for a line break or a curly quote in the API key or in http_headers."
                raise Failure("auth", what, hint)
        return headers


async def _stream(response: Response, assembly: Assembly, on_delta: OnDelta) -> None:
    with anyio.CancelScope() as linger:
        async with aclosing(response.body()) as chunks:
            async for chunk in chunks:
                events = assembly.events
                for delta in assembly.feed(chunk):
                    on_delta(delta)
                if assembly.complete and (assembly.events > events or linger.deadline == math.inf):
                    linger.deadline = anyio.current_time() + _LINGER


async def _head(response: Response) -> bytes:
    body = bytearray()
    with suppress(*BROKEN):  # The status alone says more than how its body broke off.
        async with aclosing(response.body()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) >= _MAX_ERROR_BYTES:
                    break
    return bytes(body[:_MAX_ERROR_BYTES])
