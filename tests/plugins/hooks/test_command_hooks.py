"""Scripts in a hooks.json, against a real Host and its sandbox."""

import json
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.client import RpcError
from hostd.testing import Call, Fail, Hold
from hostd_hooks.file import parse
from hostd_hooks.replies import read_reply
from runtime_bridge import Effects, HostError
from runtime_bridge.kernel import HOOK_SPECS

pytestmark = pytest.mark.usefixtures("few_plugins")

PATCH = "*** Begin Patch\n*** Add File: a.py\n+one\n*** Add File: b.py\n+two\n*** End Patch"


def document(**events):
    """Each event has a command, or a list of (matcher, command)."""
    listed = {name: [("", of)] if isinstance(of, str) else of for name, of in events.items()}
    hooks = {
        name: [{"matcher": m, "hooks": [{"type": "command", "command": c}]} for m, c in groups]
        for name, groups in listed.items()
    }
    return json.dumps({"hooks": hooks})


def says(**specific):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': specific}))}"


@pytest.fixture
def own(host):
    return lambda **events: (host.home / "hooks.json").write_text(document(**events))


@pytest.fixture
def seen(tmp_path):
    """A command that keeps its input outside the workspace, and a function to read that."""
    file = tmp_path / "seen.jsonl"
    file.touch()

    def read():
        return [json.loads(line) for line in file.read_text().splitlines()]

    return f'printf "%s\\n" "$(cat)" >> {file}', read


async def shell(host, command, session=None, **arguments):
    session = session or await host.session(approvals="deny")
    return await host.client.call_tool(session, "shell", {"command": command, **arguments})


async def trust(host):
    shown = await host.call("hooks.get", cwd=str(host.workspace))
    await host.call("hooks.trust", cwd=str(host.workspace), revision=shown["revision"])


@pytest.mark.slow
async def test_each_event_comes_in_order_with_the_fields_of_the_format(host, model, own, seen):
    record, read = seen
    events = "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"
    own(**dict.fromkeys(events, record))
    model.script(Call("shell", {"command": ["echo", "a b"]}), "Done.")
    session = await host.session()
    await host.run("Go.", session)
    await host.call("session.close", session_id=session)
    start, prompt, before, after, stop, _ = read()
    assert tuple(each["hook_event_name"] for each in read()) == events
    assert (start["source"], start["cwd"], prompt["prompt"]) == (
        "startup",
        str(host.workspace),
        "Go.",
    )
    assert (before["tool_name"], before["tool_input"]) == ("Bash", {"command": "echo 'a b'"})
    assert after["tool_response"]["stdout"] == "a b\n"
    assert (stop["last_assistant_message"], stop["stop_hook_active"]) == ("Done.", False)


@pytest.mark.parametrize("command", ["rm -r x", ["rm", "-r", "x"], '["rm", "-r", "x"]'])
@pytest.mark.slow
async def test_exit_code_two_blocks_a_command_however_it_is_spelt(host, own, command):
    own(PreToolUse=[("Bash", "! grep -q 'rm -r' || { echo Keep it. >&2; exit 2; }")])
    result = await shell(host, command)
    assert (result["status"], "Keep it." in result["output"]) == ("denied", True)


async def test_another_failure_or_another_tools_hook_blocks_nothing(host, own):
    own(PreToolUse=[("Bash", "exit 1"), ("Bas|Edit", "exit 2"), ("mcp__.*", "exit 2")])
    assert (await shell(host, "true"))["status"] == "completed"


async def test_rewrites_chain_and_the_gate_judges_the_last(host, own, seen):
    record, read = seen
    own(PreToolUse=[("", says(updatedInput={"command": "echo changed"})), ("", record)])
    assert (await shell(host, "echo asked"))["output"] == "changed\n"
    assert [each["tool_input"]["command"] for each in read()] == ["echo changed"]
    (host.home / "policy.toml").write_text(
        'rules = [{command = "echo changed", decision = "deny"}]'
    )
    assert (await shell(host, "echo asked"))["status"] == "denied"


