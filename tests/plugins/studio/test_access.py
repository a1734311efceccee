"""Who is answered, seen from a client that is not a browser."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from hostd.client import RpcError
from hostd_studio.logins import LINK_SECONDS, Logins
from hostd_studio.origins import refusal

INFO = {"jsonrpc": "2.0", "id": 1, "method": "host.info"}


@asynccontextmanager
async def visitor(host):
    link = (await host.call("studio.open"))["url"]
    base = link.partition("/login")[0]
    async with httpx2.AsyncClient(base_url=base, verify=False, trust_env=False) as client:
        yield client, link


def socket_of(client, **options):
    cookies = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
    url = f"ws://127.0.0.1:{client.base_url.port}/rpc"
    return connect(url, additional_headers={"Cookie": cookies}, proxy=None, **options)


async def test_until_it_is_opened_studio_has_no_route_and_no_listener(host):
    items = (await host.call("host.resources"))["items"]
    assert {item["kind"] for item in items if item["owner"] == "plugin:studio"}.isdisjoint(
        {"route", "timer", "listener"}
    )
    with pytest.raises(RpcError, match="HTTP is off"):
        await host.call("http.url")


async def test_only_files_answer_without_the_cookie_and_a_link_gives_it_once(host):
    async with visitor(host) as (client, link):
        page = await client.get("/")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert (await client.post("/rpc", json=INFO)).status_code == 401
        assert (await client.get("/logins.json")).status_code == 401
        with pytest.raises(InvalidStatus):
            await socket_of(client)

        cookie = (await client.get(link)).headers["set-cookie"].lower()
        assert "httponly" in cookie
        assert "samesite=strict" in cookie
        assert (await client.get(link)).status_code == 401
        assert (await client.post("/rpc", json=INFO)).json()["result"]["home"] == str(host.home)


async def test_a_post_takes_batches_notifications_and_broken_json(host):
    async with visitor(host) as (client, link):
        await client.get(link)
        batch = await client.post("/rpc", content=json.dumps([INFO, INFO | {"id": 2}], indent=2))
        assert sorted(answer["id"] for answer in batch.json()) == [1, 2]
        notice = await client.post("/rpc", json={"jsonrpc": "2.0", "method": "host.info"})
        assert notice.status_code == 204
        assert (await client.post("/rpc", content="{")).json()["error"]["code"] == -32700
        follow = {"session_id": await host.session(), "after": 0}
        followed = INFO | {"method": "session.subscribe", "params": follow}
        assert (await client.post("/rpc", json=followed)).json()["result"] == {"seq": 1}


async def test_another_host_name_or_origin_is_refused_even_with_the_cookie(host):
    async with visitor(host) as (client, link):
        await client.get(link)
        for header in ({"Host": "other.example"}, {"Origin": "http://127.0.0.1:1"}):
            assert (await client.post("/rpc", json=INFO, headers=header)).status_code == 403
        with pytest.raises(InvalidStatus):
            await socket_of(client, origin="http://127.0.0.1:1")


async def test_a_script_needs_only_its_cookie_whatever_it_accepts(host):
    async with visitor(host) as (client, link):
        await client.get(link, headers={"Accept": "text/html", "Sec-Fetch-Mode": "cors"})
        origin = link.partition("/login")[0]
        assert (await client.post("/rpc", json=INFO, headers={"Origin": origin})).is_success
        async with socket_of(client, origin=origin) as socket:
            await socket.send(json.dumps(INFO))
            assert "result" in json.loads(await socket.recv())


@pytest.mark.parametrize(
    "navigation", [{"Sec-Fetch-Dest": "document"}, {"Upgrade-Insecure-Requests": "1"}]
)
async def test_the_cookie_of_a_browser_is_useless_without_its_key(host, navigation):
    async with visitor(host) as (client, link):
        moved = await client.get(link, headers=navigation)
        (key,) = parse_qs(urlsplit(moved.headers["location"]).fragment)["key"]
        refused = await client.post("/rpc", json=INFO)
        assert refused.status_code == 401
        assert "hostd studio" in refused.text
        assert (await client.post("/rpc", json=INFO, headers={"Studio-Key": key})).is_success
        client.cookies.clear()
        assert (await client.post("/rpc", json=INFO, headers={"Studio-Key": key})).is_error


@pytest.mark.parametrize("ending", ["studio.logout", "plugin.reload", "plugin.unload"])
@pytest.mark.slow
async def test_an_open_socket_is_closed_by(host, ending):
    async with visitor(host) as (client, link):
        await client.get(link)
        async with socket_of(client) as socket:
            await socket.send(json.dumps(INFO))
            assert json.loads(await socket.recv())["id"] == 1
            assert "stray timer" not in await host.counts()
            await host.client.call(ending, {"name": "studio"} if "plugin" in ending else {})
            with pytest.raises(ConnectionClosed):
                await socket.recv()
    assert (await host.call("host.resources"))["problems"] == []


def test_links_and_logins_expire_and_their_file_holds_no_secret(tmp_path):
    now = 0.0
    logins = Logins(file := tmp_path / "logins.json", days=1, clock=lambda: now)
    used, kept = logins.new_link(), logins.new_link()
    login = logins.redeem(used, with_key=True)
    assert not any(secret in file.read_text() for secret in (kept, login.cookie, login.key))
    now += LINK_SECONDS
    assert logins.redeem(kept, with_key=True) is None
    assert logins.admits(login)
    now += 86_400
    assert not logins.admits(login)


def test_a_damaged_file_only_means_logging_in_again(tmp_path):
    logins = Logins(file := tmp_path / "logins.json", days=1)
    for damage in ("", "[]", "{}", '{"expiries": {"a": "b"}}'):
        file.write_text(damage)
        assert logins.admits(logins.redeem(logins.new_link(), with_key=False))


@given(st.sampled_from(["localhost", "127.0.0.1", "[::1]", "Box.lan"]), st.integers(1, 65_535))
def test_a_known_name_passes_on_any_port_but_not_as_part_of_another(name, port):
    host = f"{name}:{port}"
    assert refusal(host, f"http://{host}", ["box.lan"]) is None
    assert refusal(host, f"http://{name}:{port + 1}", ["box.lan"])
    assert refusal(host, "null", ["box.lan"])
    for other in (f"{name}.other.example:{port}", f"{host}@other.example", f"x{host}"):
        assert refusal(other, None, ["box.lan"])


async def test_a_login_and_a_logout_are_audited_and_a_refused_page_learns_of_the_logout(host):
    async with visitor(host) as (client, link):
        before = (await client.post("/rpc")).headers["last-logout"]
        await client.get(link, headers={"User-Agent": "A browser"})
        await host.call("studio.logout")
        assert (await client.post("/rpc")).headers["last-logout"] != before
    login, logout = (await host.call("audit.query", kind="login"))["records"]
    assert (login["what"], login["peer"], login["client"]) == ("login", "127.0.0.1", "A browser")
    assert (logout["what"], bool(logout["by"])) == ("logout", True)


async def test_a_logins_return_needs_no_cookie_but_the_state_that_a_page_waits_for(host):
    state = "a-state-that-only-the-page-knows"
    async with visitor(host) as (client, _):
        waiting = asyncio.ensure_future(host.call("studio.callback", state=state))
        assert (await client.get("/x/callback?code=c&state=another")).status_code == 401
        while (await client.get(f"/x/callback?code=c&state={state}")).status_code != 200:
            assert not waiting.done()
        assert (await waiting)["url"].endswith(f"/x/callback?code=c&state={state}")
        assert (await client.get(f"/x/callback?code=c&state={state}")).status_code == 401
