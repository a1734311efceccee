"""Limits past which input is refused, in words that name the limit."""

import base64
import json
from collections.abc import Callable
from typing import Any

from hostd.client import RpcError
from hostd.testing.scripted import Call, Fail, Hold, Raw

from ...kit import Check
from ..rig import CappedDaemon, request
from .steps import MIB, Trial, add_sized_server, call_tool, png

Attempt = Callable[[CappedDaemon, int], object]
"""Tries input of a size. If that is refused, it returns the reason or raises `RpcError`."""

_ONE_CALL = Call("update_plan", {"plan": []})


def _both_sides(attempt: Attempt, most: int, words: str) -> Trial:
    def refusal(daemon: CappedDaemon, size: int) -> str:
        try:
            return str(attempt(daemon, size) or "")[:400]
        except RpcError as error:
            return str(error)[:400]

    def trial(check: Check, daemon: CappedDaemon) -> None:
        check.equal(refusal(daemon, most), "", f"the refusal of {most:,}")
        reason = refusal(daemon, most + 1)
        check.expect(words in reason, f"the refusal of {most + 1:,} says {words!r}", reason)

    return trial


def _failure(result: dict[str, Any]) -> object:
    return result["status"] != "completed" and (result.get("error") or result["output"])


def _call(daemon: CappedDaemon, method: str, /, **params: Any) -> None:
    daemon.call(method, **params)


