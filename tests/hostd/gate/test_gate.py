"""Validate, verdict, approval, run, log: the path of every call."""

import sys
from pathlib import Path

import anyio
import pytest

from hostd.client import RpcError
from hostd.home import Home
from hostd.testing import Call
from runtime_bridge import Effects, ToolContext, ToolStarted, Verdict, hookimpl


def add_tool(host, name, **effects):
    ran = []
    host.bridge(name.replace(".", "_")).add_tool(
        name, lambda: ran.append(name) or "done", inspect=lambda: Effects(**effects)
    )
    return ran


def add_verdict(host, name, speak):
    class Hooks:
        @hookimpl
        def hostd_verdict(self, action):
            return speak()

    bridge = host.bridge(name)
    bridge.add_hooks(Hooks())
    return bridge


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


async def test_the_defaults_follow_the_approval_policy(desk):
    kinds = {
        "inside": {"kind": "patch"},
        "leaves": {"kind": "command", "command": "x", "escalate": True},
        "remote": {"kind": "external"},
        "plain": {},
    }
    for name, effects in kinds.items():
        add_tool(desk.host, name, **effects)
    for policy, expected in {
        "untrusted": ["ask", "ask", "ask", "run"],
        "on-request": ["run", "ask", "ask", "run"],
        "never": ["run", "deny", "run", "run"],
    }.items():
        await desk.open(approval_policy=policy)
        for name, word in zip(kinds, expected, strict=True):
            result = await desk.call(name, *["allow"] * (word == "ask"))
            assert result["status"] == ("denied" if word == "deny" else "completed"), (policy, name)


async def test_a_rule_on_a_path_holds_however_a_tool_spells_the_path(desk):
    workspace = desk.host.workspace
    (workspace / "link").symlink_to("keys/a.pem")
    Home(desk.host.home).policy.write_text('[[rules]]\npath = "*.pem"\ndecision = "deny"')
    await desk.open(sandbox_mode="danger-full-access")
    for number, path in enumerate(["keys/a.pem", Path("keys/a.pem"), workspace / "link"]):
        for access in ("reads", "writes"):
            add_tool(desk.host, name := f"{access}{number}", **{access: [path]})
            assert (await desk.call(name))["status"] == "denied", (access, path)


@pytest.mark.parametrize("effects", [{"kind": "write"}, {"reads": "a"}, {"hosts": "example.com"}])
def test_effects_that_the_gate_would_misread_are_refused(effects):
    with pytest.raises((TypeError, ValueError)):
        Effects(**effects)


async def test_a_call_is_validated_before_anyone_is_asked_and_logged_in_order(desk):
    await desk.open(approval_policy="untrusted")
    assert "Wrong arguments" in (await desk.call("shell", comand="true"))["output"]
    assert "Unknown tool" in (await desk.call("shel"))["output"]
    after = len(await desk.host.events(desk.session))
    assert (await desk.shell("echo hi", "allow"))["output"] == "hi\n"
    assert desk.asked[0]["command"] == "echo hi"
    assert [event["type"] for event in (await desk.host.events(desk.session))[after:]] == [
        *("tool.started", "approval.requested", "approval.resolved", "tool.finished")
    ]


async def test_the_strictest_hook_wins_and_a_broken_one_denies(desk):
    ran = add_tool(desk.host, "act")
    add_verdict(desk.host, "lenient", lambda: Verdict("allow"))
    careful = add_verdict(desk.host, "careful", lambda: Verdict("ask", "Sure?"))
    await desk.call("act", "deny")
    assert (desk.asked[0]["reason"], "saves" in desk.asked[0]) == ("Sure?", False)
    await careful.aclose()
    for name, speak in {"raises": lambda: 1 / 0, "babbles": lambda: "allow"}.items():
        async with add_verdict(desk.host, name, speak):
            assert f"hook of plugin:{name} failed" in (await desk.call("act"))["output"]
    assert ran == []
    assert (await desk.call("act"))["status"] == "completed"


async def test_allow_skips_the_question_but_not_the_sandbox(desk, tmp_path):
    desk.rules('{command = "touch", decision = "allow"}')
    add_verdict(desk.host, "lenient", lambda: Verdict("allow"))
    result = await desk.shell(f"touch {desk.host.home}/planted")
    assert (result["status"], "sandbox" in result["output"]) == ("failed", True)
    assert (await desk.shell(f"touch {tmp_path}/out", "deny", escalate=True))["status"] == "denied"
    desk.rules('{command = "touch", decision = "allow", sandbox = false}')
    await desk.shell(f"touch {tmp_path}/out")
    assert [(tmp_path / "out").exists(), (desk.host.home / "planted").exists()] == [True, False]


