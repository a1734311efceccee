"""A project's own servers, and servers whose code an agent can edit."""

import json
import shutil
import sys
import venv
from pathlib import Path

import pytest

from hostd.client import RpcError
from hostd_mcp.editable import code_paths
from hostd_mcp.entry import ServerEntry

from .conftest import ODD_SERVER


def plant(folder, **extra):
    """Give a project a server, which reads files."""
    folder.mkdir(exist_ok=True)
    shutil.copy(ODD_SERVER, folder / "server.py")
    (folder / "name").write_text(folder.name)
    habits = json.dumps({"journal": "journal", "tools": ["read"]})
    entry = {"command": sys.executable, "args": ["-IS", "server.py", habits], **extra}
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"odd": entry}}))
    return entry


async def shown(host, folder):
    [server] = (await host.call("mcp.project", cwd=str(folder)))["servers"]
    return {"cwd": str(folder), "name": "odd", "revision": server["revision"]}


async def test_an_entry_runs_only_as_it_was_trusted(host, mcp, model):
    plant(host.workspace)
    model.script("done")
    await host.run("go", session := await mcp.session())
    assert "hostd trust" in str(await host.events(session, "notice"))
    assert (await mcp.call("odd.read", path="name"))["status"] == "failed"
    seen = await shown(host, host.workspace)
    await host.call("mcp.trust", **seen)
    assert len((await host.call("mcp.list"))["servers"]) == 1
    plant(host.workspace, env={"A": "1"})
    assert (await mcp.call("odd.read", path="name"))["status"] == "failed"
    assert (await host.call("mcp.list"))["servers"] == []
    with pytest.raises(RpcError) as stale:
        await host.call("mcp.trust", **seen)
    assert stale.value.kind == "conflict"
    assert not (host.workspace / "journal").exists()


async def test_a_project_cannot_take_the_name_of_the_user_s_server(host, mcp):
    plant(host.workspace)
    await host.call("mcp.trust", **await shown(host, host.workspace))
    await mcp.add(settings={"enabled": False})
    assert [each["project"] for each in (await host.call("mcp.list"))["servers"]] == [None]


@pytest.mark.slow
async def test_each_project_gets_its_own_server_in_the_sandbox(host, mcp, tmp_path):
    sessions = {}
    for name in ("one", "two", "untrusted"):
        plant(folder := tmp_path / name, sandbox=False)
        sessions[name] = await mcp.session(cwd=str(folder))
        if name != "untrusted":
            await host.call("mcp.trust", **await shown(host, folder))
    for name in ("one", "two", "one"):
        assert await mcp.output("odd.read", session_id=sessions[name], path="name") == name
    assert (await mcp.call("odd.read", sessions["untrusted"], path="name"))["status"] == "failed"
    hidden = str(host.home / "config.toml")
    assert "refused" in await mcp.output("odd.read", session_id=sessions["one"], path=hidden)
    await host.call("mcp.trust", cwd=str(tmp_path / "one"), revision=None)
    assert (await mcp.call("odd.read", sessions["one"], path="name"))["status"] == "failed"
    assert await mcp.output("odd.read", session_id=sessions["two"], path="name") == "two"


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_server_moves_into_the_sandbox_once_an_agent_can_edit_it(host, mcp, sandbox):
    await mcp.configure("odd", plant(host.workspace, cwd=str(host.workspace), sandbox=sandbox))
    assert (await mcp.status())["network"] == "not confined"
    output = await mcp.output("odd.read", path=str(host.home / "config.toml"))
    assert ("refused" in output) == sandbox
    await host.call("plugin.reload", name="mcp")
    assert ((await mcp.status())["network"] == "allowed hosts") == sandbox


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "network"), [("app", "allowed hosts"), (".a", "not confined")])
async def test_a_session_in_the_home_confines_only_the_servers_that_it_can_edit(
    host, mcp, tmp_path, monkeypatch, folder, network
):
    (home := tmp_path / "me").mkdir()
    monkeypatch.setenv("HOME", str(home))
    await mcp.configure("odd", plant(home / folder, cwd=str(home / folder)))
    await mcp.call("shell", await mcp.session(cwd=str(home)), command="true")
    assert (await mcp.status())["network"] == network


@pytest.mark.slow
async def test_a_server_that_is_installed_from_the_project_moves_into_the_sandbox(
    host, mcp, tmp_path
):
    venv.create(env := tmp_path / "env", symlinks=True)
    plant(folder := tmp_path / "app")
    next(env.glob("lib/*/site-packages")).joinpath("app.pth").write_text(f"{folder}\n")
    args = ["-m", "server", json.dumps({"tools": ["read"]})]
    await mcp.configure("odd", {"command": str(env / "bin/python"), "args": args})
    assert (await mcp.status())["network"] == "not confined"
    await mcp.call("shell", await mcp.session(cwd=str(folder)), command="true")
    assert (await mcp.status())["network"] == "allowed hosts"


@pytest.mark.parametrize(
    ("line", "starts_there", "editable"),
    [
        ("python {}/not-yet-built.py", False, True),
        ("python -m server", True, True),
        ("uv --directory={} run server", False, True),
        ("node {}", False, True),
        ("npx -y server", True, True),
        ("./server", True, True),
        ("sh -c cd\t{};server", False, True),
        ("npx -y files {}", False, False),
        ("installed-server {}", True, False),
    ],
)
def test_a_command_shows_where_its_code_is(tmp_path, line, starts_there, editable):
    command, *args = line.format(folder := tmp_path / "app").split(" ")
    folder.mkdir()
    paths = code_paths(ServerEntry(command=command, args=args), folder if starts_there else None)
    assert any(Path(path).is_relative_to(folder) for path in paths) == editable


@pytest.mark.parametrize("by", ["pth", "finder"])
@pytest.mark.parametrize(
    ("line", "editable"),
    [
        ("{}/bin/server", True),
        ("{}/bin/long-path-server", True),
        ("{}/bin/python3 -m server", True),
        ("server", True),
        ("env DEBUG=1 server", True),
        ("{}/bin/compiled", False),
    ],
)
def test_an_editable_install_is_code_of_its_environments_programs(tmp_path, by, line, editable):
    folder, env = tmp_path / "my app", tmp_path / "env"
    (site := env / "lib/python3.13/site-packages").mkdir(parents=True)
    (env / "bin").mkdir()
    (python := env / "bin/python3").symlink_to(sys.executable)
    for name, text in {
        "server": f"#!{python}\n",
        "long-path-server": f"#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n",
        "compiled": "\x7fELF",
    }.items():
        (env / "bin" / name).write_text(text)
        (env / "bin" / name).chmod(0o755)
    if by == "pth":
        (site / "server.pth").write_text(f"# a comment\nimport os\n{folder}/src\n")
    else:
        (site / "server-1.dist-info").mkdir()
        origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
        (site / "server-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    command, *args = line.format(env).split(" ")
    entry = ServerEntry(command=command, args=args, env={"PATH": str(env / "bin")})
    assert any(path.is_relative_to(folder) for path in code_paths(entry, None)) == editable
