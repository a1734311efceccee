"""Kept-alive connections, and all that touches httpx2, which is imported at the first request.

Requests go straight to a transport. A client on top would share cookies between sessions, and log
each URL with the secrets in its query.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import anyio
import anyio.to_thread

from runtime_bridge import ModelRoute

from .failures import Failure
from .network import Egress, address_of, egress_for, parse_url

if TYPE_CHECKING:
    import httpx2

_CONNECT_TIMEOUT = 30.0
_KEEP_ALIVE = 90.0


class Pool:
    def __init__(self) -> None:
        self._transports: dict[Egress, httpx2.AsyncHTTPTransport] = {}
        self._opening = anyio.Lock()
        self._stack = AsyncExitStack()

    async def aclose(self) -> None:
        self._transports.clear()
        await self._stack.aclose()

    @asynccontextmanager
    async def post(
        self, url: SplitResult, headers: Mapping[str, str], content: bytes, route: ModelRoute
    ) -> AsyncIterator[httpx2.Response]:
        """Leaving before the body's end closes the connection, which stops the model."""
        egress = egress_for(url, route.env)
        transport = self._transports.get(egress) or await self._open(egress)
        import httpx2

        timeout = httpx2.Timeout(route.idle_timeout, connect=_CONNECT_TIMEOUT).as_dict()
        try:
            request = httpx2.Request(
                "POST",
                url.geturl(),
                headers=headers,
                content=content,
                extensions={"timeout": timeout},
            )
            response = await transport.handle_async_request(request)
            try:
                yield response
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except httpx2.InvalidURL as error:
            raise Failure("bad_request", "is no valid URL", "Check base_url.") from error
        except (httpx2.RequestError, OSError) as error:
            raise _failure(error, egress, route) from error

    async def _open(self, egress: Egress) -> httpx2.AsyncHTTPTransport:
        async with self._opening:
            if egress not in self._transports:
                # The import and the certificates each take long enough to stall other sessions.
                transport = await anyio.to_thread.run_sync(_transport, egress)
                self._stack.push_async_callback(transport.aclose)
                self._transports[egress] = transport
            return self._transports[egress]


def _transport(egress: Egress) -> httpx2.AsyncHTTPTransport:
    import httpx2

    context = _ssl_context(egress)
    limits = httpx2.Limits(
        max_connections=None, max_keepalive_connections=64, keepalive_expiry=_KEEP_ALIVE
    )
    what = "cannot be reached through the proxy"
    proxy = None
    if egress.proxy:
        if not (url := parse_url(egress.proxy, "http", "https", "socks5", "socks5h")):
            hint = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take an http, https or socks5 URL."
            raise Failure("bad_request", what, hint)
        proxy = httpx2.Proxy(url.geturl(), ssl_context=context if url.scheme == "https" else None)
    try:
        return httpx2.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
    except ImportError:
        raise Failure("bad_request", what, "For SOCKS, run: pip install socksio") from None


def _ssl_context(egress: Egress) -> ssl.SSLContext:
    import httpx2

    if not egress.tls:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, so it loads no certificates.
    ca_file, ca_dir = egress.ca_file, egress.ca_dir
    if not ca_file and not ca_dir:
        return httpx2.create_ssl_context(trust_env=False)
    if ca_file and Path(ca_file).is_dir():  # REQUESTS_CA_BUNDLE may name either.
        ca_file, ca_dir = None, ca_file
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_dir)
    except OSError as error:
        what = f"cannot be verified, since no certificates could be read from {ca_file or ca_dir}"
        hint = "Point SSL_CERT_FILE or REQUESTS_CA_BUNDLE at a PEM file, or unset it."
        raise Failure("bad_request", what, hint, said=error.strerror or "") from None


def _failure(error: Exception, egress: Egress, route: ModelRoute) -> Failure:
    import httpx2

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            hint = "If a private CA signed it, set SSL_CERT_FILE to that CA's certificate."
            said = cause.verify_message
            return Failure("bad_request", "has an untrusted certificate", hint, said=said)
    if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
        hint = "If the model is just slow, raise stream_idle_timeout_ms for its provider."
        return Failure("network", f"was silent for {route.idle_timeout:g} s", hint)
    refused = any(isinstance(cause, ConnectionRefusedError) for cause in causes)
    said = "connection refused" if refused else str(error) or type(error).__name__
    if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return Failure("network", "broke off the connection", said=said)
    if egress.proxy:
        proxy = address_of(urlsplit(egress.proxy))
        what = f"could not be reached through the proxy {proxy}"
        if said.startswith("407"):
            return Failure("auth", what, said=said, status=407)
        return Failure("network", what, "Check the proxy, or add the host to NO_PROXY.", said=said)
    hint = "Check base_url, and that the server is running."
    return Failure("network", "could not be reached", hint, said=said)