def _cli(daemon: CappedDaemon, *arguments: str, stdin: str = "") -> object:
    done = daemon.cli(*arguments, stdin=stdin)
    return done.returncode and done.stderr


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
    return _failure(daemon.run(("lorem ipsum " * (size // 12 + 1))[:size]))


def turn_image(daemon: CappedDaemon, size: int) -> object:
    image = {
        "type": "image",
        "media_type": "image/png",
        "data": base64.b64encode(png(size)).decode(),
    }
    return _failure(daemon.call("turn.run", session_id=daemon.session(), input=[image]))


def steering(daemon: CappedDaemon, size: int) -> None:
    daemon.model.script(hold := Hold())
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    hold.started.wait(30)
    for _ in range(size):
        daemon.call("turn.steer", session_id=session, input="And.")


def steps(daemon: CappedDaemon, size: int) -> object:
    replies = iter([_ONE_CALL] * (size - 1))
    daemon.model.default = lambda _: next(replies, "Done.")
    return _failure(daemon.run("Go."))


def retries(daemon: CappedDaemon, size: int) -> object:
    daemon.model.script(*[Fail(503, retry_after=0)] * size)
    return _failure(daemon.run("Go."))


def model_stream(daemon: CappedDaemon, size: int) -> object:
    answer = b'data: {"type": "response.completed", "response": {"output": [%b]}}\n\n'
    answer %= b'{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}'
    daemon.model.script(Raw(b":".ljust(size - len(answer) - 1) + b"\n" + answer))
    return _failure(daemon.run("Go."))


def patch(daemon: CappedDaemon, size: int) -> object:
    head, tail = f"*** Begin Patch\n*** Add File: {size}\n", "\n*** End Patch"
    lines = ("+a line of forty characters, or so it is\n" * (size // 40))[: size - len(head + tail)]
    return _failure(call_tool(daemon, "apply_patch", input=head + lines + tail))


def patched_file(daemon: CappedDaemon, size: int) -> object:
    content = (b"a line of forty characters, or so it is\n" * (size // 40))[: size - 50]
    (daemon.workspace / "big").write_bytes(content.ljust(size - 5) + b"\nold\n")
    text = "*** Begin Patch\n*** Update File: big\n@@\n-old\n+new\n*** End Patch"
    return _failure(call_tool(daemon, "apply_patch", input=text))


def plan(daemon: CappedDaemon, size: int) -> object:
    step = {"step": "Begin", "status": "pending"}
    return _failure(call_tool(daemon, "update_plan", plan=[step] * size))


def viewed_image(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a.png").write_bytes(png(size))
    return _failure(call_tool(daemon, "view_image", path="a.png"))


def background_commands(daemon: CappedDaemon, size: int) -> object:
    start = {"name": "background_start", "arguments": {"command": "sleep 60", "wait_ms": 0}}
    session = daemon.session()
    results = [daemon.call("tool.call", session_id=session, **start) for _ in range(size)]
    return next(filter(None, map(_failure, results)), None)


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
    return _failure(call_tool(daemon, "shell", command="true"))


def allowed_line(daemon: CappedDaemon, size: int) -> object:
    rule = '[[rules]]\ncommand = ["echo"]\ndecision = "allow"\n'
    daemon.call("policy.set", text=rule)
    daemon.call("config.set", key="approval_policy", value="untrusted")
    command = ("echo a; " * (size // 8 - 1) + "echo").ljust(size)
    return daemon.call("policy.check", command=command)["decision"].replace("allow", "")


def piped_task(daemon: CappedDaemon, size: int) -> object:
    return _cli(daemon, "run", stdin="Go".ljust(size, "o"))


def attached_image(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a.png").write_bytes(png(size))
    return _cli(daemon, "run", "--image", "a.png", "Look.")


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
    return _failure(call_tool(daemon, "sized.t0", bytes=size))


def _submit(daemon: CappedDaemon, tasks: list[str]) -> None:
    daemon.call("config.set", key="plugins.jobs.concurrency", value=0)
    daemon.call("plugin.reload", name="jobs")
    _call(daemon, "jobs.submit", jobs=[{"task": t, "cwd": str(daemon.workspace)} for t in tasks])


def job_batch(daemon: CappedDaemon, size: int) -> None:
    _submit(daemon, ["Go."] * size)


def job_task(daemon: CappedDaemon, size: int) -> None:
    _submit(daemon, ["x" * size])


def events_page(daemon: CappedDaemon, size: int) -> None:
    _call(daemon, "session.events", session_id=daemon.session(), limit=size)


def audit_page(daemon: CappedDaemon, size: int) -> None:
    _call(daemon, "audit.query", limit=size)


TRIALS = {
    "an RPC line, 64 MiB": _both_sides(rpc_line, 64 * MIB, "64 MiB"),
    "an RPC batch, 10,000 requests": _both_sides(rpc_batch, 10_000, "10000"),
    "a turn's input, 16 Mi characters": _both_sides(turn_input, 16 * MIB, "16777216"),
    "a turn's image, 20 MiB": _both_sides(turn_image, 20 * MIB, "20 MiB"),
    "steering that waits, 100 messages": _both_sides(steering, 100, "100"),
    "a turn's steps, 250": _both_sides(steps, 250, "250"),
    "a model's retries, 4": _both_sides(retries, 4, "5 attempts"),
    "a model's stream, 256 MiB in one line": _both_sides(model_stream, 256 * MIB, "256 MiB"),
    "a patch, 8 million characters": _both_sides(patch, 8_000_000, "8,000,000"),
    "a patched file, 16 MiB": _both_sides(patched_file, 16 * MIB, "16 MiB"),
    "a plan, 100 steps": _both_sides(plan, 100, "100"),
    "a viewed image, 3.75 MiB": _both_sides(viewed_image, 15 * MIB // 4, "3.75 MiB"),
    "background commands, 16": _both_sides(background_commands, 16, "16"),
    "config.toml, 4 MiB": _both_sides(config_file, 4 * MIB, "4 MiB"),
    "policy.toml, 4 MiB": _both_sides(policy_file, 4 * MIB, "4194304"),
    "policy.toml, 10,000 rules": _both_sides(policy_rules, 10_000, "10000"),
    "a line that a rule allows, 256 KiB": _both_sides(allowed_line, MIB // 4, "ask"),
    "a piped task, 8 MiB": _both_sides(piped_task, 8 * MIB, "8 MiB"),
    "an attached image, 20 MiB": _both_sides(attached_image, 20 * MIB, "20 MiB"),
    "an MCP import, 16 MiB": _both_sides(mcp_import_text, 16 * MIB, "16777216"),
    "an MCP import, 200 servers": _both_sides(mcp_import_servers, 200, "200"),
    "an MCP server's tools, 2,000": _both_sides(mcp_tools, 2_000, "2,000"),
    "an MCP server's message, 32 MiB": _both_sides(mcp_message, 32 * MIB, "32 MiB"),
    "a batch of jobs, 10,000": _both_sides(job_batch, 10_000, "10000"),
    "a job's task, 100,000 characters": _both_sides(job_task, 100_000, "100000"),
    "a page of events, 100,000": _both_sides(events_page, 100_000, "100000"),
    "a page of audit records, 1,000": _both_sides(audit_page, 1_000, "1000"),
}
