"""What a harness asks for passes the gate, and what it does by itself is confined."""

import json
from urllib.parse import urlsplit

import httpx2
import pytest

OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]
DENY_PUSH = '[[rules]]\ncommand = ["git", "push"]\ndecision = "deny"\nreason = "Not from here."\n'
DENY_KEYS = '[[rules]]\npath = "keys/*.pem"\ndecision = "deny"\n'


def permission(options=OPTIONS, **call):
    params = {"toolCall": {"toolCallId": json.dumps(call), **call}, "options": options}
    return ["ask", "session/request_permission", params]


def read(path, **more):
    return ["ask", "fs/read_text_file", {"path": str(path), **more}]


def write(path, content):
    return ["ask", "fs/write_text_file", {"path": str(path), "content": content}]


def terminal(command, **more):
    return ["ask", "terminal/create", {"command": command, **more}]


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    return folder


@pytest.mark.parametrize("backend", ["auto", "landlock"])
@pytest.mark.slow
async def test_the_harness_writes_only_where_the_session_may_and_in_its_own_folder(
    puppet, host, outside, backend
):
    await host.call("config.set", key="plugins.sandbox.backend", value=backend)
    await host.call("plugin.reload", name="sandbox")
    attempts = ["touch mine", "touch $HOSTD_HARNESS_HOME/state", f"touch {outside}/theirs"]
    steps = [["run", line] for line in (*attempts, f"cat {host.home}/config.toml")]
    session = await puppet.session()
    codes = await puppet.results(*steps, session=session)
    assert (codes[:2], codes[3]) == ([0, 0], 1)
    assert (host.workspace / "mine").exists()
    assert (puppet.state / "state").exists()
    assert not (outside / "theirs").exists()

    await host.call("session.update", session_id=session, sandbox_mode="read-only")
    plant = ["run", f"touch {puppet.state}/planted"]
    assert await puppet.results(["run", "touch late"], plant, steps[1], session=session) == [
        1,
        1,
        0,
    ]
    await puppet.configure(writable_roots=[str(outside)])
    await puppet.results(steps[2], session=session)
    assert (outside / "theirs").exists()


async def test_a_link_in_its_own_folder_widens_no_later_start(puppet, outside):
    await puppet.configure(env={"DSH_HOME": "${HOSTD_HARNESS_HOME}/dsh"}, writable_roots=["build"])
    links = f"ln -s {outside} $DSH_HOME && ln -s {outside} build"
    assert await puppet.results(["run", links]) == [0]
    assert await puppet.results(["run", f"touch {outside}/a"]) == [1]


async def test_an_administrators_list_of_hosts_holds_the_harness(system_policy, puppet, model):
    system_policy.write_text('[allowed]\nhosts = ["listed.example"]\n')
    port = urlsplit(model.url).port
    connect = ["run", f"bash -c ': > /dev/tcp/127.0.0.1/{port}'"]
    await puppet.configure({}, hosts=[f"127.0.0.1:{port}"])
    code, pong = await puppet.results(connect, ["relay", {"id": 1, "method": "ping"}])
    assert (code, pong["result"]) == (1, {}), "it keeps hostd's tools"
    [record] = (await puppet.host.call("audit.query", kind="connection"))["records"]
    assert (record["port"], record["decision"], record["purpose"]) == (port, "deny", "harness")
    unconfined = await puppet.session(sandbox_mode="danger-full-access")
    assert await puppet.results(connect, session=unconfined) == [0]


async def test_no_harness_escapes_the_sandbox_that_the_administrator_requires(
    system_policy, puppet
):
    system_policy.write_text('[require]\nsandbox = ["another"]')
    assert "requires the sandbox another" in (await puppet.turn(["say", "hi"]))["error"]
    system_policy.write_text("[allowed]\nescalation = false")
    await puppet.configure(remote=True, env={"HOSTD_HARNESS_HOME": str(puppet.host.workspace)})
    assert "without a sandbox" in (await puppet.turn(["say", "hi"]))["error"]


