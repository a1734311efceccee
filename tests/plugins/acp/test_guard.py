"""The rules hold for a harness's programs and connections, also when it asks about nothing."""

import json
import shlex
import shutil
import sys
from urllib.parse import urlsplit

import pytest

TOUCH = shutil.which("touch")
PYTHON = f"{sys.executable} -IS -c"
SLOW, OTHER_PLACES = pytest.mark.slow, ("landlock", "danger-full-access")


def rules(host, *entries):
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in each.items()) for each in entries)
    (host.home / "policy.toml").write_text("".join(f"[[rules]]\n{table}" for table in tables))


def python(code):
    return ["run", f"{PYTHON} {shlex.quote(code)}"]


def connect(port):
    return ["run", f"bash -c ': > /dev/tcp/127.0.0.1/{port}'"]


def made(host):
    return sorted(file.name for file in host.workspace.glob("made*"))


async def records(host, kind):
    return (await host.call("audit.query", kind=kind))["records"]


async def answer(host, session, after, decision):
    question = await host.wait_for(session, "approval.requested", after)
    await host.call("approval.respond", approval_id=question["approval_id"], decision=decision)
    return question


@pytest.mark.parametrize(
    "place", ["auto", *(pytest.param(each, marks=SLOW) for each in OTHER_PLACES)]
)
async def test_a_denied_program_does_not_start_however_it_is_named(puppet, host, place):
    if place == "landlock":
        await host.call("config.set", key="plugins.sandbox.backend", value=place)
        await host.call("plugin.reload", name="sandbox")
    rules(host, {"command": "touch", "decision": "deny", "reason": "Not here."})
    (host.workspace / "script").write_text("#!/bin/sh\ntouch made-by-script")
    (host.workspace / "script").chmod(0o755)
    (host.workspace / "alias").symlink_to(TOUCH)
    denied = [
        ["run", "touch made 2> why"],
        ["run", f"env -i {TOUCH} made-by-path"],
        ["run", "./script"],
        ["run", "./alias made-by-link"],
        ["run", "echo made-by-xargs | xargs touch"],
        python(f"import os; os.execve(os.open({TOUCH!r}, 0), ['other', 'made-by-fd'], {{}})"),
    ]
    mode = place if place == "danger-full-access" else "workspace-write"
    allowed = ["run", "PATH=/absent:$PATH env mkdir made-freely touch"], ["run", "absent-program"]
    turn = await puppet.turn(*denied, *allowed, session=await puppet.session(sandbox_mode=mode))
    *codes, free, absent = json.loads(turn["text"])
    assert (all(codes), free, absent, made(host)) == (True, 0, 127, ["made-freely"])
    assert "Not here." in (host.workspace / "why").read_text()
    actions = await records(host, "action")
    assert [record["decision"] for record in actions] == ["deny"] * len(denied)
    assert ["touch", "made"] in [record["command"] for record in actions]
    assert len(turn["denied"]) == len(denied)


@SLOW
async def test_a_running_harness_follows_the_rules_as_they_change(puppet, host):
    (host.workspace / "a.pem").touch()
    for mode in ("workspace-write", "danger-full-access"):
        session = await puppet.session(sandbox_mode=mode)
        rules(host)
        assert await puppet.results(["run", "ls -l a.pem"], session=session) == [0]
        for subject in ({"command": "ls -l"}, {"path": "*.pem"}, {"tool": "shell"}):
            rules(host, subject | {"decision": "deny"})
            assert await puppet.results(["run", "ls -l a.pem"], session=session) != [0], subject
    assert len(puppet.heard("initialize")) == 1


async def test_a_program_that_a_rule_asks_about_waits_for_the_answer(puppet, host):
    rules(host, {"command": "touch", "decision": "ask"})
    session = await puppet.session(approvals="wait")
    await host.call("approval.subscribe")
    lines = "touch made-no", "env touch made-once", "touch made-saved", "touch made-saved"
    await puppet.start(*(["run", line] for line in lines), session=session)
    question = {"seq": 0}
    for line, decision in zip(lines, ("deny", "allow", "allow_session"), strict=False):
        question = await answer(host, session, question["seq"], decision)
        assert question["command"] == line.split()[-2:]
    assert json.loads((await host.wait_for(session, "turn.finished"))["text"])[1:] == [0, 0, 0]
    assert made(host) == ["made-once", "made-saved"]


