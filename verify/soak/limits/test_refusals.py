"""Limits past which input is refused, in words that name the limit."""

import base64
import json
from urllib.parse import urljoin

import httpx2
import pytest

from hostd.testing.scripted import Call, Fail, Hold, Raw
from verify.soak.daemon import request
from verify.soak.limits.attempts import (
    MIB,
    add_sized_server,
    assert_limit,
    call_tool,
    cli_failure,
    failure,
    png,
)

_ONE_CALL = Call("update_plan", {"plan": []})


def _call(daemon, method, /, **params):
    daemon.call(method, **params)


def _line(daemon, line):
    with daemon.dial() as connection, connection.makefile("rb") as reader:
        connection.sendall(line + b"\n")
        answer = json.loads(reader.readline())
    return isinstance(answer, dict) and answer.get("error")


def rpc_line(daemon, size):
    return _line(daemon, request("host.info").strip().rjust(size))


def rpc_batch(daemon, size):
    return _line(daemon, b"[%b]" % b",".join([request("host.info").strip()] * size))


def turn_input(daemon, size):
    return failure(daemon.run(("lorem ipsum " * (size // 12 + 1))[:size]))


def turn_image(daemon, size):
    image = {
        "type": "image",
        "media_type": "image/png",
        "data": base64.b64encode(png(size)).decode(),
    }
    return failure(daemon.call("turn.run", session_id=daemon.session(), input=[image]))


def steering(daemon, size):
    daemon.model.script(hold := Hold())
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    hold.started.wait(30)
    for _ in range(size):
        daemon.call("turn.steer", session_id=session, input="And.")


def steps(daemon, size):
    replies = iter([_ONE_CALL] * (size - 1))
    daemon.model.default = lambda _: next(replies, "Done.")
    return failure(daemon.run("Go."))


def retries(daemon, size):
    daemon.call("config.set", key="model_providers.scripted.request_max_retries", value=4)
    daemon.model.script(*[Fail(503, retry_after=0)] * size)
    return failure(daemon.run("Go."))


def model_stream(daemon, size):
    answer = b'data: {"type": "response.completed", "response": {"output": [%b]}}\n\n'
    answer %= b'{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}'
    daemon.model.script(Raw(b":".ljust(size - len(answer) - 1) + b"\n" + answer))
    return failure(daemon.run("Go."))


def patch(daemon, size):
    head, tail = f"*** Begin Patch\n*** Add File: {size}\n", "\n*** End Patch"
    lines = ("+a line of forty characters, or so it is\n" * (size // 40))[: size - len(head + tail)]
    return failure(call_tool(daemon, "apply_patch", input=head + lines + tail))


def patched_file(daemon, size):
    content = (b"a line of forty characters, or so it is\n" * (size // 40))[: size - 50]
    (daemon.workspace / "big").write_bytes(content.ljust(size - 5) + b"\nold\n")
    text = "*** Begin Patch\n*** Update File: big\n@@\n-old\n+new\n*** End Patch"
    return failure(call_tool(daemon, "apply_patch", input=text))


def plan(daemon, size):
    step = {"step": "Begin", "status": "pending"}
    return failure(call_tool(daemon, "update_plan", plan=[step] * size))


def background_commands(daemon, size):
    start = {"name": "background_start", "arguments": {"command": "sleep 60", "wait_ms": 0}}
    session = daemon.session()
    results = [daemon.call("tool.call", session_id=session, **start) for _ in range(size)]
    return next(filter(None, map(failure, results)), None)


def policy_file(daemon, size):
    _call(daemon, "policy.set", text="#".ljust(size))


def policy_rules(daemon, size):
    rules = (f'[[rules]]\ncommand = ["c{n}"]\ndecision = "deny"\n' for n in range(size))
    daemon.call("policy.set", text="".join(rules))
    return failure(call_tool(daemon, "shell", command="true"))


def allowed_line(daemon, size):
    rule = '[[rules]]\ncommand = ["echo"]\ndecision = "allow"\n'
    daemon.call("policy.set", text=rule)
    daemon.call("config.set", key="approval_policy", value="untrusted")
    command = ("echo a; " * (size // 8 - 1) + "echo").ljust(size)
    return daemon.call("policy.check", command=command)["decision"].replace("allow", "")


def piped_task(daemon, size):
    return cli_failure(daemon, "run", stdin="Go".ljust(size, "o"))


def attached_image(daemon, size):
    (daemon.workspace / "a.png").write_bytes(png(size))
    return cli_failure(daemon, "run", "--image", "a.png", "Look.")


def mcp_import_text(daemon, size):
    servers = {"mcpServers": {"off": {"command": "true", "enabled": False}}}
    _call(daemon, "mcp.import", text=json.dumps(servers).ljust(size))


def mcp_import_servers(daemon, size):
    servers = {f"off{n}": {"command": "true", "enabled": False} for n in range(size)}
    _call(daemon, "mcp.import", text=json.dumps({"mcpServers": servers}))


def mcp_tools(daemon, size):
    status = add_sized_server(daemon, size)
    return len(status["tools"]) != size and (status["error"] or status["skipped"])


def mcp_message(daemon, size):
    add_sized_server(daemon)
    return failure(call_tool(daemon, "sized.t0", bytes=size))


def nested_arguments(daemon, size):
    add_sized_server(daemon)
    return failure(call_tool(daemon, "sized.t0", a=json.loads("[" * (size - 1) + "]" * (size - 1))))


def subagent_tasks(daemon, size):
    daemon.model.script(Call("spawn_agents", {"tasks": ["Go."] * size}))
    daemon.run("Go.", session := daemon.session())
    return failure(daemon.events(session, "tool.finished")[0])


def studio_message(daemon, size):
    with httpx2.Client(trust_env=False, timeout=None) as http:
        http.get(link := daemon.call("studio.open")["url"])
        answer = http.post(urljoin(link, "/rpc"), content=request("host.info").rjust(size))
    return answer.json().get("error") if answer.is_success else answer.text


def events_page(daemon, size):
    _call(daemon, "session.events", session_id=daemon.session(), limit=size)


def audit_page(daemon, size):
    _call(daemon, "audit.query", limit=size)


@pytest.mark.parametrize(
    ("attempt", "limit", "says"),
    [
        (rpc_line, 64 * MIB, "64 MiB"),
        (rpc_batch, 10_000, "10000"),
        (turn_input, 16 * MIB, "16777216"),
        (turn_image, 20 * MIB, "20 MiB"),
        (steering, 100, "100"),
        (steps, 250, "250"),
        (retries, 4, "5 attempts"),
        (model_stream, 256 * MIB, "256 MiB"),
        (patch, 8_000_000, "8,000,000"),
        (patched_file, 16 * MIB, "16 MiB"),
        (plan, 100, "100"),
        (background_commands, 16, "16"),
        (policy_file, 4 * MIB, "4194304"),
        (policy_rules, 10_000, "10000"),
        (allowed_line, MIB // 4, "ask"),
        (piped_task, 8 * MIB, "8 MiB"),
        (attached_image, 20 * MIB, "20 MiB"),
        (mcp_import_text, 16 * MIB, "16777216"),
        (mcp_import_servers, 200, "200"),
        (mcp_tools, 2_000, "2,000"),
        (mcp_message, 32 * MIB, "32 MiB"),
        (nested_arguments, 64, "64"),
        (subagent_tasks, 8, "8"),
        (studio_message, 64 * MIB, "64 MiB"),
        (events_page, 100_000, "100000"),
        (audit_page, 1_000, "1000"),
    ],
)
def test_input_is_taken_at_the_limit_and_refused_past_it(daemon, attempt, limit, says):
    assert_limit(daemon, attempt, limit, says)