async def test_what_hostd_reads_or_runs_for_a_harness_is_masked(puppet, host):
    await host.call("credentials.set", name="KEY", value="hunter2-hunter2")
    (host.workspace / "file").write_text("hunter2-hunter2")
    steps = terminal("cat file"), ["ask", "terminal/wait_for_exit"], ["ask", "terminal/output"]
    await puppet.results(read("file"), *steps)
    heard = (puppet.state / "heard.jsonl").read_text()
    assert (heard.count("[masked:KEY]"), "hunter2" in heard) == (2, False)


async def test_a_secret_that_a_terminals_limit_cuts_is_masked_too(puppet, host):
    await host.call("credentials.set", name="KEY", value="hunter2-swordfish")
    (host.workspace / "file").write_text("hunter2-swordfish ok")
    ending = ["ask", "terminal/wait_for_exit"], ["ask", "terminal/output"]
    steps, session = [terminal("cat file", outputByteLimit=15), *ending], await puppet.session()
    *_, answer = await puppet.results(*steps, session=session)
    assert (answer["output"], answer["truncated"]) == ("[masked:KEY] ok", True)
    assert "swordfish" not in str(await host.events(session, "tool.finished"))


async def test_with_no_sandbox_a_harness_starts_only_if_approved(puppet, host, monkeypatch):
    monkeypatch.setattr("hostd_acp.launch._SANDBOX_TIMEOUT", 0.01)
    await host.call("plugin.unload", name="sandbox")
    session = await puppet.session(approvals="wait")
    for decision, status in (("deny", "failed"), ("allow", "completed")):
        assert not list(puppet.states.rglob("heard.jsonl"))
        after = (await host.call("session.get", session_id=session))["seq"]
        await puppet.start(["say", "hi"], session=session)
        question = await host.wait_for(session, "approval.requested", after)
        await host.call("approval.respond", approval_id=question["approval_id"], decision=decision)
        assert (await host.wait_for(session, "turn.finished", after))["status"] == status


async def test_permission_requests_get_the_gates_verdict_and_never_an_always(puppet, host, outside):
    (host.home / "policy.toml").write_text(DENY_PUSH + DENY_KEYS)
    session = await puppet.session()
    verdicts = [
        ("allow_once", permission(kind="execute", rawInput={"command": "ls"})),
        ("reject_once", permission(kind="execute", rawInput={"command": "ls && git push"})),
        ("reject_once", permission(title="bash", rawInput={"command": ["git", "push"]})),
        ("allow_once", permission(kind="edit", locations=[{"path": f"{host.workspace}/a"}])),
        ("reject_once", permission(kind="edit", locations=[{"path": f"{outside}/a"}])),
        ("reject_once", permission(kind="edit", locations=[{"path": "a/../keys/b.pem"}])),
        ("reject_once", permission(kind="read", locations=[{"path": f"{host.home}/auth.json"}])),
        ("reject_once", permission(kind="execute", title="something it does not spell out")),
        ("allow_once", permission(title="mcp__hostd__shell")),
        ("reject_once", permission(title="mcp__hostd__no_such_tool")),
    ]
    answers = await puppet.results(*(step for _, step in verdicts), session=session)
    assert [answer["outcome"]["optionId"] for answer in answers] == [v for v, _ in verdicts]
    denied = [e for e in await host.events(session, "tool.finished") if e["status"] == "denied"]
    assert len(denied) == 7
    assert "Not from here." in denied[0]["output"]


async def test_a_call_that_can_only_be_allowed_for_always_is_denied(puppet, host):
    always, _, _, reject = OPTIONS
    session = await puppet.session()
    answers = await puppet.results(
        permission([always, reject], kind="execute", rawInput={"command": "ls"}),
        permission([always, reject], title="mcp__hostd__shell"),
        permission([always], kind="execute", rawInput={"command": "pwd"}),
        permission([always, reject], kind="fetch"),  # for which the gate would need a person
        session=session,
    )
    chosen = [answer["outcome"].get("optionId") for answer in answers]
    assert chosen == ["reject_once", "reject_once", None, "reject_once"]
    calls = await host.events(session, "tool.finished")
    assert [call["status"] for call in calls] == ["denied"] * 4
    assert all("only this call" in call["output"] for call in calls)


