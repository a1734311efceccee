import asyncio
import json
import socket

import anyio
import httpx2
import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call

TOKEN = "a-token-from-the-entry"


async def log_in(host, name):
    login = await host.call("mcp.login", name=name, port=1)
    async with httpx2.AsyncClient(verify=False) as browser:
        callback_url = (await browser.get(login["url"])).headers["location"]
    await host.call("mcp.finish_login", name=name, callback_url=callback_url)


@pytest.mark.parametrize(
    ("path", "transport", "protocol"),
    [
        ("/mcp", "http", "2026-07-28"),
        ("/sse", "sse", "2025-11-25"),
    ],
)
@pytest.mark.slow
async def test_each_transport_works_and_carries_cancel(
    host, mcp, model, site, path, transport, protocol
):
    async def waits(key):
        return json.loads(await mcp.output("web.count_waits"))[key]

    async def grew(key, before):
        return await waits(key) > before

    await mcp.configure("web", {"url": site + path, "headers": {"X-Team": "blue"}})
    assert await mcp.output("web.add", a=1, b=2) == "3"
    assert await mcp.output("web.header", name="x-team") == "blue"
    status = await mcp.status("web")
    assert (status["transport"], status["protocol"]) == (transport, protocol)

    started, cancelled = await waits("started"), await waits("cancelled")
    model.script(Call("web__wait", {}))
    session_id = await mcp.session()
    await host.call("turn.start", session_id=session_id, input="go")
    await mcp.until(lambda: grew("started", started))
    await host.call("turn.cancel", session_id=session_id)
    await mcp.until(lambda: grew("cancelled", cancelled))
    assert await host.call("plugin.unload", name="mcp") == {"problems": []}


async def test_a_session_that_the_server_has_ended_costs_no_call(mcp, site, monkeypatch):
    monkeypatch.setattr("hostd_mcp.instance.BACKOFF", (0, 0))
    await mcp.configure("web", {"url": f"{site}/sessions/mcp"})
    sessions = {await mcp.output("web.header", name="mcp-session-id")}
    async with httpx2.AsyncClient(verify=False) as client:
        for status in (404, 400):
            await client.get(f"{site}/end?status={status}")
            sessions.add(await mcp.output("web.header", name="mcp-session-id"))
    assert len(sessions) == 3


async def test_a_metadata_document_is_the_client_where_no_issuer_can_be_mistaken(host, mcp, site):
    document = {"client_metadata_url": "https://example.invalid/hostd.json"}
    for oauth, client_id in ((document, "registered"), (document | {"issuer": site}, "https")):
        await mcp.configure(client_id, {"url": f"{site}/guarded/mcp", "oauth": oauth})
        login = await host.call("mcp.login", name=client_id, port=1)
        assert f"client_id={client_id}" in login["url"]


async def test_resources_prompts_and_list_changes(mcp, site):
    await mcp.configure("web", {"url": f"{site}/mcp"})
    assert "note://today" in await mcp.output("web.list_resources")
    assert await mcp.output("web.read_resource", uri="note://today") == "Water the plants."
    assert json.loads(await mcp.output("web.list_prompts"))["prompts"][0]["name"] == "review"
    assert await mcp.output("web.get_prompt", name="review", arguments={"file": "a"}) == "Review a."
    assert "`uri`" in (await mcp.call("web.read_resource"))["output"]
    await mcp.output("web.grow", name="sprout")
    await mcp.until_tool("web.sprout")


async def test_a_bearer_token_is_sent_and_never_shown(host, mcp, site):
    await mcp.configure("web", {"url": f"{site}/guarded/mcp", "bearer_token_env_var": "WEB_KEY"})
    assert "Not set: WEB_KEY" in (await mcp.status("web"))["error"]
    await host.call("credentials.set", name="WEB_KEY", value="wrong-value")
    assert "(HTTP 401). Check its token" in (await mcp.status("web"))["error"]
    await host.call("credentials.set", name="WEB_KEY", value=TOKEN)
    assert await mcp.output("web.header", name="authorization") == "Bearer [masked:WEB_KEY]"


async def test_a_login_lasts_refreshes_itself_and_goes_with_the_server(host, mcp, site):
    await mcp.configure("web", {"url": f"{site}/guarded/mcp"})
    status = await mcp.status("web")
    assert status["state"] == "needs_login"
    assert "hostd mcp login web" in status["error"]
    with pytest.raises(RpcError, match="unknown or expired"):
        await host.call("mcp.finish_login", name="web", callback_url="http://x/?state=a&code=b")

    await log_in(host, "web")
    assert await mcp.output("web.header", name="authorization") == "Bearer <hidden>"
    await host.call("plugin.reload", name="mcp")
    async with httpx2.AsyncClient(verify=False) as client:
        await client.get(f"{site}/expire")
    assert await mcp.output("web.add", a=1, b=2) == "3"
    assert "access_token" in (host.home / "auth.json").read_text()
    await host.call("mcp.remove", name="web")
    assert "access_token" not in (host.home / "auth.json").read_text()


async def test_the_host_rules_stop_calls_and_connections_until_they_go(
    host, mcp, site, monkeypatch
):
    await mcp.configure("web", {"url": f"{site}/mcp"})
    await mcp.status("web")
    (host.home / "policy.toml").write_text('[[rules]]\nhost = "127.0.0.1:1"\ndecision = "deny"')
    assert await mcp.output("web.add", a=1, b=2) == "3"
    (host.home / "policy.toml").write_text('[[rules]]\nhost = "127.0.0.1"\ndecision = "deny"')
    assert (await mcp.call("web.add", a=1, b=2))["status"] == "denied"
    await host.call("mcp.restart", name="web")
    assert "127.0.0.1 is denied" in (await mcp.status("web"))["error"]
    (host.home / "policy.toml").unlink()
    monkeypatch.setattr("hostd_mcp.server.RETRY_URL_AFTER", 0)
    assert await mcp.output("web.add", a=1, b=2) == "3"


async def test_a_wrong_path_and_a_closed_port_are_named(mcp, site):
    await mcp.configure("path", {"url": f"{site}/nowhere"})
    assert "(HTTP 404). Check its `url`" in (await mcp.status("path"))["error"]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        await mcp.configure("port", {"url": f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"})
        assert "connection to 127.0.0.1 failed" in (await mcp.status("port"))["error"]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_unload_hangs_up_on_a_server_that_has_not_answered(host, mcp, transport):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def keep_silent(reader, writer):
        await reader.readline()
        asked.set()
        await reader.read()
        writer.close()
        hung_up.set()

    async with await asyncio.start_server(keep_silent, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        await mcp.configure("web", {"url": url, "type": transport})
        with anyio.fail_after(30):
            await asked.wait()
            assert await host.call("plugin.unload", name="mcp") == {"problems": []}
            await hung_up.wait()


@pytest.mark.slow
async def test_a_legacy_server_that_refuses_a_message_fails_the_call_and_is_reconnected(mcp, site):
    await mcp.configure("web", {"url": f"{site}/sse", "type": "sse"})
    refused = await mcp.call("web.header", name="x" * 5_000_000)  # past the SDK's limit on a body
    assert "outcome unknown" in refused["output"]
    assert await mcp.output("web.add", a=1, b=2) == "3"