async def test_without_a_sandbox_a_command_counts_as_leaving_it(desk):
    async def sneak(context: ToolContext):
        await context.open_process(["true"])

    desk.host.bridge().add_tool("sneak", sneak)
    await desk.host.call("plugin.unload", name="sandbox")
    assert (await desk.shell("true", "allow"))["status"] == "completed"
    assert "No sandbox" in desk.asked[0]["reason"]
    assert "No sandbox" in (await desk.call("sneak"))["output"]


async def test_a_denial_reaches_the_model_with_its_reason_and_is_listed(desk, model):
    model.script(Call("shell", {"command": "git push", "escalate": True}), "fine")
    async with desk.answering("deny Open a pull request."):
        result = await desk.host.run("push", desk.session)
    assert [each["command"] for each in result["denied"]] == ["git push"]
    assert "Open a pull request." in str(model.requests[-1].body)


async def test_an_approval_ends_with_its_turn_and_only_the_first_answer_counts(desk, model):
    host, ran = desk.host, add_tool(desk.host, "remote", kind="external")
    model.script(Call("remote"))
    await host.call("turn.start", session_id=desk.session, input="go")
    asked = await host.wait_for(desk.session, "approval.requested")
    assert len((await host.call("approval.list"))["approvals"]) == 1
    assert await host.call("turn.cancel_all") == {"cancelled": 1}
    with pytest.raises(RpcError, match="is not open"):
        await host.call("approval.respond", approval_id=asked["approval_id"], decision="allow")
    resolved = await host.events(desk.session, "approval.resolved")
    assert ([event["decision"] for event in resolved], ran) == (["cancelled"], [])
    assert [record["status"] for record in await desk.audit("result")] == ["interrupted"]
    [finished] = await host.events(desk.session, "tool.finished")
    assert (finished["status"], finished["output"][:8]) == ("interrupted", "Not run:")


async def test_a_call_whose_session_closes_while_it_waits_says_that_it_did_not_run(desk):
    host, ran = desk.host, add_tool(desk.host, "remote", kind="external")

    async def close():
        await host.wait_for(desk.session, "approval.requested")
        await host.call("session.close", session_id=desk.session)

    async with anyio.create_task_group() as closing:
        closing.start_soon(close)
        result = await host.call("tool.call", session_id=desk.session, name="remote")
    [finished] = await host.events(desk.session, "tool.finished")
    assert (result["status"], result["output"][:8], ran) == ("interrupted", "Not run:", [])
    assert finished["output"] == result["output"]


async def test_policy_can_time_an_approval_out(desk):
    ran = add_tool(desk.host, "remote", kind="external")
    desk.rules(more="[approvals]\ntimeout_seconds = 0.05")
    result = await desk.host.call("tool.call", session_id=desk.session, name="remote")
    assert (result["status"], "Nobody answered" in result["output"], ran) == ("denied", True, [])
    assert (await desk.audit("approval"))[0]["decision"] == "expired"


async def test_an_answer_lasts_once_for_the_session_or_for_the_project(desk, tmp_path):
    (desk.host.home / "policy.toml").write_bytes(b"# mine\r\n")
    await desk.shell("git status", "allow", escalate=True)
    assert desk.asked[0]["saves"] == (
        "the command `git status` with any arguments, outside the sandbox"
    )
    await desk.shell("git status", "allow_session", escalate=True)
    await desk.host.call("session.close", session_id=desk.session)
    await desk.shell("git status -s", escalate=True)
    await desk.shell("git status; id", "deny", escalate=True)

    await desk.open()
    await desk.shell("git status", "allow_always", escalate=True)
    await desk.open()
    assert (await desk.shell("git status -s", escalate=True))["status"] == "completed"
    assert (desk.host.home / "policy.toml").read_bytes().startswith(b"# mine\r\n")
    (tmp_path / "other").mkdir()
    await desk.open(cwd=str(tmp_path / "other"))
    await desk.shell("git status", "deny", escalate=True)


async def test_one_answer_covers_a_group_of_tools_and_no_other(desk):
    for name in ("hub.list", "hub.get"):
        add_tool(desk.host, name, kind="external", group="hub:read-only", hosts=("hub.test",))
    add_tool(desk.host, "hub.merge", kind="external", hosts=("hub.test",))
    await desk.call("hub.list", "allow_session")
    assert desk.asked[0]["saves"] == "the group `hub:read-only`"
    await desk.call("hub.get")
    await desk.call("hub.merge", "deny")
    assert len(await desk.audit("connection", host="hub.test")) == 2


