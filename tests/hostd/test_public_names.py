"""The documented names and shapes, as a client with only a socket and JSON meets them."""

import itertools
import json
import signal
import socket
import subprocess
import sys
import tomllib

import pytest

from hostd.home import Home
from hostd.testing import Call, Hold, Say, ScratchHost

PLUGIN = '''
import os
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    async def greet(name: str) -> str:
        """Say hello."""
        return f"hello {name}, from generation {bridge.generation}"

    def die_at_next_sync():
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)

    bridge.add_method("demo.greet", greet)
    bridge.add_method("demo.die_at_next_sync", die_at_next_sync)
'''


class Line:
    def __init__(self, connected, process, scratch):
        self.process, self.home, self.workspace = process, scratch.home, scratch.workspace
        self.heard = []
        self._socket, self._ids = connected, itertools.count()
        self.lines = connected.makefile("rb")

    def __call__(self, method, /, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        while (message := json.loads(self.lines.readline())).get("id") != request["id"]:
            self.heard.append(message)
        return message["result"] if "result" in message else message["error"]["data"]["kind"]

    def event(self, event_type):
        """Takes the first of its type."""
        while True:
            for message in self.heard:
                if message["method"] == "session.event" and message["params"]["type"] == event_type:
                    self.heard.remove(message)
                    return message["params"]
            self.heard.append(json.loads(self.lines.readline()))


@pytest.fixture
def rpc(tmp_path, model):
    scratch = ScratchHost(tmp_path, model)
    (tmp_path / "demo.py").write_text(PLUGIN)
    argv = [sys.executable, "-m", "hostd.daemon", "--home", scratch.home, "--ready-fd", "1"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            with socket.socket(socket.AF_UNIX) as connected:
                connected.settimeout(60)
                with Home(scratch.home).socket_address() as address:
                    connected.connect(address)
                with (line := Line(connected, process, scratch)).lines:
                    yield line
        finally:
            process.kill()


def test_every_core_method_has_its_documented_shape(rpc, model, tmp_path):
    check_the_host(rpc)
    check_plugins(rpc, tmp_path)
    session = {"session_id": "mine"}
    settings = {"runtime": "native", "model": "other", "sandbox_mode": "danger-full-access"}
    settings |= {"approval_policy": "untrusted", "approvals": "wait", "env": {"WHO": "me"}}
    assert rpc("session.create", cwd=str(rpc.workspace), **session, **settings) == session
    rpc("session.subscribe", **session, after=0)
    check_a_turn(rpc, model, session)
    check_history(rpc, model, session)
    check_tools(rpc)
    assert rpc("host.shutdown") == {}
    assert rpc.process.wait() == 0


def check_the_host(rpc):
    assert rpc("host.info").keys() >= {"version", "build", "pid"}
    census = rpc("host.resources")
    assert sum(census["counts"].values()) == len(census["items"])
    assert all(item.keys() >= {"kind", "name", "owner", "site"} for item in census["items"])
    assert rpc("rpc.discover").keys() >= {"openrpc", "info", "methods"}
    rpc("config.set", key="plugins.memory.enabled", value=False)
    assert rpc("config.reload")["changed"] == []
    assert rpc("config.get")["config"]["plugins"]["memory"] == {"enabled": False}
    assert rpc("credentials.set", name="A_KEY", value="secret")["present"]
    assert {"name": "A_KEY", "present": True, "source": "auth.json"} in rpc("credentials.status")[
        "credentials"
    ]
    rpc("mcp.import", text='{"mcpServers": {"gone": {"command": "/no/such/program"}}}')
    [server] = rpc("mcp.list")["servers"]
    assert server.keys() >= {"name", "state", "error"}


def check_plugins(rpc, folder):
    states = {plugin["name"]: plugin["state"] for plugin in rpc("plugin.list")["plugins"]}
    assert {states[name] for name in ("native", "tools", "mcp", "codex", "studio")} == {"active"}
    loaded = rpc("plugin.load", path=str(folder / "demo.py"))
    assert (loaded["name"], loaded["state"]) == ("demo", "active")
    generation = rpc("plugin.reload", name="demo")["generation"]
    assert generation > loaded["generation"]
    assert rpc("demo.greet", name="Ada") == f"hello Ada, from generation {generation}"
    assert rpc("plugin.unload", name="demo")["problems"] == []
    assert rpc("demo.greet", name="Ada") == "method_not_found"
    assert rpc("plugin.unload", name="native")["problems"] == []
    assert rpc("plugin.load", name="native")["state"] == "active"


def check_a_turn(rpc, model, session):
    patch = {"input": "*** Begin Patch\n*** Add File: a\n+1\n*** End Patch"}
    plan = [{"step": "look", "status": "in_progress"}]
    calls = [Call("update_plan", {"plan": plan}), Call("apply_patch", patch)]
    model.script([*calls, Call("shell", {"command": "echo $WHO"})], Say("done", reasoning="hm"))
    rpc("approval.subscribe")
    turn_id = rpc("turn.start", **session, input=[{"type": "text", "text": "go"}])["turn_id"]
    rpc.event("approval.requested")
    [asked] = rpc("approval.list")["approvals"]
    assert (asked["session_id"], asked["tool"], asked["arguments"]) == (
        "mine",
        "apply_patch",
        patch,
    )
    assert "+1" in asked["diff"]
    rpc("turn.steer", **session, input="and quickly")
    assert rpc("turn.run", **session, input="too soon") == "busy"
    rpc("approval.respond", approval_id=asked["approval_id"], decision="deny", reason="not now")
    assert (
        rpc("approval.respond", approval_id=asked["approval_id"], decision="allow") == "not_found"
    )
    second = rpc.event("approval.requested")["approval_id"]
    rpc("approval.respond", approval_id=second, decision="allow_session")
    end = rpc.event("turn.finished")
    assert (end["status"], end["text"], end["error"]) == ("completed", "done", None)
    assert (len(end["denied"]), end["usage"]["output_tokens"] > 0) == (1, True)
    live = [rpc.event(f"{kind}.delta")["text"] for kind in ("tool", "reasoning", "text")]
    assert live == ["me\n", "hm", "done"]

    first, *events = rpc("session.events", **session)["events"]
    assert (first["type"], first["seq"], first["format"]) == ("session.created", 1, 2)
    assert all(event["turn_id"] == turn_id and event["time"] for event in events)
    assert all(e["call_id"] for e in events if e["type"].startswith(("tool.", "approval.")))
    ends = [event["status"] for event in events if event["type"] == "tool.finished"]
    assert ends == ["completed", "denied", "completed"]
    assert rpc.event("plan.updated")["plan"] == plan
    assert rpc("session.events", **session, after=2, limit=1)["events"] == [events[1]]

    model.script(hold := Hold(), "again")
    rpc("turn.start", **session, input="wait")
    hold.started.wait()
    assert [rpc("turn.cancel", **session).keys() for _ in range(2)] == [{"cancelled"}] * 2
    assert rpc.event("turn.finished")["status"] == "aborted"
    result = rpc("turn.run", **session, input="more", runtime="native", env={})
    assert result.keys() >= {"turn_id", "status", "text", "error", "denied"}


def check_history(rpc, model, session):
    model.script("notes")
    rpc("session.compact", **session)
    assert rpc.event("surface.replaced")["session_id"] == "mine"
    fork = rpc("session.fork", **session)["session_id"]
    rpc("session.close", **session)
    assert {each["session_id"] for each in rpc("session.list")["sessions"]} == {"mine", fork}
    stored = (rpc.home / "sessions/mine/rollout.jsonl").read_text().splitlines()
    assert rpc("session.events", **session)["events"] == list(map(json.loads, stored))


def check_tools(rpc):
    settings = {"approvals": "deny", "sandbox_mode": "danger-full-access"}
    session = rpc("session.create", cwd=str(rpc.workspace), **settings)
    tools = {tool["name"]: tool for tool in rpc("tool.list", **session)["tools"]}
    for name, arguments in {
        "shell": {"command", "cwd", "timeout_ms", "escalate", "justification"},
        "apply_patch": {"input"},
        "update_plan": {"plan"},
        "view_image": {"path"},
        "web_search": {"query"},
    }.items():
        assert tools[name]["description"]
        assert tools[name]["input_schema"]["properties"].keys() >= arguments
    for name, arguments, status in [
        ("shell", {"command": ["true"], "cwd": ".", "timeout_ms": 60_000}, "completed"),
        ("shell", {"command": "exit 3"}, "failed"),
        ("update_plan", {"plan": [{"step": "a", "status": "pending"}]}, "completed"),
        ("no_such_tool", {}, "failed"),
    ]:
        result = rpc("tool.call", **session, name=name, arguments=arguments)
        assert (result["status"], type(result["output"])) == (status, str), result


def test_a_host_killed_in_the_middle_of_a_write_leaves_the_old_config(rpc, tmp_path):
    rpc("config.set", key="plugins.demo.isolation", value="none")  # it patches the Host
    rpc("plugin.load", path=str(tmp_path / "demo.py"))
    rpc("config.set", key="model", value="first")
    before = (rpc.home / "config.toml").read_text()
    rpc("demo.die_at_next_sync")
    with pytest.raises((json.JSONDecodeError, ConnectionError)):
        rpc("config.set", key="model", value="second")
    assert rpc.process.wait() == -signal.SIGKILL
    assert (rpc.home / "config.toml").read_text() == before
    assert tomllib.loads(before)["model"] == "first"
