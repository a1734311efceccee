"""The HTTP transports. Every request is checked against host rules, and every body is bounded."""

import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from .launch import GRACE, MAX_MESSAGE, Lost, ServerLaunch

_TIMEOUT = httpx2.Timeout(30, read=None)  # a quiet stream is fine, and each call has its own limit
_NO_SESSION = re.compile(rb"(?i)session[ _-]?id|server not initialized")


class HttpTransport:
    """The streamable HTTP or SSE transport to one server."""

    def __init__(
        self, launch: ServerLaunch, on_lost: Callable[[Lost], None] = lambda _: None
    ) -> None:
        assert launch.entry.url
        self.url = launch.entry.url
        self.refusal: int | None = None
        """The HTTP status of the last POST, if it failed. The SDK does not expose it."""
        self.cause = "It closed the connection."
        self._launch = launch
        self._on_lost = on_lost
        self._fatal: list[int] = []

    def client(self, auth: httpx2.Auth | None = None) -> httpx2.AsyncClient:
        """Return a client without the entry's headers, which an OAuth server must not see."""
        hooks: dict[str, Any] = {"request": [self._before], "response": [self._after]}
        return httpx2.AsyncClient(auth=auth, timeout=_TIMEOUT, event_hooks=hooks, verify=self._tls)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """One shared context: creating it is slow, and OAuth makes a client for each request."""
        return httpx2.create_ssl_context()

    @asynccontextmanager
    async def streams(self, transport: str, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
        client = self.client(auth)
        client.headers.update(self._launch.entry.http_headers)
        if transport == "sse":
            # After a rejected message the SDK silently stops sending. OAuth handles 401 and 403.
            self._fatal = [code for code in range(400, 600) if not (auth and code in (401, 403))]
            async with sse_client(
                self.url,
                httpx_client_factory=lambda *_, **__: client,
                max_sse_event_size=MAX_MESSAGE,
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(
                    self.url, http_client=client, max_sse_event_size=MAX_MESSAGE
                ) as streams,
            ):
                yield streams

    async def _before(self, request: httpx2.Request) -> None:
        self._launch.check_host(str(request.url))
        self._launch.variables.hide(request.headers.get("Authorization", "").rpartition(" ")[2])
        request.headers["Accept-Encoding"] = "identity"  # so that the bound holds
        if request.method == "DELETE":  # ending the session must not delay closing
            request.extensions["timeout"] = httpx2.Timeout(GRACE / 2).as_dict()

    async def _after(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.refusal = response.status_code if response.is_error else None
            if self.refusal in self._fatal:
                self._on_lost(lost := Lost(f"It refused a message (HTTP {self.refusal})."))
                raise lost
        if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream)
            if await _has_lost_the_session(response):
                response.status_code = 404


async def _has_lost_the_session(response: httpx2.Response) -> bool:
    """Detect an expired session. The specification says 404, but many servers answer 400."""
    in_doubt = response.status_code == 400 and "mcp-session-id" in response.request.headers
    return in_doubt and bool(_NO_SESSION.search(await response.aread()))


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE:
                raise Lost(f"It sent a message of more than {MAX_MESSAGE >> 20} MiB.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