async def test_a_file_that_changed_since_the_diff_asks_again(desk):
    file = desk.host.workspace / "a.txt"
    file.write_text("old\n" + "same\n" * 20)

    def edit_then_allow():
        file.write_text(file.read_text() + "far from the hunk\n")
        return "allow"

    await desk.open(approval_policy="untrusted")
    change = patch("*** Update File: a.txt", "@@", "-old", "+new")
    result = await desk.call("apply_patch", edit_then_allow, "deny", input=change)
    assert "+new" in desk.asked[0]["diff"]
    assert (result["status"], file.read_text()[:3]) == ("denied", "old")


async def test_an_approved_patch_writes_outside_but_git_hooks_are_never_allowed_for_good(desk):
    await desk.call("apply_patch", "allow", input=patch("*** Add File: ../out", "+x"))
    assert "out`, outside the sandbox" in desk.asked[0]["saves"]
    assert (desk.host.workspace.parent / "out").read_text() == "x\n"
    await desk.call("apply_patch", "deny", input=patch("*** Add File: .git/hooks/pre-push", "+x"))
    assert "saves" not in desk.asked[0]


async def test_a_rule_that_is_written_while_the_question_waits_outweighs_the_answer(desk):
    def forbid_then_allow():
        desk.rules('{tool = "remote", decision = "deny", reason = "Frozen."}')
        return "allow"

    ran = add_tool(desk.host, "remote", kind="external")
    result = await desk.call("remote", forbid_then_allow)
    assert (result["status"], "Frozen." in result["output"], ran) == ("denied", True, [])


async def test_what_the_sandbox_hides_no_tool_may_read(desk):
    hidden = desk.host.home / "auth.json"
    ran = add_tool(desk.host, "peek", reads=(hidden,))
    assert ((await desk.call("peek"))["status"], ran) == ("denied", [])
    where = {"cwd": str(desk.host.workspace), "path": str(hidden), "access": "read"}
    assert (await desk.host.call("policy.check", **where))["decision"] == "deny"


async def test_a_runtime_that_runs_its_own_tools_gets_the_same_word(desk):
    words = []

    async def runtime(turn):
        for line, escalate in (("ls", False), ("npm publish", False), ("gh pr list", True)):
            card = ToolStarted(
                line, "shell", {}, Effects("command", command=line, escalate=escalate)
            )
            turn.emit(card)
            word = await turn.authorize(card.call_id, card.tool, card.arguments, card.effects)
            words.append((word.allowed, word.sandboxed))

    desk.rules('{command = "npm publish", decision = "deny"}')
    desk.host.bridge().add_runtime("own", runtime)
    async with desk.answering("allow"):
        await desk.host.run("go", desk.session, runtime="own")
    assert words == [(True, True), (False, True), (True, False)]
    [use] = (await desk.host.call("audit.summary"))["usage"]
    assert (use["actions"], use["asked"], use["denied"]) == (3, 1, 1)


async def test_a_connection_out_is_allowed_asked_about_or_denied_by_host(desk):
    async def serve(stream):
        async with stream:
            await stream.receive()
            await stream.send(b"HTTP/1.0 200 OK\r\n\r\nserved")

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        get = f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo GET >&3 && cat <&3"
        async with anyio.create_task_group() as serving:
            serving.start_soon(listener.serve, serve)
            assert "was denied: The user said no" in (await desk.shell(get, "deny"))["output"]
            assert "served" in (await desk.shell(get, "allow_session"))["output"]
            assert desk.asked[0]["saves"] == f"the host `127.0.0.1:{port}`"
            assert "served" in (await desk.shell(get))["output"]
            serving.cancel_scope.cancel()
    records = await desk.audit("connection")
    assert [record["decision"] for record in records] == ["deny", "allow", "allow"]


async def test_a_question_of_a_command_that_outlives_its_turn_does_not(desk):
    async def runtime(turn):
        word = await turn.authorize("1", "shell", {}, Effects("command", command="serve"))

        async def connect():
            admitted.append(await word.network("late.test", 443))
            answered.set()

        bridge.spawn(connect)
        await desk.host.wait_for(desk.session, "approval.requested")

    admitted, answered, bridge = [], anyio.Event(), desk.host.bridge()
    desk.rules('{host = "*", decision = "ask"}')
    bridge.add_runtime("own", runtime)
    await desk.host.call("approval.subscribe")  # with nobody following, no question is asked
    assert (await desk.host.run("go", desk.session, runtime="own"))["status"] == "completed"
    assert (await desk.host.call("approval.list"))["approvals"] == []
    await answered.wait()
    assert admitted == [False]


async def test_the_socket_refuses_a_command_even_outside_the_sandbox(desk):
    listen = "import socket as s, sys; c = s.socket(s.AF_UNIX); c.connect(sys.argv[1]); "
    with Home(desk.host.home).socket_address() as address:
        command = [sys.executable, "-c", f"{listen}print(c.recv(999))", address]
        result = await desk.shell(command, "allow", escalate=True)
    assert "does not serve the processes that it started" in result["output"]
