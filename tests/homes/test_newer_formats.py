"""What a later hostd has stored is refused with the way out, and left as it is."""

import sqlite3
from contextlib import closing

import pytest

from hostd import RpcError
from hostd.testing import ScratchHost
from hostd_mcp.oauth import TokenStore
from hostd_mcp.secrets import login_name
from runtime_bridge import HostError, open_database

REFUSAL = r"format 2\b.*Upgrade hostd"
SHELL = {"name": "shell", "arguments": {"command": ["true"]}}


def plant(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return lambda: path.read_text() == text


@pytest.mark.parametrize(
    ("file", "text", "method", "params"),
    [
        ("auth.json", '{"format": 2}', "credentials.set", {"name": "KEY", "value": "v"}),
        ("config.toml", "format = 2\nmodel = {}", "config.set", {"key": "model", "value": "m"}),
        ("agents/a.toml", "format = 2\nnew = 1", "agent.get", {"name": "a"}),
        ("agents/a.toml", "format = 2\nnew = 1", "agent.save", {"name": "a", "preset": {}}),
        ("audit/head", "format 2 of another shape", "audit.verify", {}),
    ],
)
async def test_a_method_refuses_a_newer_file(host, file, text, method, params):
    intact = plant(host.home / file, text)
    with pytest.raises(RpcError, match=REFUSAL):
        await host.call(method, **params)
    assert intact()


async def refusal_of_a_command(host, session_id):
    try:
        result = await host.call("tool.call", session_id=session_id, **SHELL)
    except RpcError as error:
        return str(error)
    assert result["status"] != "completed"
    return result["output"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("policy.toml", "format = 2\nnew = 1"),
        ("audit/head", "format 2 of another shape"),
        ("projects/*/watched.json", '{"format": 2}'),
    ],
)
async def test_nothing_runs_under_a_guard_that_cannot_be_understood(host, file, text):
    session_id = await host.session()
    await host.call("tool.call", session_id=session_id, **SHELL)
    intact = plant(next(host.home.glob(file), host.home / file), text)
    assert "Upgrade hostd" in await refusal_of_a_command(host, session_id)
    assert intact()


async def test_retention_spares_a_newer_audit_record(host):
    plant(host.home / "policy.toml", "[retention]\naudit_days = 1")
    intact = plant(host.home / "audit/2001-01-01.jsonl", "a record of another shape\n")
    plant(host.home / "audit/head", "format 2 of another shape")
    with pytest.raises(RpcError, match=REFUSAL):
        await host.call("audit.prune")
    assert intact()


async def test_files_that_people_write_may_name_the_present_format(tmp_path, model):
    async with ScratchHost(tmp_path, model, "format = 1") as host:
        plant(host.home / "policy.toml", 'format = 1\n[[rules]]\ntool = "x"\ndecision = "deny"')
        assert (await host.call("host.info"))["warnings"] == []
        assert "is fixed" not in str(await host.call("policy.check", tool="x"))


async def test_a_newer_database_keeps_every_byte_and_is_not_held_open(host):
    bridge = host.bridge()
    path = bridge.data_dir / "data.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    stored, counts = path.read_bytes(), await host.counts()
    with pytest.raises(HostError, match=r"format 2.*Upgrade"):
        open_database(bridge, ["CREATE TABLE notes (text)"])
    assert (path.read_bytes(), await host.counts()) == (stored, counts)


async def test_a_newer_mcp_login_is_not_written_over(host):
    credentials = await host.bridge().require("credentials")
    credentials.set(login_name("server"), stored := '{"format": 2}')
    with pytest.raises(HostError, match=REFUSAL):
        await TokenStore(credentials, "server").compare_and_set("key", None, "value", None)
    assert credentials.get(login_name("server")) == stored