async def test_a_remote_harness_gets_nothing_of_this_machine_and_rules_deny_it(
    puppet, host, outside
):
    (host.home / "policy.toml").write_text(DENY_PUSH)
    await puppet.configure(remote=True, env={"HOSTD_HARNESS_HOME": str(outside)})
    session = await puppet.session()
    servers, unread, *_ = await puppet.results(
        ["servers"],
        read("anything"),
        permission(kind="execute", rawInput={"command": "git push"}),
        permission(kind="execute", rawInput={"command": "ls"}),
        session=session,
    )
    assert (servers, unread["message"]) == ([], "Method not found")
    push, listing = await host.events(session, "tool.finished")
    assert "Not from here." in push["output"]
    assert "nobody to ask" in listing["output"]


async def test_cancel_withdraws_a_question(puppet, host):
    session = await puppet.session(approvals="wait", approval_policy="untrusted")
    await puppet.start(permission(kind="execute", rawInput={"command": "ls"}), session=session)
    assert (await host.wait_for(session, "approval.requested"))["command"] == "ls"
    await host.call("turn.cancel", session_id=session)
    assert (await host.wait_for(session, "turn.finished"))["status"] == "aborted"
    assert await host.call("approval.list") == {"approvals": []}
    assert '"outcome": "cancelled"' in (puppet.state / "heard.jsonl").read_text()


async def test_the_harness_withdraws_a_question(puppet, host):
    session = await puppet.session(approvals="wait")
    await puppet.start([*permission(title="send"), "asked"], session=session)
    await host.wait_for(session, "approval.requested")
    (host.workspace / "asked").touch()
    [error] = json.loads((await host.wait_for(session, "turn.finished"))["text"])
    assert error["code"] == -32800
    assert await host.call("approval.list") == {"approvals": []}


async def test_a_question_under_a_finished_calls_id_is_judged_as_a_new_call(puppet, host):
    (host.home / "policy.toml").write_text(DENY_PUSH)
    [answer] = await puppet.results(
        ["update", "tool_call", {"toolCallId": "1", "title": "Look", "status": "completed"}],
        permission(toolCallId="1", kind="execute", rawInput={"command": "git push"}),
        session=await puppet.session(approval_policy="never"),
    )
    assert answer["outcome"]["optionId"] == "reject_once"


async def test_files_are_read_and_written_byte_for_byte(puppet, host):
    file, content = host.workspace / "new/notes.txt", "\ufeffone\r\ntwo\x0c\r\nthree"
    session = await puppet.session()
    results = await puppet.results(
        write(file, content), read(file), read(file, line=2, limit=1), session=session
    )
    assert results == [{}, {"content": content}, {"content": "two\x0c\r\n"}]
    assert file.read_bytes() == content.encode()
    assert "+three" in (await host.events(session, "tool.started"))[0]["diff"]


async def test_file_requests_keep_to_the_limits_and_name_what_is_wrong(puppet, host, outside):
    (host.workspace / "link").symlink_to(outside)
    (host.workspace / "peek").symlink_to(host.home / "config.toml")
    (host.workspace / "latin").write_bytes(b"caf\xe9")
    refusals = [
        ("Denied", write("link/a", "x")),
        ("Denied", read("peek")),
        ("Denied", write(host.home / "policy.toml", "")),
        ("not UTF-8", write("latin", "x")),
        ("not found", read("absent")),
        ("not a file", read(".")),
        ("cannot be the path", read("a\0b")),
        ("path: Field required", ["ask", "fs/read_text_file"]),
        ("Method not found", ["ask", "fs/format_disk"]),
    ]
    errors = await puppet.results(*(step for _, step in refusals))
    for (cause, _), error in zip(refusals, errors, strict=True):
        assert cause in error["message"]
    assert not list(outside.iterdir())


