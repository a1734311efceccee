"""Servers that a client brings for a session."""

import psutil

from hostd.client import Client


async def test_a_clients_servers_are_shared_if_equal_and_only_its_sessions_have_them(host, mcp):
    async def attach(session_id, **servers):
        answer = await editor.call("mcp.attach", {"session_id": session_id, "servers": servers})
        return [server["name"] for server in answer["servers"]]

    first, second, third, stranger = [await mcp.session() for _ in range(4)]
    async with Client(host.home, start=False) as editor:
        assert await attach(first, odd=mcp.entry("odd")) == ["odd"]
        assert await attach(second, odd=mcp.entry("odd")) == ["odd"]
        assert await attach(third, odd=mcp.entry("other")) == ["odd-2"]
        pid = await mcp.output("odd.pid", session_id=first)
        assert "Unknown tool" in (await mcp.call("odd.pid", session_id=stranger))["output"]
        assert "odd." not in str(await host.call("tool.list", session_id=stranger))

        await attach(first)
        assert (await mcp.call("odd.pid", session_id=first))["status"] == "failed"
        assert await mcp.output("odd.pid", session_id=second) == pid
    await mcp.until(lambda: not psutil.pid_exists(int(pid)))
    assert await host.call("mcp.list") == {"servers": []}
    assert "odd" not in (host.home / "config.toml").read_text()


async def test_the_configuration_and_the_administrator_come_first(system_policy, host, mcp):
    await mcp.add()
    await mcp.status()
    system_policy.write_text('[allowed]\nmcp_servers = [["pinned"]]')
    servers = {"odd": mcp.entry("shadow"), "more": mcp.entry("more")}
    await host.call("mcp.attach", session_id=await mcp.session(), servers=servers)
    assert "administrator does not allow" in (await mcp.status("more"))["error"]
    assert mcp.journal("start", "shadow") == mcp.journal("start", "more") == []
    assert await host.call("plugin.unload", name="mcp") == {"problems": []}