async def test_a_command_that_the_harness_asked_about_is_not_asked_about_again(puppet, host):
    rules(host, {"command": "touch", "decision": "ask"}, {"command": "mkdir", "decision": "ask"})
    session = await puppet.session(approvals="wait")
    await host.call("approval.subscribe")
    call = {"toolCallId": "1", "kind": "execute", "rawInput": {"command": "ls; touch made"}}
    options = [{"optionId": "yes", "name": "yes", "kind": "allow_once"}]
    await puppet.start(
        ["ask", "session/request_permission", {"toolCall": call, "options": options}],
        ["run", "touch made; mkdir made-unasked"],
        session=session,
    )
    first = await answer(host, session, 0, "allow")
    second = await answer(host, session, first["seq"], "deny")
    await host.wait_for(session, "turn.finished")
    assert (second["command"], made(host)) == (["mkdir", "made-unasked"], ["made"])


@SLOW
async def test_killing_a_waiting_program_withdraws_its_question(puppet, host):
    rules(host, {"command": "touch", "decision": "ask"})
    session = await puppet.session(approvals="wait")
    await host.call("approval.subscribe")
    line = "touch made & until [ -e asked ]; do sleep 0.01; done; kill -9 $!"
    await puppet.start(["run", line], ["hold"], session=session)
    await host.wait_for(session, "approval.requested")
    (host.workspace / "asked").touch()
    assert (await host.wait_for(session, "approval.resolved"))["decision"] == "cancelled"


@pytest.mark.slow
async def test_it_reaches_its_model_and_what_is_allowed_and_nothing_else(puppet, host, model):
    port, session = urlsplit(model.url).port, await puppet.session()
    assert await puppet.results(connect(port), session=session) == [1]
    rules(host, {"host": f"127.0.0.1:{port}", "decision": "allow"})
    assert await puppet.results(connect(port), session=session) == [0]
    rules(host)
    await puppet.configure(env={"ACME_BASE_URL": model.url})
    assert await puppet.results(connect(port), session=session) == [0]
    rules(host, {"host": "127.0.0.1", "decision": "deny"})
    assert await puppet.results(connect(port), session=session) == [1]
    connections = await records(host, "connection")
    assert sorted(each["decision"] for each in connections) == ["allow", "allow", "deny", "deny"]
    assert len({each["turn_id"] for each in connections}) == 4
    assert {each["purpose"] for each in connections} == {"harness"}


async def test_file_requests_see_the_tmp_that_the_harness_sees(puppet):
    file = f"/tmp/{puppet.host.workspace.parent.name}.txt"
    results = await puppet.results(
        ["run", f"printf own > {file}"],
        ["ask", "fs/read_text_file", {"path": file}],
        ["ask", "fs/write_text_file", {"path": file, "content": "new"}],
        ["run", f"grep new {file}"],
    )
    assert results == [0, {"content": "own"}, {}, 0]


@SLOW
async def test_the_harness_its_terminals_and_hostds_shell_share_one_loopback(puppet, host):
    serve = "import socket; s = socket.create_server(('127.0.0.1', 8123)); open('up', 'w')\n"
    serve += "while True: s.accept()"
    session = await puppet.session()
    await puppet.configure({})
    params = {"name": "shell", "arguments": {"command": connect(8123)[1]}}
    _, _, own, by_shell = await puppet.results(
        ["ask", "terminal/create", {"command": python(serve)[1]}],
        ["run", "until [ -e up ]; do sleep 0.01; done"],
        connect(8123),
        ["relay", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}],
        session=session,
    )
    assert (own, by_shell["result"]["isError"]) == (0, False)
    assert await records(host, "connection") == []