async def test_an_approved_write_may_leave_the_sandbox(puppet, host, outside):
    session = await puppet.session(approvals="wait")
    await puppet.start(write(outside / "a", "x"), session=session)
    question = await host.wait_for(session, "approval.requested")
    await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    await host.wait_for(session, "turn.finished")
    assert (outside / "a").read_text() == "x"


async def test_a_terminal_runs_under_the_sessions_limits_and_rules(puppet, host):
    (host.home / "policy.toml").write_text(DENY_PUSH)
    await puppet.turn(["say", "hello"])
    line = f'touch {puppet.state}/a 2>/dev/null; printf "$WORD"; exit 3'
    env = [{"name": "WORD", "value": "ééé"}]
    _, ending, output, _, gone, refused = await puppet.results(
        terminal("sh", args=["-c", line], env=env, outputByteLimit=5),
        ["ask", "terminal/wait_for_exit"],
        ["ask", "terminal/output"],
        ["ask", "terminal/release"],
        ["ask", "terminal/output"],
        terminal("git", args=["push"], env=env),
    )
    assert output == {"output": "éé", "truncated": True, "exitStatus": {"exitCode": 3}}
    assert ending == {"exitCode": 3}
    assert "no such terminal" in gone["message"]
    assert "Not from here." in refused["message"]
    assert not (puppet.state / "a").exists()


async def test_a_terminal_can_be_killed_and_none_outlives_its_turn(puppet, host):
    await puppet.turn(["say", "warm"], session=(session := await puppet.session()))
    before = (await host.counts())["process"]

    def sleep(mark):
        """A SIGTERM before the sandbox has started it would wait out the grace period."""
        return terminal(f"touch {mark}; sleep 60"), [
            "run",
            f"until [ -e {mark} ]; do sleep 0.01; done",
        ]

    *_, ending, _, _ = await puppet.results(
        *sleep("first"),
        ["ask", "terminal/kill"],
        ["ask", "terminal/wait_for_exit"],
        *sleep("second"),
        session=session,
    )
    assert ending.get("exitCode") != 0
    assert (await host.counts())["process"] == before


async def test_a_harness_without_http_reaches_the_tools_through_the_relay(puppet, host):
    await puppet.configure({})
    params = {"name": "shell", "arguments": {"command": "echo $((6 * 7))"}}
    session = await puppet.session()
    echo = {"toolCallId": "1", "title": "mcp__hostd__shell", "status": "completed"}
    (reply,) = await puppet.results(
        ["relay", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}],
        ["update", "tool_call", echo],
        session=session,
    )
    assert reply["result"]["content"][0]["text"].strip() == "42"
    assert [card["tool"] for card in await host.events(session, "tool.started")] == ["shell"]


@pytest.mark.slow
async def test_a_token_is_good_for_one_session_and_only_during_its_turns(puppet, host):
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    session = await puppet.session(approvals="wait")
    ((mine,),) = await puppet.results(["servers"], session=session)
    ((other,),) = await puppet.results(["servers"])
    headers = {"Authorization": mine["headers"][0]["value"]}
    async with httpx2.AsyncClient(headers=headers, verify=False) as http:
        assert (await http.post(other["url"], json={})).status_code == 401
        assert (await http.post(mine["url"], content=b"{")).status_code == 400
        async with mcp.Client(streamable_http_client(mine["url"], http_client=http)) as client:
            assert "shell" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.call_tool("shell", {"command": "touch early"})).is_error
            await puppet.start(permission(title="wait"), session=session)
            await host.wait_for(session, "approval.requested")
            assert not (await client.call_tool("shell", {"command": "touch in-time"})).is_error
        await host.call("turn.cancel", session_id=session)
        seq = (await host.wait_for(session, "approval.requested"))["seq"]
        await host.wait_for(session, "turn.finished", seq)
        with pytest.raises(httpx2.ConnectError):
            await http.post(mine["url"], json={})
    assert [file.name for file in host.workspace.iterdir()] == ["in-time"]
