import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call


def gone(pid):
    return not psutil.pid_exists(pid)


@pytest.mark.slow
async def test_thirty_racing_sessions_share_one_process_and_unload_ends_it(host, mcp):
    await mcp.add()
    sessions = [await mcp.session() for _ in range(30)]
    pids = await asyncio.gather(*(mcp.output("odd.pid", session_id=each) for each in sessions))
    for session_id in sessions:
        await host.call("session.close", session_id=session_id)
    [start] = mcp.journal("start")
    assert set(pids) == {str(start["pid"])}
    assert not gone(start["pid"])
    assert await host.call("plugin.unload", name="mcp") == {"problems": []}
    assert gone(start["pid"])


@pytest.fixture
def short_grace(host, monkeypatch):
    monkeypatch.setattr("hostd_mcp.launch.GRACE", 0.2)


async def test_unload_ends_a_stubborn_server_that_never_answered(host, mcp, short_grace):
    await mcp.add(stubborn=True)
    await mcp.until(lambda: mcp.journal("initialize"))
    waiting = asyncio.create_task(mcp.call("odd.echo"))
    assert await host.call("plugin.unload", name="mcp") == {"problems": []}
    assert (await waiting)["status"] != "completed"
    [start], [grandchild] = mcp.journal("start"), mcp.journal("grandchild")
    assert gone(start["pid"])
    assert gone(grandchild["pid"])
    items = (await host.call("host.resources"))["items"]
    assert [item for item in items if item["owner"] == "plugin:mcp"] == []


async def test_junk_on_stdout_and_a_flood_on_stderr_go_to_a_bounded_log(host, mcp):
    await mcp.add(settings={"env": {"API_TOKEN": "hunter2hunter2"}}, noisy=True)
    assert await mcp.output("odd.echo") == "echo got {}"
    lines = (await host.call("mcp.logs", name="odd"))["lines"]
    assert "[stdout] Welcome to odd {v1}" in lines
    assert any(line.startswith("[stderr] token ") for line in lines)
    assert "hunter2" not in str(lines)
    assert len(lines) < 1_000


async def test_a_slow_and_a_missing_server_hold_up_no_turn(host, mcp, model, tmp_path):
    await mcp.add("slow", gate=str(tmp_path / "never"))
    await mcp.configure("missing", {"command": "no-such-program"})
    await mcp.add("good")
    await mcp.status("good")
    model.script(Call("good__echo", {"a": 1}), "Done.")
    assert (await host.run("go", await mcp.session()))["status"] == "completed"
    assert model.requests[-1].tool_results == ['echo got {"a": 1}']
    assert (await mcp.status("slow", wait=False))["state"] == "starting"
    missing = await mcp.status("missing")
    assert missing["state"] == "failed"
    assert "'no-such-program': not found" in missing["error"]
    assert "not found" in (await mcp.call("missing.tool"))["output"]


async def test_a_call_waits_for_a_starting_server_only_up_to_its_timeout(mcp, tmp_path):
    await mcp.add(settings={"startup_timeout_sec": 0.1}, gate=str(tmp_path / "never"))
    result = await mcp.call("odd.echo")
    assert result["status"] == "failed"
    assert "did not answer within 0.1 s" in result["output"]
    assert all(gone(start["pid"]) for start in mcp.journal("start"))


async def test_a_required_server_is_waited_for_and_fails_the_turn(host, mcp, model):
    await mcp.add(settings={"required": True})
    model.script("Hello.")
    await host.run("go")
    assert "odd__echo" in model.requests[0].tools
    await mcp.configure("broken", {"command": "no-such-program", "required": True})
    result = await host.run("go")
    assert result["status"] == "failed"
    assert "broken is not available" in str(result["error"])


async def test_an_exit_in_a_call_is_an_unknown_outcome_and_is_not_replayed(
    mcp, short_grace, monkeypatch
):
    monkeypatch.setattr("hostd_mcp.instance.BACKOFF", (0, 0))
    await mcp.add()
    for grandchild in (False, True):
        result = await mcp.call("odd.exit", grandchild=grandchild)
        assert result["status"] == "failed"
        assert "outcome unknown" in result["output"]
        assert "exited with code 1. It last printed: Error: it broke" in result["output"]
        assert await mcp.output("odd.pid") == str(mcp.journal("start")[-1]["pid"])
    assert [call["params"]["name"] for call in mcp.journal("tools/call")] == ["exit", "pid"] * 2


async def test_restarts_have_a_budget_and_a_restart_by_hand_renews_it(host, mcp, monkeypatch):
    monkeypatch.setattr(sys.modules["hostd_mcp.instance"], "BACKOFF", (0, 0, 0))
    await mcp.add(once=True)
    await mcp.call("odd.exit")
    status = await mcp.until_state("failed")
    assert "restarted 3 times" in status["error"]
    assert status["tools"] == []
    assert len(mcp.journal("start")) == 4
    (mcp.folder / "odd.journal").unlink()
    await host.call("mcp.restart", name="odd")
    assert await mcp.output("odd.echo") == "echo got {}"


