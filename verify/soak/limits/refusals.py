"""Limits past which input is refused, in words that name the limit."""

import base64
import json
from typing import Any
from urllib.parse import urljoin

import httpx2

from hostd.testing.scripted import Call, Fail, Hold, Raw

from ..rig import CappedDaemon, request
from .steps import MIB, add_sized_server, both_sides, call_tool, cli_failure, failure, png

_ONE_CALL = Call("update_plan", {"plan": []})


def _call(daemon: CappedDaemon, method: str, /, **params: Any) -> None:
    daemon.call(method, **params)


def _line(daemon: CappedDaemon, line: bytes) -> object:
    with daemon.dial() as connection, connection.makefile("rb") as reader:
        connection.sendall(line + b"\n")
        answer = json.loads(reader.readline())
    return isinstance(answer, dict) and answer.get("error")


def rpc_line(daemon: CappedDaemon, size: int) -> object:
    return _line(daemon, request("host.info").strip().rjust(size))


def rpc_batch(daemon: CappedDaemon, size: int) -> object:
    return _line(daemon, b"[%b]" % b",".join([request("host.info").strip()] * size))


def turn_input(daemon: CappedDaemon, size: int) -> object:
    return failure(daemon.run(("lorem ipsum " * (size // 12 + 1))[:size]))


def turn_image(daemon: CappedDaemon, size: int) -> object:
    image = {
        "type": "image",
        "media_type": "image/png",
        "data": base64.b64encode(png(size)).decode(),
    }
    return failure(daemon.call("turn.run", session_id=daemon.session(), input=[image]))


def steering(daemon: CappedDaemon, size: int) -> None:
    daemon.model.script(hold := Hold())
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    hold.started.wait(30)
    for _ in range(size):
        daemon.call("turn.steer", session_id=session, input="And.")


def steps(daemon: CappedDaemon, size: int) -> object:
    replies = iter([_ONE_CALL] * (size - 1))
    daemon.model.default = lambda _: next(replies, "Done.")
    return failure(daemon.run("Go."))


def retries(daemon: CappedDaemon, size: int) -> object:
    daemon.model.script(*[Fail(503, retry_after=0)] * size)
    return failure(daemon.run("Go."))


def model_stream(daemon: CappedDaemon, size: int) -> object:
    answer = b'data: {"type": "response.completed", "response": {"output": [%b]}}\n\n'
    answer %= b'{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}'
    daemon.model.script(Raw(b":".ljust(size - len(answer) - 1) + b"\n" + answer))
    return failure(daemon.run("Go."))


def patch(daemon: CappedDaemon, size: int) -> object:
    head, tail = f"*** Begin Patch\n*** Add File: {size}\n", "\n*** End Patch"
    lines = ("+a line of forty characters, or so it is\n" * (size // 40))[: size - len(head + tail)]
    return failure(call_tool(daemon, "apply_patch", input=head + lines + tail))


def patched_file(daemon: CappedDaemon, size: int) -> object:
    content = (b"a line of forty characters, or so it is\n" * (size // 40))[: size - 50]
    (daemon.workspace / "big").write_bytes(content.ljust(size - 5) + b"\nold\n")
    text = "*** Begin Patch\n*** Update File: big\n@@\n-old\n+new\n*** End Patch"
    return failure(call_tool(daemon, "apply_patch", input=text))


def plan(daemon: CappedDaemon, size: int) -> object:
    step = {"step": "Begin", "status": "pending"}
    return failure(call_tool(daemon, "update_plan", plan=[step] * size))


def viewed_image(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a.png").write_bytes(png(size))
    return failure(call_tool(daemon, "view_image", path="a.png"))


def background_commands(daemon: CappedDaemon, size: int) -> object:
    start = {"name": "background_start", "arguments": {"command": "sleep 60", "wait_ms": 0}}
    session = daemon.session()
    results = [daemon.call("tool.call", session_id=session, **start) for _ in range(size)]
    return next(filter(None, map(failure, results)), None)


def config_file(daemon: CappedDaemon, size: int) -> object:
    file = daemon.home / "config.toml"
    kept = file.read_text()
    file.write_text(f"{kept}#".ljust(size))
    try:
        return daemon.call("config.reload").get("error")
    finally:
        file.write_text(kept)


def policy_file(daemon: CappedDaemon, size: int) -> None:
    _call(daemon, "policy.set", text="#".ljust(size))


def policy_rules(daemon: CappedDaemon, size: int) -> object:
    rules = (f'[[rules]]\ncommand = ["c{n}"]\ndecision = "deny"\n' for n in range(size))
    daemon.call("policy.set", text="".join(rules))
    return failure(call_tool(daemon, "shell", command="true"))


def allowed_line(daemon: CappedDaemon, size: int) -> object:
    rule = '[[rules]]\ncommand = ["echo"]\ndecision = "allow"\n'
    daemon.call("policy.set", text=rule)
    daemon.call("config.set", key="approval_policy", value="untrusted")
    command = ("echo a; " * (size // 8 - 1) + "echo").ljust(size)
    return daemon.call("policy.check", command=command)["decision"].replace("allow", "")


def piped_task(daemon: CappedDaemon, size: int) -> object:
    return cli_failure(daemon, "run", stdin="Go".ljust(size, "o"))


def attached_image(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a.png").write_bytes(png(size))
    return cli_failure(daemon, "run", "--image", "a.png", "Look.")


def mcp_import_text(daemon: CappedDaemon, size: int) -> None:
    servers = {"mcpServers": {"off": {"command": "true", "enabled": False}}}
    _call(daemon, "mcp.import", text=json.dumps(servers).ljust(size))


def mcp_import_servers(daemon: CappedDaemon, size: int) -> None:
    servers = {f"off{n}": {"command": "true", "enabled": False} for n in range(size)}
    _call(daemon, "mcp.import", text=json.dumps({"mcpServers": servers}))


def mcp_tools(daemon: CappedDaemon, size: int) -> object:
    status = add_sized_server(daemon, size)
    return len(status["tools"]) != size and (status["error"] or status["skipped"])


def mcp_message(daemon: CappedDaemon, size: int) -> object:
    add_sized_server(daemon)
    return failure(call_tool(daemon, "sized.t0", bytes=size))


def nested_arguments(daemon: CappedDaemon, size: int) -> object:
    add_sized_server(daemon)
    return failure(call_tool(daemon, "sized.t0", a=json.loads("[" * (size - 1) + "]" * (size - 1))))


def subagent_tasks(daemon: CappedDaemon, size: int) -> object:
    daemon.model.script(Call("spawn_agents", {"tasks": ["Go."] * size}))
    daemon.run("Go.", session := daemon.session())
    return failure(daemon.events(session, "tool.finished")[0])


def subagent_depth(daemon: CappedDaemon, size: int) -> object:
    daemon.model.script(*[Call("spawn_agents", {"tasks": ["Go."]})] * size)
    daemon.run("Go.")
    told = (text for asked in daemon.model.requests for text in asked.tool_results)
    return next((text for text in told if "Done." not in text), None)


def studio_message(daemon: CappedDaemon, size: int) -> object:
    with httpx2.Client(trust_env=False, timeout=None) as http:
        http.get(link := daemon.call("studio.open")["url"])
        answer = http.post(urljoin(link, "/rpc"), content=request("host.info").rjust(size))
    return answer.json().get("error") if answer.is_success else answer.text


def events_page(daemon: CappedDaemon, size: int) -> None:
    _call(daemon, "session.events", session_id=daemon.session(), limit=size)


def audit_page(daemon: CappedDaemon, size: int) -> None:
    _call(daemon, "audit.query", limit=size)


TRIALS = {
    "an RPC line, 64 MiB": both_sides(rpc_line, 64 * MIB, "64 MiB"),
    "an RPC batch, 10,000 requests": both_sides(rpc_batch, 10_000, "10000"),
    "a turn's input, 16 Mi characters": both_sides(turn_input, 16 * MIB, "16777216"),
    "a turn's image, 20 MiB": both_sides(turn_image, 20 * MIB, "20 MiB"),
    "steering that waits, 100 messages": both_sides(steering, 100, "100"),
    "a turn's steps, 250": both_sides(steps, 250, "250"),
    "a model's retries, 4": both_sides(retries, 4, "5 attempts"),
    "a model's stream, 256 MiB in one line": both_sides(model_stream, 256 * MIB, "256 MiB"),
    "a patch, 8 million characters": both_sides(patch, 8_000_000, "8,000,000"),
    "a patched file, 16 MiB": both_sides(patched_file, 16 * MIB, "16 MiB"),
    "a plan, 100 steps": both_sides(plan, 100, "100"),
    "a viewed image, 3.75 MiB": both_sides(viewed_image, 15 * MIB // 4, "3.75 MiB"),
    "background commands, 16": both_sides(background_commands, 16, "16"),
    "config.toml, 4 MiB": both_sides(config_file, 4 * MIB, "4 MiB"),
    "policy.toml, 4 MiB": both_sides(policy_file, 4 * MIB, "4194304"),
    "policy.toml, 10,000 rules": both_sides(policy_rules, 10_000, "10000"),
    "a line that a rule allows, 256 KiB": both_sides(allowed_line, MIB // 4, "ask"),
    "a piped task, 8 MiB": both_sides(piped_task, 8 * MIB, "8 MiB"),
    "an attached image, 20 MiB": both_sides(attached_image, 20 * MIB, "20 MiB"),
    "an MCP import, 16 MiB": both_sides(mcp_import_text, 16 * MIB, "16777216"),
    "an MCP import, 200 servers": both_sides(mcp_import_servers, 200, "200"),
    "an MCP server's tools, 2,000": both_sides(mcp_tools, 2_000, "2,000"),
    "an MCP server's message, 32 MiB": both_sides(mcp_message, 32 * MIB, "32 MiB"),
    "a call's arguments, nested 64 deep": both_sides(nested_arguments, 64, "64"),
    "sub-agents side by side, 8": both_sides(subagent_tasks, 8, "8"),
    "sub-agents nested, 2 deep": both_sides(subagent_depth, 2, "2 deep"),
    "a message to Studio, 64 MiB": both_sides(studio_message, 64 * MIB, "64 MiB"),
    "a page of events, 100,000": both_sides(events_page, 100_000, "100000"),
    "a page of audit records, 1,000": both_sides(audit_page, 1_000, "1000"),
}
