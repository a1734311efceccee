import os
import socket

import anyio
import httpx2
import pytest
from starlette.responses import PlainTextResponse

from hostd.client import RpcError
from hostd.rpc.visitors import is_own_user


async def get(url):
    async with httpx2.AsyncClient(verify=False, trust_env=False) as client:
        return await client.get(url)


def saying(text):
    async def endpoint(request):
        return PlainTextResponse(text)

    return endpoint


async def test_the_longest_route_answers_and_the_port_is_kept(host):
    urls = []
    for _ in range(2):
        bridge = host.bridge()
        bridge.add_route("/a", saying("endpoint"))
        bridge.add_route("/a/b", PlainTextResponse("app"))
        urls.append(url := (await host.call("http.url"))["url"])
        assert (await get(f"{url}/a/bc")).text == "endpoint"
        assert (await get(f"{url}/a/b/c")).text == "app"
        assert (await get(f"{url}/ab")).status_code == 404
        await bridge.aclose()
        with pytest.raises(RpcError, match="HTTP is off"):
            await host.call("http.url")
        with pytest.raises(httpx2.ConnectError):
            await get(url)
    assert urls[0] == urls[1]
    assert urls[0].startswith("http://127.0.0.1:")


async def test_a_request_ends_with_its_plugin(host):
    entered = anyio.Event()

    async def slow(request):
        entered.set()
        await anyio.sleep_forever()

    async def unload():
        await entered.wait()
        await bridge.aclose()

    host.bridge("other").add_route("/other", saying("still here"))
    (bridge := host.bridge()).add_route("/slow", slow)
    url = (await host.call("http.url"))["url"]
    async with anyio.create_task_group() as group:
        group.start_soon(unload)
        assert (await get(f"{url}/slow")).status_code == 503
    assert (await get(f"{url}/other")).text == "still here"


async def test_only_a_public_route_answers_other_sites_and_other_users(host, monkeypatch):
    bridge = host.bridge()
    bridge.add_route("/own", saying("own"))
    bridge.add_route("/open", saying("open"), public=True)
    url = (await host.call("http.url"))["url"]

    async def statuses(headers):
        async with httpx2.AsyncClient(verify=False, trust_env=False, headers=headers) as client:
            return [(await client.get(url + path)).status_code for path in ("/own", "/open")]

    for headers in ({}, {"origin": url, "sec-fetch-site": "same-origin"}, {"host": "localhost"}):
        assert await statuses(headers) == [200, 200], headers
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example", "origin": "http://other.example"},
    ):
        assert await statuses(headers) == [403, 200], headers
    another_user = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: another_user)
    assert await statuses({}) == [403, 200]


def test_a_connection_whose_client_has_closed_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = client.getsockname(), server.getsockname()
            assert is_own_user(*ends)
        assert not is_own_user(*ends)
