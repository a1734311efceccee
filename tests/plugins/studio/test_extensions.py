"""The pages of plugins and of MCP servers."""

import json
import os
import signal
import sys
import tomllib

import httpx2
import pytest
from playwright.async_api import expect

pytestmark = pytest.mark.slow

PLUGIN = """\
from runtime_bridge import hookimpl


@hookimpl
async def hostd_setup(bridge):
    bridge.add_method("greeter.greet", lambda: "hello")
"""


async def test_what_the_plugins_page_does_lasts_and_a_worker_shows_its_restarts(studio, host):
    def tables():
        return tomllib.loads((host.home / "config.toml").read_text())["plugins"]

    (file := host.workspace / "greeter.py").write_text("raise OSError('Not yet.')")
    greeter = studio.card("greeter")
    await studio.open("plugins")
    await studio.press("Load from a path")
    await studio.field("Path").fill(str(file))
    await studio.press("Load", studio.dialog)
    await studio.shows("Not yet.", studio.dialog)
    await expect(greeter.locator("small")).to_have_text(str(file))
    await studio.shows("Not yet. Fix the cause, and press Reload", studio.page.locator(".health"))
    file.write_text(PLUGIN)
    await studio.confirm("Load")
    await studio.press("Disable", studio.card("skills"))
    await studio.confirm("Disable")
    assert tables()["greeter"] == {"enabled": True, "path": str(file)}
    assert tables()["skills"] == {"enabled": False}

    await host.call("plugin.configure", name="greeter", patch={"isolation": "process"})
    await studio.shows("of 4096 MB", greeter)
    os.kill((await host.call("plugin.workers"))["workers"][0]["pid"], signal.SIGKILL)
    await studio.shows("Restarts: 1", greeter)
    await studio.shows("SIGKILL", greeter)
    await host.call("plugin.unload", name="memory")
    await studio.shows("It loads again when the Host restarts", studio.card("memory"))
    await studio.is_accessible()

    await studio.press("Uninstall", greeter)
    await studio.confirm("Uninstall")
    await expect(greeter).to_have_count(0)
    await host.call("plugin.load", path=str(file))
    await studio.press("Keep it loaded", greeter)
    await expect(greeter.get_by_role("status")).to_have_count(0)
    assert tables()["greeter"]["path"] == str(file)


async def test_servers_are_reported_enabled_edited_trusted_and_logged_in_to(studio, host, mcp_site):
    def tables():
        return tomllib.loads((host.home / "config.toml").read_text())["mcp_servers"]

    page, idle = studio.page, {"command": sys.executable, "args": ["-c", ""]}
    await host.call("config.set", key="mcp_servers.old", value=idle | {"disabled": True})
    (host.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"own": idle}}))
    await host.session()
    pasted = {
        "web": {"url": f"{mcp_site}/guarded/mcp"},
        "files": idle | {"envFile": ".env", "disabled": True},
        "bad": {"args": []},
        "old": {"command": "other"},
    }
    await studio.open("resources")
    await studio.press("Add servers")
    await studio.field("Configuration").fill(json.dumps({"mcpServers": pasted}))
    await studio.confirm("Add")
    report = page.get_by_role("region", name="What was added")
    await expect(report.locator(".badge")).to_have_text(["added"] * 2 + ["not added"] * 2)
    await studio.shows("env_file", report)
    await studio.shows("tick Replace servers of the same name", report)

    await studio.press("Edit", studio.card("old"))
    await studio.field("URL").fill("nowhere")
    await studio.press("Save", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_be_visible()
    await studio.field("URL").fill("")
    await studio.field("tool_timeout_sec").fill("9")
    await host.call("config.set", key="mcp_servers.old.required", value=False)
    await studio.drop_after("mcp.configure", "Save", studio.dialog)
    await studio.confirm("Save")
    await studio.press("Enable", studio.card("old"))
    await expect(studio.card("old").get_by_role("button", name="Disable")).to_be_visible()
    assert tables()["old"] == idle | {"enabled": True, "required": False, "tool_timeout_sec": 9}

    own = studio.card(f"own in {host.workspace / '.mcp.json'}")
    await studio.shows("waits for your trust", own)
    await studio.press("Review", own)
    await studio.field("Hosts that it may reach").fill("https://pypi.org/")
    await studio.press("Trust it", studio.dialog)
    await studio.shows("not allowed here", studio.dialog)
    await studio.field("Hosts that it may reach").fill("pypi.org")
    await studio.confirm("Trust it")
    await studio.shows("pypi.org", own)
    [trusted] = (await host.call("mcp.project", cwd=str(host.workspace)))["servers"]
    assert (trusted["trusted"], trusted["allowed_hosts"]) == (True, ["pypi.org"])

    await studio.press("Log in", studio.card("web"))
    link = await page.get_by_role("link", name="Open the login page").get_attribute("href")
    await studio.is_accessible()
    async with httpx2.AsyncClient(verify=False, follow_redirects=True) as other_tab:
        assert (await other_tab.get(link)).status_code == 200
    await studio.shows("ready", studio.card("web"))
    assert "access_token" in (host.home / "auth.json").read_text()
    studio.excuse_lost_connections()
