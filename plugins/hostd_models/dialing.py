"""Opens a stream to a server: directly, or through an HTTP or SOCKS proxy; with TLS or without."""

import ssl
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import SplitResult, unquote_to_bytes

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from .connection import request
from .failures import Failure
from .network import Egress, basic_token, parse_url

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class ProxyRefusal(Exception):
    pass


class LoginRefusal(ProxyRefusal):
    pass


class Dialer:
    """Making one with TLS reads the certificates, which takes tens of milliseconds."""

    def __init__(self, egress: Egress) -> None:
        self._context = _ssl_context(egress) if egress.tls else None
        self._proxy = parse_url(egress.proxy, *_PORTS) if egress.proxy else None
        if egress.proxy and not self._proxy:
            hint = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take an http, https or socks5 URL."
            raise Failure("bad_request", "cannot be reached through the proxy", hint)

    def forwarding(self, url: SplitResult) -> dict[str, str] | None:
        """The proxy's own headers, if requests for `url` are said to it instead of tunnelled."""
        if self._proxy and url.scheme == "http" and self._proxy.scheme.startswith("http"):
            return _login(self._proxy)
        return None

    async def dial(self, url: SplitResult) -> ByteStream:
        proxy = self._proxy
        async with AsyncExitStack() as on_failure:
            stream: ByteStream = await anyio.connect_tcp(*endpoint(proxy or url))
            on_failure.push_async_callback(anyio.aclose_forcefully, stream)
            if proxy and proxy.scheme.startswith("socks"):
                await _ask_socks(stream, proxy, url)
            elif proxy:
                stream = await self._secured(stream, proxy)
                if self.forwarding(url) is None:
                    await _ask_for_tunnel(stream, proxy, url)
            stream = await self._secured(stream, url)
            on_failure.pop_all()
        return stream

    async def _secured(self, stream: ByteStream, url: SplitResult) -> ByteStream:
        if url.scheme != "https":
            return stream
        host = endpoint(url)[0].rstrip(".")
        return await TLSStream.wrap(
            stream, hostname=host, ssl_context=self._context, standard_compatible=False
        )


def endpoint(url: SplitResult) -> tuple[str, int]:
    return (url.hostname or "").encode("idna").decode(), url.port or _PORTS[url.scheme]


def authority(url: SplitResult, *, with_port: bool = False) -> str:
    host, port = endpoint(url)
    host = f"[{host}]" if ":" in host else host
    return f"{host}:{port}" if with_port or port != _PORTS[url.scheme] else host


def _login(proxy: SplitResult) -> dict[str, str]:
    return {"proxy-authorization": f"Basic {token}"} if (token := basic_token(proxy)) else {}


async def _ask_for_tunnel(stream: ByteStream, proxy: SplitResult, url: SplitResult) -> None:
    target = authority(url, with_port=True)
    response = await request(stream, f"CONNECT {target}", {"host": target, **_login(proxy)})
    if response.status in (401, 407):
        raise LoginRefusal(response.status)
    if response.status >= 300:
        raise ProxyRefusal(response.status)


async def _ask_socks(stream: ByteStream, proxy: SplitResult, url: SplitResult) -> None:
    from socksio import SOCKSError, socks5

    talk = socks5.SOCKS5Connection()

    async def answer() -> object:
        await stream.send(talk.data_to_send())
        try:
            return talk.receive_data(await stream.receive())
        except SOCKSError:
            raise ProxyRefusal("it does not speak SOCKS5") from None

    methods = socks5.SOCKS5AuthMethod
    offered = [methods.NO_AUTH_REQUIRED, *([methods.USERNAME_PASSWORD] if proxy.username else [])]
    talk.send(socks5.SOCKS5AuthMethodsRequest(offered))
    if (chosen := await answer()) not in [*map(socks5.SOCKS5AuthReply, offered)]:
        raise LoginRefusal("it wants another kind of login")
    if chosen == socks5.SOCKS5AuthReply(methods.USERNAME_PASSWORD):
        login = map(unquote_to_bytes, (proxy.username or "", proxy.password or ""))
        talk.send(socks5.SOCKS5UsernamePasswordRequest(*login))
        if await answer() != socks5.SOCKS5UsernamePasswordReply(success=True):
            raise LoginRefusal("it refused the user name or the password")
    talk.send(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, endpoint(url)))
    reply = await answer()
    assert isinstance(reply, socks5.SOCKS5Reply)
    if reply.reply_code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ProxyRefusal(reply.reply_code.name.lower().replace("_", " "))


def _ssl_context(egress: Egress) -> ssl.SSLContext:
    ca_file, ca_dir = egress.ca_file, egress.ca_dir
    if not ca_file and not ca_dir:
        if sys.platform == "darwin":
            import truststore

            return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # By name, since OpenSSL's defaults would follow the daemon's variables, not the session's.
        built_in = ssl.get_default_verify_paths()
        bundles = (*_SYSTEM_BUNDLES, built_in.openssl_cafile)
        ca_file = next((file for file in bundles if Path(file).is_file()), None)
        ca_dir = built_in.openssl_capath
    elif ca_file and Path(ca_file).is_dir():  # REQUESTS_CA_BUNDLE may name either.
        ca_file, ca_dir = None, ca_file
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_dir)
    except OSError as error:
        what = f"cannot be verified, since no certificates could be read from {ca_file or ca_dir}"
        hint = "Point SSL_CERT_FILE or REQUESTS_CA_BUNDLE at a PEM file, or unset it."
        raise Failure("bad_request", what, hint, said=error.strerror or "") from None
