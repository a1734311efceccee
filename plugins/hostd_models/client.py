"""Sends requests with httpx2, through the session's proxy and with the session's certificates.

It uses httpx2's transports and not its client, which would share cookies between sessions.
"""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import anyio
import anyio.to_thread
import httpx2
from socksio import SOCKSError

from runtime_bridge import ModelRoute, proxy_for

from .failures import RequestFailure
from .urls import address_of, parse_url

CONNECTION_ERRORS = (httpx2.RequestError, OSError, SOCKSError)

_CONNECT_TIMEOUT = 30.0
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=60)
# OpenSSL's names for a reply in plain HTTP, before version 3.2 and since.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
# How httpx2's message for a refused proxy login starts. It has no error class for that.
_LOGIN_REFUSED = ("401", "407", "Requested ", "Invalid username")


@dataclass(frozen=True, slots=True)
class _Network:
    """The network settings of a request. Requests with equal settings share connections."""

    proxy: str | None = field(repr=False)
    tls: bool
    ca_file: str | None
    ca_dir: str | None


class HttpClient:
    """Owns the connections to model servers, with one pool for each set of network settings."""

    def __init__(self) -> None:
        self._transports: dict[_Network, httpx2.AsyncHTTPTransport] = {}
        self._creating = anyio.Lock()

    async def aclose(self) -> None:
        """Close all connections."""
        for transport in self._transports.values():
            await transport.aclose()

    @asynccontextmanager
    async def send(
        self, url: SplitResult, headers: Mapping[str, str], content: bytes | None, route: ModelRoute
    ) -> AsyncIterator[httpx2.Response]:
        """Post `content`, or get the URL, and stream the response. Raises `RequestFailure`.

        Leaving the block before the body ends closes the connection, which stops the model.
        """
        network = _network(url, route.env)
        if url.scheme == "http" and (network.proxy or "").lower().startswith("http"):
            # Some proxies parse only a connection's first request. They would forward the next
            # one unchanged, with the proxy's password in it.
            headers = {**headers, "connection": "close"}
        timeout = httpx2.Timeout(route.idle_timeout, connect=_CONNECT_TIMEOUT).as_dict()
        method = "GET" if content is None else "POST"
        request = httpx2.Request(method, url.geturl(), headers=headers, content=content)
        request.extensions = {"timeout": timeout, "trace": _socks_cleanup()}
        transport = await self._transport(network)
        try:
            async with aclosing(await transport.handle_async_request(request)) as response:
                yield response
        except (httpx2.ReadTimeout, httpx2.WriteTimeout) as error:
            hint = "If the model is just slow, raise stream_idle_timeout_ms for its provider."
            raise RequestFailure(
                "network", f"was silent for {route.idle_timeout:g} s", hint
            ) from error
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, SOCKSError) as error:
            raise _connect_failure(_root_cause(error), network.proxy) from error
        except CONNECTION_ERRORS as error:
            detail = _describe(_root_cause(error))
            raise RequestFailure("network", "broke off the connection", detail=detail) from error

    async def _transport(self, network: _Network) -> httpx2.AsyncHTTPTransport:
        async with self._creating:
            if network not in self._transports:  # in a thread, since certificates load slowly
                self._transports[network] = await anyio.to_thread.run_sync(_new_transport, network)
            return self._transports[network]


def _network(url: SplitResult, env: Mapping[str, str]) -> _Network:
    proxy = proxy_for(url.scheme, url.hostname or "", url.port, env)
    tls = url.scheme == "https" or (proxy or "").lower().startswith("https:")
    ca_file = env.get("SSL_CERT_FILE") or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")
    return _Network(proxy, tls, ca_file or None, env.get("SSL_CERT_DIR") or None)


def _new_transport(network: _Network) -> httpx2.AsyncHTTPTransport:
    context, proxy = _ssl_context(network), None
    if network.proxy:
        if not (url := parse_url(network.proxy, "http", "https", "socks5", "socks5h")):
            hint = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take an http, https or socks5 URL."
            raise RequestFailure("bad_request", "cannot be reached through the proxy", hint)
        proxy = httpx2.Proxy(url.geturl(), ssl_context=context if url.scheme == "https" else None)
    return httpx2.AsyncHTTPTransport(verify=context, proxy=proxy, limits=_LIMITS)


def _ssl_context(network: _Network) -> ssl.SSLContext:
    ca_file, ca_dir = network.ca_file, network.ca_dir
    if not network.tls:  # never used, so it needs no certificates
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not (ca_file or ca_dir):
        return httpx2.create_ssl_context(trust_env=False)
    if ca_file and Path(ca_file).is_dir():  # REQUESTS_CA_BUNDLE may name a file or a folder
        ca_file, ca_dir = None, ca_file
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_dir)
    except OSError as error:
        summary = (
            f"cannot be verified, since no certificates could be read from {ca_file or ca_dir}"
        )
        hint = "Point SSL_CERT_FILE or REQUESTS_CA_BUNDLE at a PEM file, or unset it."
        raise RequestFailure("bad_request", summary, hint, detail=error.strerror or "") from None


def _socks_cleanup() -> Callable[[str, dict[str, Any]], Awaitable[None]]:
    """Make a trace hook that closes the socket of a failed SOCKS handshake. httpx2 leaks it."""
    streams = []

    async def trace(event: str, info: dict[str, Any]) -> None:
        if event == "socks.setup_socks5_connection.started":
            streams.append(info["stream"])
        elif event == "socks.setup_socks5_connection.failed":
            await streams.pop().aclose()

    return trace


def _connect_failure(cause: BaseException, proxy: str | None) -> RequestFailure:
    detail = _describe(cause)
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = "If a private CA signed it, set SSL_CERT_FILE to that CA's certificate."
        return RequestFailure("bad_request", "has an untrusted certificate", hint, detail=detail)
    if getattr(cause, "reason", None) in _NOT_TLS:
        hint = "Write http:// in its URL" + (", or in the proxy's." if proxy else ".")
        return RequestFailure("bad_request", "does not speak TLS", hint)
    if not proxy:
        hint = "Check base_url, and that the server is running."
        return RequestFailure("network", "could not be reached", hint, detail=detail)
    summary = f"could not be reached through the proxy {address_of(urlsplit(proxy))}"
    if detail.startswith(_LOGIN_REFUSED):
        hint = "Put the proxy's user name and password in its URL, or remove them if it takes none."
        return RequestFailure("auth", summary, hint, detail=detail)
    return RequestFailure(
        "network", summary, "Check the proxy, or add the host to NO_PROXY.", detail=detail
    )


def _root_cause(error: BaseException) -> BaseException:
    """Unwrap httpx2's errors. Its core passes the cause as an argument, without chaining it."""
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    cause = error.__cause__ or next(iter(error.args), None)
    return _root_cause(cause) if isinstance(cause, Exception) else error


def _describe(cause: BaseException) -> str:
    match cause:
        case ConnectionRefusedError():
            return "connection refused"
        case TimeoutError():
            return "timed out"
        case ssl.SSLCertVerificationError():
            return cause.verify_message
        case SOCKSError():
            return "it does not speak SOCKS5"
    return str(cause) or type(cause).__name__
