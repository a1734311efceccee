import os

import pytest


@pytest.mark.slow
async def test_allowed_hosts_hold_a_server_to_the_proxy_and_hide_hostds_files(host, mcp, site):
    sandbox = await host.bridge().require("sandbox")
    if not (await sandbox.status()).enforces_hosts:
        skip = pytest.fail if os.environ.get("CI") else pytest.skip
        skip("it needs a sandbox: apt install bubblewrap")
    page = f"{site}/.well-known/oauth-authorization-server"
    for name, hosts in (("near", ["127.0.0.1"]), ("far", ["example.invalid"])):
        settings = {"allowed_hosts": hosts, "writable_roots": [str(mcp.folder / "notes")]}
        (mcp.folder / "notes").mkdir(exist_ok=True)
        journal = str(mcp.folder / "notes" / name)
        await mcp.add(name, settings, tools=["fetch", "read"], journal=journal)
    assert await mcp.output("near.fetch", url=page) == "200"
    assert "refused" in await mcp.output("far.fetch", url=page)
    assert "Blocked 127.0.0.1" in str(await host.call("mcp.logs", name="far"))
    assert "refused" in await mcp.output("far.read", path=str(host.home / "config.toml"))
    assert (await mcp.status("far"))["network"] == "allowed hosts"
    [reached] = (await host.call("audit.summary"))["hosts"]
    assert (reached["host"], reached["allowed"], reached["denied"]) == ("127.0.0.1", 1, 1)


async def test_without_a_sandbox_such_a_server_does_not_start(host, mcp, monkeypatch):
    await host.call("plugin.unload", name="sandbox")
    monkeypatch.setattr("hostd_mcp.launch._SANDBOX_TIMEOUT", 0.01)
    await mcp.add(settings={"allowed_hosts": []})
    assert "no sandbox here" in (await mcp.status())["error"]
    assert mcp.journal("start") == []


async def test_a_pin_holds_for_a_server_that_is_running(system_policy, host, mcp):
    await mcp.add()
    await mcp.output("odd.echo")
    system_policy.write_text("[allowed]\nmcp_servers = []")
    result = await mcp.call("odd.echo")
    assert (result["status"], "administrator" in result["output"]) == ("denied", True)
    assert (await host.call("audit.query", decision="deny"))["records"][0]["tool"] == "odd.echo"
