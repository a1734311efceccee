"""Kept-alive connections, and what their failures mean to the user."""

import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import SplitResult, quote, urlsplit, urlunsplit

import anyio
import anyio.to_thread
from anyio.abc import ByteStream

from runtime_bridge import ModelRoute

from .connection import BROKEN, Response, is_quiet, request
from .dialing import Dialer, LoginRefusal, ProxyRefusal, authority
from .failures import Failure
from .network import Egress, address_of, egress_for

_CONNECT_TIMEOUT = 30.0
KEEP_ALIVE = 60.0
_MAX_IDLE = 512
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
"""What OpenSSL makes of an answer in plain HTTP, before version 3.2 and since."""


class Pool:
    def __init__(self) -> None:
        self._dialers: dict[Egress, Dialer] = {}
        self._loading = anyio.Lock(fast_acquire=True)
        # For each server, the streams and since when they have been idle, the latest last.
        self._idle: defaultdict[object, list[tuple[ByteStream, float]]] = defaultdict(list)

    async def aclose(self) -> None:
        await self.close_idle(seconds=0)

    async def close_idle(self, seconds: float = KEEP_ALIVE) -> None:
        """Close the connections that have been idle for so long."""
        latest = anyio.current_time() - seconds
        async with anyio.create_task_group() as closing:  # each takes a tick of a busy loop
            for idle in self._idle.values():
                while idle and idle[0][1] <= latest:
                    closing.start_soon(anyio.aclose_forcefully, idle.pop(0)[0])

    @asynccontextmanager
    async def post(
        self, url: SplitResult, headers: Mapping[str, str], content: bytes, route: ModelRoute
    ) -> AsyncIterator[Response]:
        """Leaving before the body's end closes the connection, which stops the model."""
        egress = egress_for(url, route.env)
        dialer = self._dialers.get(egress) or await self._load(egress)
        host, target = authority(url), urlunsplit(("", "", url.path, url.query, ""))
        if (for_proxy := dialer.forwarding(url)) is not None:
            target, headers = f"http://{host}{target}", {**headers, **for_proxy}
        line = f"POST {quote(target, safe='''!$%&'()*+,/:;=?@[]''')}"
        headers = {"host": host, **headers, "content-length": str(len(content))}

        idle = self._idle[egress, url.scheme, host]
        stream, response = await _take(idle) or await _dial(dialer, url, egress), None
        try:
            response = await request(stream, line, headers, content, route.idle_timeout)
            yield response
        except TimeoutError as error:
            hint = "If the model is just slow, raise stream_idle_timeout_ms for its provider."
            raise Failure("network", f"was silent for {route.idle_timeout:g} s", hint) from error
        except BROKEN as error:
            raise Failure("network", "broke off the connection", said=_said(error)) from error
        finally:
            # Some proxies read only a connection's first request, and would pass on the next one
            # as it is, with their password.
            if response and response.reusable and for_proxy is None and len(idle) < _MAX_IDLE:
                idle.append((stream, anyio.current_time()))
            else:
                await anyio.aclose_forcefully(stream)

    async def _load(self, egress: Egress) -> Dialer:
        async with self._loading:
            if egress not in self._dialers:  # in a thread, or certificates would stall the others
                self._dialers[egress] = await anyio.to_thread.run_sync(Dialer, egress)
            return self._dialers[egress]


async def _take(idle: list[tuple[ByteStream, float]]) -> ByteStream | None:
    while idle:
        if is_quiet(stream := idle.pop()[0]):
            return stream
        await anyio.aclose_forcefully(stream)
    return None


async def _dial(dialer: Dialer, url: SplitResult, egress: Egress) -> ByteStream:
    try:
        with anyio.fail_after(_CONNECT_TIMEOUT):
            return await dialer.dial(url)
    except ssl.SSLCertVerificationError as error:
        hint = "If a private CA signed it, set SSL_CERT_FILE to that CA's certificate."
        said = error.verify_message
        raise Failure("bad_request", "has an untrusted certificate", hint, said=said) from error
    except (*BROKEN, ProxyRefusal) as error:
        raise _unreachable(error, egress) from error


def _unreachable(error: Exception, egress: Egress) -> Failure:
    said = _said(error)
    if getattr(error, "reason", None) in _NOT_TLS:
        hint = "Write http:// in its URL" + (", or in the proxy's." if egress.proxy else ".")
        return Failure("bad_request", "does not speak TLS", hint)
    if not egress.proxy:
        hint = "Check base_url, and that the server is running."
        return Failure("network", "could not be reached", hint, said=said)
    what = f"could not be reached through the proxy {address_of(urlsplit(egress.proxy))}"
    if isinstance(error, LoginRefusal):
        return Failure("auth", what, said=said, status=407)
    return Failure("network", what, "Check the proxy, or add the host to NO_PROXY.", said=said)


def _said(error: BaseException) -> str:
    """The words of the first cause."""
    if isinstance(error, BaseExceptionGroup):
        return _said(error.exceptions[0])
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, TimeoutError):
        return "timed out"
    return _said(error.__cause__) if error.__cause__ else str(error) or type(error).__name__
