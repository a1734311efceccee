"""What reaches the audit record, syslog, and the end of its retention."""

import json
import os
import shutil
import socket
from pathlib import Path

import anyio

from hostd.testing import Call, ScratchHost
from runtime_bridge import ToolContext


async def test_the_record_says_what_ran_who_allowed_it_and_what_changed(desk, model):
    desk.rules('{command = "echo", decision = "ask"}')
    await desk.host.call("config.set", key="model", value="other")
    await desk.host.call("plugin.reload", name="native")
    model.script(Call("shell", {"command": "echo hi"}), "done")
    async with desk.answering("allow"):
        await desk.host.run("go", desk.session)
    [action] = await desk.audit("action", session_id=desk.session)
    assert (action["command"], action["decision"], action["answer"]) == (
        "echo hi",
        "allow",
        "allow",
    )
    assert action["by"] == f"uid {os.getuid()}, pid {os.getpid()}"
    assert action["rule"].startswith("rule 1 of")
    assert [record["purpose"] for record in await desk.audit("connection")] == ["model", "model"]
    assert (await desk.audit("setting"))[0]["keys"] == ["model"]
    loads = await desk.audit("plugin", text='"name":"native"')
    assert len({record["generation"] for record in loads}) == 2
    assert len(await desk.audit("policy")) == len(await desk.audit("turn")) == 1
    assert (await desk.host.call("audit.verify"))["ok"]


async def test_a_change_of_a_setting_says_who_made_it(desk):
    await desk.host.call("config.set", key="model", value="other")
    await desk.host.call("credentials.set", name="KEY", value="a-long-secret")
    await desk.host.call("agent.save", name="mine", preset={})
    config = desk.host.home / "config.toml"
    config.write_text(config.read_text().replace("other", "by-hand"))
    await desk.host.call("config.get")
    me = f"uid {os.getuid()}, pid {os.getpid()}"
    assert [record.get("by") for record in await desk.audit("setting")] == [me, me, me, None]


async def test_a_change_of_a_plugin_says_who_asked_for_it(desk):
    for method in ("plugin.unload", "plugin.load", "plugin.reload"):
        await desk.host.call(method, name="native")
    await desk.host.call("config.set", key="plugins.native.enabled", value=False)
    await desk.host.call("plugin.unload", name="native")  # which is recorded even so
    start, *asked = await desk.audit("plugin", text='"name":"native"')
    me = f"uid {os.getuid()}, pid {os.getpid()}"
    assert "by" not in start
    assert [record["state"] for record in asked if record.get("by") == me] == [
        *("unloaded", "active", "active", "unloaded", "unloaded")
    ]


async def test_no_record_no_action(desk, model):
    folder = desk.host.home / "audit"
    shutil.rmtree(folder)
    folder.touch()
    result = await desk.shell("touch ran")
    assert (result["status"], "audit record" in result["output"]) == ("denied", True)
    assert (await desk.host.run("go"))["error_kind"] == "audit_unavailable"
    assert not model.requests
    assert not (desk.host.workspace / "ran").exists()
    folder.unlink()
    assert (await desk.shell("touch ran"))["status"] == "completed"


async def test_records_stream_to_syslog_and_a_dead_collector_stops_nothing(desk):
    async def next_action(collector):
        while True:
            await anyio.wait_readable(collector)
            header, _, line = collector.recv(65_536).partition(b" audit - ")
            if (record := json.loads(line))["kind"] == "action":
                assert header.startswith(b"<110>1 ")
                return record

    with socket.socket(type=socket.SOCK_DGRAM) as collector, anyio.fail_after(30):
        collector.bind(("127.0.0.1", 0))
        desk.rules(more=f'[audit]\nsyslog = "udp://127.0.0.1:{collector.getsockname()[1]}"')
        await desk.call("update_plan", plan=[])
        assert [await next_action(collector)] == await desk.audit("action")
    desk.rules(more=f'[audit]\nsyslog = "{desk.host.home}/gone"')
    assert (await desk.call("update_plan", plan=[]))["status"] == "completed"
    assert "do not reach" in (await desk.host.call("host.info"))["warnings"][0]


async def test_retention_removes_only_what_is_old_and_the_chain_still_holds(tmp_path, model):
    def spill(context: ToolContext, name: str):
        (file := context.temp_dir / f"output-{name}.log").touch()
        return str(file)

    scratch = ScratchHost(tmp_path, model)
    async with scratch as host:
        old = await host.session()
    next((scratch.home / "audit").glob("*.jsonl")).rename(scratch.home / "audit/2001-01-01.jsonl")
    os.utime(scratch.home / "sessions" / old / "rollout.jsonl", (0, 0))
    async with scratch as host:
        host.bridge().add_tool("spill", spill)
        kept, files = await host.session(), []
        for name in ("old", "new"):
            made = await host.call(
                "tool.call", session_id=kept, name="spill", arguments={"name": name}
            )
            files.append(Path(made["output"]))
        os.utime(files[0], (0, 0))
        await host.call("policy.set", text="[retention]\naudit_days = 30\nsessions_days = 30")
        assert await host.call("audit.prune") == {"audit": 1, "sessions": 1, "spill": 1}
        assert [file.exists() for file in files] == [False, True]
        assert [each["session_id"] for each in (await host.call("session.list"))["sessions"]] == [
            kept
        ]
        assert (await host.call("audit.verify"))["ok"]
