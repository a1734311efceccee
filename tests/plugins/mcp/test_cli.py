import io
import json
import os
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import Client, MCPError, StdioServerParameters

from hostd.cli.dispatch import dispatch

HOSTD = [sys.executable, "-m", "hostd", "mcp"]


@pytest.fixture
def env(host):
    return {"PATH": os.defpath, "HOME": os.environ["HOME"], "HOSTD_HOME": str(host.home)}


@pytest.fixture
def cli(host, capsys, monkeypatch):
    """In this process, to spare each command the start of Python."""
    monkeypatch.setenv("HOSTD_HOME", str(host.home))
    monkeypatch.chdir(host.workspace)

    async def run(*arguments, input=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(input)))
        capsys.readouterr()
        code = await anyio.to_thread.run_sync(dispatch, ["mcp", *arguments])
        return code, "".join(capsys.readouterr())

    return run


async def test_a_server_is_added_shown_restarted_and_removed(host, mcp, cli):
    flags, script, habits = mcp.entry("odd")["args"]
    command = ["--", sys.executable, flags, script, habits, "--required"]
    code, output = await cli("add", "odd", "-e", "API_TOKEN=hunter2hunter2", *command)
    assert (code, "hunter2" in output) == (0, False)
    assert "Moved to auth.json: MCP_ODD_API_TOKEN" in output
    assert "ready" in output
    assert json.loads(await mcp.output("odd.env"))["argv"] == ["--required"]
    assert "odd.echo" in (await cli("list", "odd"))[1]
    assert (await cli("restart", "odd"))[0] == 0
    assert (await cli("logs", "odd"))[1].count("[hostd] Starting") == 2
    assert await cli("remove", "odd") == (0, "Removed odd.\n")


async def test_an_import_names_what_is_missing_and_a_secret_mends_it(mcp, cli):
    entry = mcp.entry("odd") | {"env": {"KEY": "${input:api-key}"}}
    code, output = await cli("import", input=json.dumps({"odd": entry}).encode("utf-16"))
    assert (code, "hostd mcp secret API_KEY" in output) == (1, True)
    assert (await cli("secret", "API_KEY", input=b"hunter2hunter2\n"))[0] == 0
    assert (await mcp.status())["state"] == "ready"


@pytest.mark.slow
@pytest.mark.parametrize("pasted", [False, True])
async def test_a_login_ends_by_the_browser_or_by_a_pasted_address(mcp, env, site, pasted):
    await mcp.configure("web", {"url": f"{site}/guarded/mcp"})
    async with await anyio.open_process([*HOSTD, "login", "web"], env=env) as login:
        link = await BufferedByteReceiveStream(login.stdout).receive_until(b"\n", 10_000)
        async with httpx2.AsyncClient(follow_redirects=not pasted) as browser:
            page = await browser.get(link.decode())
        if pasted:
            await login.stdin.send(f"{page.headers['location']}\n".encode())
        assert await login.wait() == 0
    assert await mcp.output("web.add", a=1, b=1) == "2"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_serve_shares_the_servers_behind_the_gate(host, mcp, env, mode):
    await mcp.add()
    allowed = '[[rules]]\ntool = "odd.{}"\ndecision = "allow"\n'
    (host.home / "policy.toml").write_text("".join(map(allowed.format, ("pid", "hang", "grow"))))
    changed = anyio.Event()

    async def on_message(message):
        changed.set()

    args = [*HOSTD[1:], "serve", "--approvals", "deny"]
    serve = StdioServerParameters(command=HOSTD[0], args=args, env=env, cwd=host.workspace)
    async with Client(serve, mode=mode, message_handler=on_message) as client:
        assert {"shell", "odd__pid"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("odd__pid")).content[0].text == await mcp.output("odd.pid")
        denied = await client.call_tool("odd__echo")
        assert (denied.is_error, denied.content[0].text[:6]) == (True, "Denied")
        with pytest.raises(MCPError, match="Unknown tool") as unknown:
            await client.call_tool("nothing")
        assert unknown.value.code == -32602

        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "odd__hang")
            await mcp.until(lambda: len(mcp.journal("tools/call")) == 3)
            calls.cancel_scope.cancel()
        await mcp.until(lambda: mcp.journal("notifications/cancelled"))
        if mode == "legacy":
            await client.call_tool("odd__grow", {"tools": ["new"]})
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("odd__grow", {"tools": ["new"]})
                await anext(changes)
        assert "odd__new" in {tool.name for tool in (await client.list_tools()).tools}


@pytest.mark.slow
async def test_serve_keeps_each_tools_annotations(host, mcp, env):
    hints = {"title": "Look", "readOnlyHint": True, "openWorldHint": False}
    await mcp.add(tools=[{"name": "look", "inputSchema": {}, "annotations": hints}])
    await mcp.status()
    args = [*HOSTD[1:], "serve"]
    serve = StdioServerParameters(command=HOSTD[0], args=args, env=env, cwd=host.workspace)
    async with Client(serve) as client:
        served = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    assert served["odd__look"].model_dump(by_alias=True, exclude_none=True) == hints
    assert (served["read_file"].read_only_hint, served["shell"]) == (True, None)


@pytest.mark.slow
async def test_a_server_from_a_project_s_file_starts_there_in_the_sandbox(host, mcp, cli):
    flags, script, habits = mcp.entry("odd")["args"]
    (host.workspace / "server.py").write_text(Path(script).read_text())
    habits = json.dumps(json.loads(habits) | {"journal": str(host.workspace / "journal")})
    entry = {"command": sys.executable, "args": [flags, "server.py", habits]}
    (host.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"odd": entry}}))
    code, output = await cli("import", ".mcp.json")
    assert code == 0, output
    status = await mcp.status()
    assert (status["state"], status["network"]) == ("ready", "allowed hosts")
    elsewhere = await mcp.session(cwd=str(host.home.parent))
    calls = await mcp.call("odd.echo"), await mcp.call("odd.echo", elsewhere)
    assert [call["status"] for call in calls] == ["completed", "failed"]


@pytest.mark.slow
async def test_trust_shows_each_entry_of_a_project_and_can_lift_the_sandbox(host, mcp, cli, capsys):
    entry = {"command": "false", "args": ["a\x1b[2J"]}
    (host.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
    assert "hostd trust" in (await cli("list"))[1]
    for flags in ([], ["--server", "b", "--no-sandbox"]):
        assert await anyio.to_thread.run_sync(dispatch, ["trust", "--yes", *flags]) == 0
    shown = capsys.readouterr().out
    assert ('"false"' in shown, "\x1b" in shown) == (True, False)
    servers = (await host.call("mcp.list"))["servers"]
    assert [server["network"] for server in servers] == ["allowed hosts", "not confined"]