async def test_an_edit_restarts_one_server_and_a_broken_file_none(host, mcp, model):
    names = ("a", "b", "c")
    for name in names:
        await mcp.add(name)
    before = {name: await mcp.output(f"{name}.pid") for name in names}
    session_id = await mcp.session()
    model.script(Call("a__hang", {}))
    await host.call("turn.start", session_id=session_id, input="go")
    await mcp.until(lambda: len(mcp.journal("tools/call", "a")) == 2)

    config = host.home / "config.toml"
    edited = config.read_text().replace("[mcp_servers.b]", "[mcp_servers.b]\ntool_timeout_sec = 9")
    config.write_text(edited)
    await host.call("mcp.list", wait=True)
    after = {name: await mcp.output(f"{name}.pid") for name in names}
    assert [name for name in names if before[name] != after[name]] == ["b"]
    assert gone(int(before["b"]))

    config.write_text(f"\n= oops\n{edited}")
    with pytest.raises(RpcError, match=r"config\.toml: Invalid statement \(at line 2"):
        await host.call("config.reload")
    assert {name: await mcp.output(f"{name}.pid") for name in names} == after
    assert (await host.call("session.get", session_id=session_id))["running"]


async def test_a_reload_keeps_offering_the_tools_while_the_server_starts(
    host, mcp, model, tmp_path
):
    gate = tmp_path / "gate"
    gate.touch()
    await mcp.add(gate=str(gate))
    await mcp.status()
    gate.unlink()
    await host.call("plugin.reload", name="mcp")
    model.script("Hello.")
    await host.run("go")
    assert "odd__echo" in model.requests[0].tools
    gate.touch()
    assert await mcp.output("odd.pid") == str(mcp.journal("start")[1]["pid"])
    await mcp.until(lambda: gone(mcp.journal("start")[0]["pid"]))


async def test_a_per_workspace_server_runs_once_in_each_and_gets_its_root(mcp, tmp_path):
    await mcp.add(settings={"per_workspace": True})
    assert (await mcp.status())["state"] == "idle"
    for name in ("one", "two", "one"):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        session_id = await mcp.session(cwd=str(folder))
        seen = json.loads(await mcp.output("odd.roots", session_id=session_id))
        assert seen["cwd"] == str(folder)
        assert seen["result"]["roots"] == [{"uri": folder.as_uri(), "name": name}]
    assert len(mcp.journal("start")) == 2


async def test_a_workspaces_copy_closes_when_idle_and_returns_when_called(mcp, monkeypatch):
    module = sys.modules["hostd_mcp.server"]
    monkeypatch.setattr(module, "IDLE_CHECK_SECONDS", 0.01)
    await mcp.add(settings={"per_workspace": True})
    first = int(await mcp.output("odd.pid"))
    with monkeypatch.context() as impatient:
        impatient.setattr(module, "IDLE_SECONDS", 0)
        await mcp.until(lambda: gone(first))
    assert (await mcp.status())["state"] == "idle"
    assert int(await mcp.output("odd.pid")) != first


async def test_each_version_works_and_the_one_without_a_handshake_is_tried_second(mcp):
    for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"):
        await mcp.add(version, version=version, modern=version > "2026")
        status = await mcp.status(version)
        assert (status["protocol"], status["error"]) == (version, None)
        assert len(mcp.journal("start", version)) == 1
        if version < "2026":
            assert await mcp.output(f"{version}.echo") == "echo got {}"


async def test_doctor_names_each_fault_with_its_fix(host, mcp):
    await mcp.add(settings={"tool_timeout_secs": 5})
    await mcp.configure("missing", {"command": "no-such-program"})
    await mcp.configure("wrong", {"comand": "x"})
    checks = [c for c in (await host.call("host.doctor"))["checks"] if c["name"].startswith("MCP")]
    found = {(check["name"].split()[-1], check["status"]): check for check in checks}
    assert "not confined" in found["odd", "ok"]["detail"]
    assert "Did you mean tool_timeout_sec?" in found["odd", "warning"]["detail"]
    assert "hostd mcp logs missing" in found["missing", "error"]["fix"]
    assert "Did you mean command?" in found["wrong", "error"]["detail"]


@pytest.mark.slow
def test_a_host_without_servers_never_imports_the_sdk(tmp_path):
    script = """
import anyio, pathlib, sys
from hostd.testing import ScratchHost, ScriptedModel
async def main():
    with ScriptedModel("Hello.") as model:
        async with ScratchHost(pathlib.Path(sys.argv[1]), model) as host:
            assert await host.call("mcp.list") == {"servers": []}
            await host.run("hi")
anyio.run(main)
print(sorted({"mcp", "mcp_types"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.splitlines()[-1] == "[]"


async def test_a_subscription_that_fails_or_ends_is_taken_up_again(mcp, monkeypatch):
    monkeypatch.setattr("hostd_mcp.connection._RELISTEN_PAUSE", 0.01)
    await mcp.add(modern=True, listens=True, busy_at_first=True, tools=[])
    await mcp.until_tool("odd.added_2")


@pytest.mark.parametrize(
    "place", ["stdio._message", "connection.McpConnection._catalog", "instance.import_sdk"]
)
async def test_a_bug_in_hostd_is_not_blamed_on_the_server(mcp, monkeypatch, place):
    monkeypatch.setattr(f"hostd_mcp.{place}", lambda *_: None.missing)
    await mcp.add()
    status = await mcp.until_state("failed")
    assert "bug in hostd" in status["error"]
