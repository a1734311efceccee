"""Proxies and certificates. The proxy leads only to the test's own server, whatever it is asked."""

import ssl
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
import pytest
import trustme
from anyio.abc import SocketAttribute

from hostd.testing.scripted import ScriptedModel
from runtime_bridge import ModelError, proxy_for

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError)


@pytest.fixture
def secure(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    with ScriptedModel(default="hi", tls=context) as model:
        yield model


@asynccontextmanager
async def proxy_to(model, refusal=None):
    heads = []

    async def copy(source, sink):
        with suppress(*GONE):
            async for chunk in source:
                await sink.send(chunk)

    async def serve(client):
        async with client, await anyio.connect_tcp("127.0.0.1", urlsplit(model.url).port) as server:
            heads.append(head := await client.receive())
            if refusal:
                await client.send(refusal)
                return
            if head.startswith(b"CONNECT"):
                await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                await server.send(head.replace(b"http://model.test", b"", 1))
            async with anyio.create_task_group() as copies:
                copies.start_soon(copy, client, server)
                copies.start_soon(copy, server, client)

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", heads
        tasks.cancel_scope.cancel()


async def test_a_private_ca_is_trusted_only_by_sessions_that_name_it(ask, secure, tmp_path):
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        response = await ask("chat", base_url=secure.url, env={variable: f"{tmp_path}/ca.pem"})
        assert response.message.text == "hi"
    for env in ({}, {"SSL_CERT_DIR": f"{tmp_path}/none"}):
        with pytest.raises(ModelError, match=r"untrusted certificate.*SSL_CERT_FILE"):
            await ask("chat", base_url=secure.url, env=env)
    with pytest.raises(ModelError, match=r"could be read from .*none\.pem"):
        await ask("chat", base_url=secure.url, env={"SSL_CERT_FILE": f"{tmp_path}/none.pem"})


async def test_https_goes_through_a_tunnel(ask, secure, tmp_path):
    async with proxy_to(secure) as (address, heads):
        env = {"HTTPS_PROXY": f"http://me:pw@{address}", "SSL_CERT_FILE": f"{tmp_path}/ca.pem"}
        await ask("chat", base_url="https://model.test/v1", api_key="the-key", env=env)
    assert heads[0].startswith(b"CONNECT model.test:443")
    assert b"Basic bWU6cHc=" in heads[0]
    assert b"the-key" not in heads[0]
    assert secure.requests[0].headers["authorization"] == "Bearer the-key"


async def test_http_goes_to_the_proxy(ask, server):
    server.script("hi")
    async with proxy_to(server) as (address, heads):
        await ask("chat", base_url="http://model.test/v1", env={"all_proxy": address})
    assert heads[0].startswith(b"POST http://model.test/v1/chat/completions")
    assert b"connection: close" in heads[0]


async def test_a_refusing_proxy_is_named_without_its_password(ask, server):
    async with proxy_to(server, b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n") as (address, _):
        env = {"HTTPS_PROXY": f"http://me:hunter2@{address}"}
        with pytest.raises(ModelError, match=f"proxy {address}: 407") as caught:
            await ask("chat", base_url="https://model.test/v1", env=env)
    assert caught.value.kind == "auth"
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("proxy", ["ftp://proxy.test", "http://[", "http://proxy.test:port"])
async def test_a_proxy_variable_that_is_no_url_is_explained(ask, proxy):
    with pytest.raises(ModelError, match="take an http, https or socks5 URL"):
        await ask("chat", base_url="http://model.test/v1", env={"HTTP_PROXY": proxy})


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("https://api.corp.test", "", False),
        ("https://api.corp.test", "*", True),
        ("https://api.corp.test", "other.test, .CORP.test", True),
        ("https://api.corp.test", "*.corp.test", True),
        ("https://api.corp.test", "corp.test:443", True),
        ("https://api.corp.test", "corp.test:8443", False),
        ("https://api.notcorp.test", "corp.test", False),
        ("https://192.0.2.7", "192.0.2.0/24", True),
        ("https://[2001:db8::1]:8", "[2001:db8::1]:8", True),
        ("http://localhost:11434", "", True),
        ("http://[::1]:8080", "", True),
    ],
)
def test_loopback_and_what_no_proxy_lists_are_reached_directly(url, no_proxy, direct):
    url, env = urlsplit(url), {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy}
    proxy = proxy_for(url.scheme, url.hostname, url.port, env)
    assert proxy == (None if direct else "http://proxy.test:3128")