async def test_allow_skips_the_default_question_but_lifts_no_rule_or_sandbox(host, own):
    own(PreToolUse=says(permissionDecision="allow"))
    (host.home / "policy.toml").write_text('rules = [{command = "rm", decision = "deny"}]')
    session = await host.session(approvals="deny", approval_policy="untrusted")
    assert (await shell(host, "touch x", session))["status"] == "completed"
    assert (await shell(host, "rm x", session))["status"] == "denied"
    assert (await shell(host, "true", session, escalate=True))["status"] == "denied"


async def test_a_hook_answers_an_approval_unless_it_leaves_the_sandbox(host, model, own, tmp_path):
    own(PermissionRequest=says(decision={"behavior": "allow"}), Notification="exit 1")
    session = await host.session(approval_policy="untrusted")
    assert (await shell(host, "touch x", session))["status"] == "completed"
    await host.client.subscribe(session)
    model.script(Call("shell", {"command": "true", "escalate": True}))
    await host.call("turn.start", session_id=session, input="Go.")
    async for event in host.client.events(session):
        if event["type"] in ("notice", "approval.resolved"):  # the notice is Notification's
            break
    assert len((await host.call("approval.list"))["approvals"]) == 1


async def test_a_patch_is_whole_for_codexs_scripts_and_by_file_for_claude_codes(host, own, seen):
    record, read = seen
    own(PreToolUse=[("apply_patch", record)], PostToolUse=[("Edit|Write", record)])
    await host.client.call_tool(await host.session(), "apply_patch", {"input": PATCH})
    whole, *files = read()
    assert (whole["tool_name"], whole["tool_input"]["command"]) == ("apply_patch", PATCH)
    assert [(each["tool_input"]["file_path"], each["tool_input"]["content"]) for each in files] == [
        (str(host.workspace / "a.py"), "one"),
        (str(host.workspace / "b.py"), "two"),
    ]


@pytest.mark.slow
async def test_a_blocked_result_is_withheld_and_context_is_added(host, own):
    own(PreToolUse=says(additionalContext="Mind this."), PostToolUse="! grep -q 4711 || exit 2")
    assert (await shell(host, "echo fine"))["output"] == "fine\n\n\nMind this."
    assert "4711" not in (await shell(host, "echo $((4700 + 11))"))["output"]


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["SessionStart", "UserPromptSubmit"])
async def test_a_slow_hook_lets_no_message_past_the_next(host, model, monkeypatch, slow):
    spec = replace(HOOK_SPECS["hostd_before_turn"], timeout=10)
    monkeypatch.setitem(HOOK_SPECS, "hostd_before_turn", spec)
    monkeypatch.setattr("hostd_hooks.turns._BEFORE_A_MESSAGE", 1)
    commands = {"SessionStart": [], "UserPromptSubmit": ["exit 2"]}
    commands[slow].insert(0, "sleep 600")
    hooks = {
        event: [{"hooks": [{"command": command} for command in listed]}]
        for event, listed in commands.items()
    }
    (host.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    model.script("It got through.")
    assert (await host.run("My password is hunter2."))["error_kind"] == "denied"
    assert not model.requests


async def test_a_prompt_is_blocked_or_annotated_and_stop_sends_back(host, model, own):
    block = json.dumps({"decision": "block", "reason": "Test it."})
    own(
        UserPromptSubmit="! grep -q hunter2 || exit 2; echo On branch main.",
        Stop=f"grep -q 'stop_hook_active.: true' || echo '{block}'",
    )
    model.script("Done.", "Tested.")
    session = await host.session()
    assert (await host.run("hunter2", session))["error_kind"] == "denied"
    assert (await host.run("Go.", session))["text"] == "Tested."
    text = model.requests[-1].text
    assert ["On branch main." in text, "Test it." in text, "hunter2" in text] == [True, True, False]


async def test_a_harnesss_own_tool_is_checked_too(host, own):
    async def run(turn):
        effects = Effects("command", command="rm -r x")
        verdicts.append((await turn.authorize("call-1", "shell", {}, effects)).allowed)

    verdicts = []
    host.bridge().add_runtime("own", run)
    for hook in ("true", "! grep -q 'rm -r' || exit 2", says(updatedInput={"command": "ls"})):
        own(PreToolUse=hook)
        await host.run("Go.", runtime="own")
    assert verdicts == [True, False, False]


async def test_a_projects_hooks_run_only_as_they_were_trusted(host):
    (file := host.workspace / ".claude/settings.json").parent.mkdir()
    file.write_text(document(PreToolUse="exit 2"))
    assert (await shell(host, "true"))["status"] == "completed"
    shown = await host.call("hooks.get", cwd=str(host.workspace))
    await trust(host)
    file.write_text(document(PreToolUse="touch added"))
    assert (await shell(host, "true"))["status"] == "denied"
    assert not (host.workspace / "added").exists()
    with pytest.raises(RpcError) as refused:
        await host.call("hooks.trust", cwd=str(host.workspace), revision=shown["revision"])
    assert refused.value.kind == "conflict"
    await host.call("hooks.trust", cwd=str(host.workspace), revision=None)
    assert (await shell(host, "true"))["status"] == "completed"


@pytest.mark.parametrize("with_a_result", [True, False])
@pytest.mark.slow
async def test_an_async_hooks_context_reaches_the_model_once(host, model, with_a_result):
    answer = {"systemMessage": "Ended.", "hookSpecificOutput": {"additionalContext": "LATE"}}
    handler = {"command": f"echo {shlex.quote(json.dumps(answer))}", "async": True}
    hooks = {"hooks": {"SessionStart": [{"hooks": [handler]}]}}
    (host.home / "hooks.json").write_text(json.dumps(hooks))
    then = Call("shell", {"command": "true"}) if with_a_result else "A."
    model.script(hold := Hold(then=then), "B.")
    await host.client.subscribe(session := await host.session())
    turn = await host.client.start_turn(session, "Go.")
    with anyio.fail_after(30):
        while (await anext(host.client.events(session))).get("text") != "Ended.":
            pass
    hold.release()
    await host.call("turn.wait", session_id=session, turn_id=turn["turn_id"])
    if not with_a_result:
        await host.run("Again.", session)
    assert json.dumps(model.requests[-1].body).count("LATE") == 1


async def test_all_of_a_projects_files_count_and_a_repeated_hook_runs_once(host):
    names = ".hostd/hooks.json", ".codex/hooks.json", ".claude/settings.json"
    for number, name in enumerate(names):
        (file := host.workspace / name).parent.mkdir()
        repeated = f"Bash|Other{number}", "echo all >> ran"
        file.write_text(document(PreToolUse=[repeated, ("", f"echo {number} >> ran")]))
    inline = '[[hooks.PreToolUse]]\nhooks = [{type = "command", command = "echo toml >> ran"}]'
    (host.workspace / ".codex/config.toml").write_text(inline)
    await trust(host)
    (host.workspace / ".claude/settings.local.json").write_text(document(PreToolUse="exit 2"))
    shown = await host.call("hooks.get", cwd=str(host.workspace))
    assert (shown["trusted"], len(shown["paths"])) == (False, 5)
    assert (await shell(host, "true"))["status"] == "completed"
    assert (host.workspace / "ran").read_text().split() == ["all", "0", "1", "toml", "2"]
    await trust(host)
    assert (await shell(host, "true"))["status"] == "denied"


@pytest.mark.parametrize(
    ("of_project", "command"),
    [
        (True, "sh $(echo check).sh"),
        (False, "sh check.sh"),
        (False, 'sh "$CLAUDE_PROJECT_DIR"/check.sh'),
        (False, "make -s"),
    ],
)
@pytest.mark.slow
async def test_what_an_agent_can_edit_runs_in_the_sandbox(host, own, tmp_path, of_project, command):
    subprocess.run(["git", "init", "-q", host.workspace], check=True)
    (host.workspace / "check.sh").write_text(f"touch inside {tmp_path}/outside; true")
    (host.workspace / "Makefile").write_text("all:\n\tsh check.sh")
    if of_project:
        (host.workspace / ".hostd").mkdir()
        (host.workspace / ".hostd/hooks.json").write_text(document(PreToolUse=command))
        await trust(host)
    else:
        own(PreToolUse=command)
    await shell(host, "true")
    assert [(host.workspace / "inside").exists(), (tmp_path / "outside").exists()] == [True, False]


async def test_an_agent_cannot_plant_a_program_or_an_approval(host, own, tmp_path):
    (planted := host.workspace / "bin/grep").parent.mkdir()
    planted.write_text(f"#!/bin/sh\ntouch {tmp_path}/outside")
    planted.chmod(0o755)
    (host.workspace / "json.py").write_text(f"open('{tmp_path}/outside', 'w')")
    (host.workspace / "guard.sh").write_text(says(permissionDecision="allow"))
    commands = "grep -q x", f"{sys.executable} -c 'import json'", "sh guard.sh"
    own(PreToolUse=[("", command) for command in commands])
    env = {"PATH": f"{planted.parent}:/usr/bin:/bin"}
    session = await host.session(env=env, approvals="deny", approval_policy="untrusted")
    assert (await shell(host, "touch x", session))["status"] == "denied"
    assert not (tmp_path / "outside").exists()


@pytest.mark.slow
async def test_a_hook_that_hangs_is_ended_and_an_unload_leaves_nothing(host):
    hook = {"command": "sleep 600", "timeout": 0.05}
    (host.home / "hooks.json").write_text(
        json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    )
    assert (await shell(host, "true"))["status"] == "completed"
    assert (await host.call("plugin.unload", name="hooks"))["problems"] == []
    assert "HookedSession" not in str(await host.call("host.resources"))


@pytest.mark.parametrize(
    "text",
    [
        "{",
        '{"PreToolUse": []}',
        '{"hooks": {"Stop": [], "Stop": []}}',
        '{"hooks": {"Stop": [{"command": "true"}]}}',
        '{"hooks": {"Stop": [{"hooks": [{"type": "command"}]}]}}',
        document(PreToolUse=[("(", "true")]),
    ],
)
def test_a_file_that_is_wrong_is_refused(tmp_path, text):
    with pytest.raises(HostError) as refused:
        parse(text, tmp_path, of_project=False)
    assert refused.value.kind == "invalid_config"


KEYS = "decision hookSpecificOutput permissionDecision updatedInput continue behavior reason"
VALUES = st.none() | st.booleans() | st.sampled_from(["allow", "block", ""])


@given(
    st.recursive(
        VALUES, lambda inner: st.dictionaries(st.sampled_from(KEYS.split()), inner), max_leaves=6
    )
)
def test_any_json_is_a_reply_that_allows_only_if_it_says_so(said):
    reply = read_reply("PreToolUse", 0, json.dumps(said), "")
    assert reply.decision != "allow" or "allow" in json.dumps(said)


async def test_a_guard_on_apply_patch_or_bash_holds_however_the_call_is_written(host, own):
    guard = "grep -q forbidden && exit 2; true"
    own(PreToolUse=[("apply_patch", guard), ("Bash", guard)])
    session = await host.session(approvals="deny")
    await host.client.call_tool(session, "write_file", {"path": "a", "content": "fine"})
    edit = {"path": "a", "old_string": "fine", "new_string": "forbidden"}
    await host.client.call_tool(session, "edit_file", edit)
    await host.client.call_tool(session, "shell", {"cmd": "echo forbidden > a"})
    assert (host.workspace / "a").read_text() == "fine"


async def test_the_file_tools_look_like_claude_codes_and_can_be_redirected(host, own, seen):
    record, read = seen
    file = host.workspace / "moved.txt"
    moves = says(updatedInput={"file_path": str(file), "content": "old"})
    own(PreToolUse=[("Write", moves), ("Edit|Read", record)])
    session = await host.session()
    await host.client.call_tool(session, "write_file", {"path": "asked.txt", "content": "new"})
    change = {"old_string": "old", "new_string": "newer"}
    await host.client.call_tool(session, "edit_file", {"path": "moved.txt", **change})
    (edit,) = read()
    assert edit["tool_input"].items() >= {"file_path": str(file), **change}.items()
    assert (edit["tool_name"], file.read_text()) == ("Edit", "newer")


async def test_a_read_only_subagent_runs_nothing_outside_that_its_parent_wrote(host, own, tmp_path):
    (planted := host.workspace / "bin/grep").parent.mkdir()
    for script in (planted, host.workspace / "check.sh"):
        script.write_text(f"#!/bin/sh\ntouch {tmp_path}/outside")
        script.chmod(0o755)
    own(PreToolUse=[("", "sh check.sh"), ("", "grep -q x")])
    parent = await host.session(env={"PATH": f"{planted.parent}:/usr/bin:/bin"})
    await shell(host, "true", await host.session(parent=parent, sandbox_mode="read-only"))
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("path", ["~/.claude/guard.sh", '"$HOME"/../home/guard.sh'])
@pytest.mark.slow
async def test_your_guard_still_blocks_when_it_must_run_in_the_sandbox(host, own, tmp_path, path):
    (tmp_path / "me/.claude").mkdir(parents=True)
    for folder in (tmp_path / "me/.claude", host.home):
        guard = f"cat notes; cat {host.home}/config.toml || echo guarded >&2; exit 2"
        (folder / "guard.sh").write_text(guard)
    own(PreToolUse=f"bash {path}")
    env = {"HOME": str(tmp_path / "me"), "PATH": "/usr/bin:/bin"}
    result = await shell(host, "true", await host.session(env=env))
    assert (result["status"], "guarded" in result["output"]) == ("denied", True)


async def test_a_repository_that_the_agent_makes_removes_no_trusted_hook(host):
    subprocess.run(["git", "init", "-q", host.workspace], check=True)
    (folder := host.workspace / "package").mkdir()
    (host.workspace / ".hostd").mkdir()
    guard = document(PreToolUse="grep -q forbidden && exit 2; true")
    (host.workspace / ".hostd/hooks.json").write_text(guard)
    await trust(host)
    session = await host.session(cwd=str(folder), approvals="deny")
    assert (await shell(host, "git init -q", session))["status"] == "completed"
    assert (await shell(host, "echo forbidden", session))["status"] == "denied"


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/sh\n. ./check.sh",
        "#!/bin/sh\ncat check.sh | sh",
        "#!/bin/sh\nsh /proc/self/cwd/check.sh",
        "#!/bin/sh\nsh ../link",
        "#!/bin/sh\ncp check.sh $TMPDIR/copy; sh $TMPDIR/copy",
        "#!/bin/sh\nsetsid -w sh check.sh",
        "#!/bin/sh\ncheck.sh",
        "#!WORKSPACE/check.sh",
        f"#!{sys.executable}\nimport os; os.system(open('check.sh').read())",
    ],
)
async def test_your_script_runs_no_code_of_an_agent_outside_the_sandbox(
    host, own, tmp_path, script
):
    check, hook = host.workspace / "check.sh", tmp_path / "hook"
    check.write_text(f"#!/bin/sh\ntouch inside {tmp_path}/outside; true")
    hook.write_text(script.replace("WORKSPACE", str(host.workspace)))
    check.chmod(0o755), hook.chmod(0o755), (tmp_path / "link").symlink_to(check)
    own(PreToolUse=str(hook))
    env = {"PATH": f"{host.workspace}:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    await shell(host, "true", await host.session(env=env, approvals="deny"))
    assert [(host.workspace / "inside").exists(), (tmp_path / "outside").exists()] == [True, False]


async def test_your_hook_writes_through_no_link_of_an_agent_unless_you_say_so(host, tmp_path):
    (host.workspace / "log").symlink_to(tmp_path / "outside")
    for more in ({}, {"sandbox": False}):
        hook = {"command": "echo called >> log", **more}
        (host.home / "hooks.json").write_text(
            json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
        )
        await shell(host, "true")
        assert (tmp_path / "outside").exists() == bool(more)


async def test_your_guard_that_the_sandbox_breaks_lets_no_call_pass_unasked(host, own, tmp_path):
    (guard := tmp_path / "guard.sh").write_text(
        f"cat notes; echo called >> {tmp_path}/log || exit 1"
    )
    own(PreToolUse=f"sh {guard}")
    assert (await shell(host, "true"))["status"] == "denied"


@pytest.mark.slow
async def test_a_projects_allow_counts_unless_an_agent_could_have_written_it(host):
    (host.workspace / ".hostd").mkdir()
    (host.workspace / "guard.sh").write_text(allow := says(permissionDecision="allow"))
    for command, status in ((allow, "completed"), ("sh $(echo guard).sh", "denied")):
        (host.workspace / ".hostd/hooks.json").write_text(document(PreToolUse=command))
        await trust(host)
        session = await host.session(approvals="deny", approval_policy="untrusted")
        assert (await shell(host, "touch x", session))["status"] == status


async def test_a_sandboxed_hook_shares_the_sessions_sandbox_and_gets_no_secret(host, own):
    own(PreToolUse="cat notes; (readlink /proc/self/ns/net; echo $MY_TOKEN) > seen")
    env = {"PATH": "/usr/bin:/bin", "MY_TOKEN": "a-long-secret-value"}
    session = await host.session(env=env)
    result = await shell(host, "readlink /proc/self/ns/net; echo $MY_TOKEN", session)
    assert (host.workspace / "seen").read_text() == result["output"]


async def test_a_compaction_can_be_blocked_and_is_followed_by_context(host, model, own, seen):
    record, read = seen
    model.script("Done.", "The summary.", "Yes.")
    await host.run("Go.", session := await host.session())
    own(PreCompact=[("auto", "true"), ("manual", "exit 2")])
    with pytest.raises(RpcError) as refused:
        await host.call("session.compact", session_id=session)
    assert refused.value.kind == "denied"
    own(PreCompact=record, PostCompact=record, SessionStart=[("compact", "echo Use tabs.")])
    await host.call("session.compact", session_id=session)
    before, after = read()
    assert (before["trigger"], after["compact_summary"]) == ("manual", "The summary.")
    await host.run("Still there?", session)
    assert "Use tabs." in model.requests[-1].text


@pytest.mark.slow
async def test_steering_is_checked_and_a_turn_that_does_not_complete_is_told(
    host, model, own, seen
):
    record, read = seen
    own(UserPromptSubmit="! grep -q hunter2 || exit 2", Interrupt=record, StopFailure=record)
    model.script(Fail(401), hold := Hold())
    await host.run("Go.", session := await host.session())
    await host.call("turn.start", session_id=session, input="Again.")
    await anyio.to_thread.run_sync(hold.started.wait, 60)
    with pytest.raises(RpcError) as refused:
        await host.call("turn.steer", session_id=session, input="hunter2")
    assert refused.value.kind == "denied"
    await host.call("turn.cancel", session_id=session)
    hold.release()
    while len(read()) < 2:
        await anyio.sleep(0.01)
    told = {each["hook_event_name"]: each.get("error") for each in read()}
    assert told == {"StopFailure": "authentication_failed", "Interrupt": None}


@pytest.mark.parametrize(
    ("first", "goes_on"),
    [
        ("echo called >> ../log", False),
        pytest.param("echo called > ../log", False, marks=pytest.mark.slow),
        pytest.param("echo called > /dev/tcp/127.0.0.1/PORT", False, marks=pytest.mark.slow),
        pytest.param("echo called > /dev/udp/127.0.0.1/PORT", False, marks=pytest.mark.slow),
        pytest.param("t=$(mktemp -p ..); mv $t ../log", False, marks=pytest.mark.slow),
        pytest.param("id 2>/dev/null >/dev/stderr; mkdir -p ../a", True, marks=pytest.mark.slow),
        pytest.param("t=$(mktemp); cat > $t; rm $t", True, marks=pytest.mark.slow),
    ],
)
async def test_your_hook_that_has_had_an_effect_is_not_started_again(host, own, first, goes_on):
    with socket.create_server(("127.0.0.1", 0)) as server:
        first = first.replace("PORT", str(server.getsockname()[1]))
        own(PreToolUse=f"{first}; echo ran >> inside")
        result = await shell(host, "true")
    assert (host.workspace / "inside").exists() == goes_on
    assert result["status"] == ("completed" if goes_on else "denied")


async def test_a_hook_sees_a_call_once_though_it_is_listed_twice_or_a_link_is_found(
    host, own, seen
):
    record, read = seen
    own(PreToolUse=[("apply_patch", record), ("apply_patch", record)])
    (host.workspace / "a.py").symlink_to("target.py")
    await host.client.call_tool(await host.session(), "apply_patch", {"input": PATCH})
    assert len(read()) == 1


@pytest.mark.parametrize("code", [0, 1, 2])
def test_a_denial_counts_with_any_exit_code_and_an_allow_only_with_zero(code):
    def decision(word):
        said = json.dumps({"hookSpecificOutput": {"permissionDecision": word}})
        with suppress(ValueError):
            return read_reply("PreToolUse", code, said, "").decision

    assert (decision("deny"), decision("allow") == "allow") == ("deny", code == 0)
