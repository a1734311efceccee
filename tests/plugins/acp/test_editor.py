"""`hostd acp` as a child process: driven by the protocol's own client, and by another Host."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import anyio
import psutil
import pytest
from acp import schema
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd.testing import Call, Fail, Hold, Say, ScratchHost
from hostd_acp.calls import unified_diff
from hostd_acp.cli.diffs import edits
from hostd_acp.cli.updates import Updates

HOSTD = str(Path(sys.executable).with_name("hostd"))
ODD_SERVER = Path(__file__).parents[1] / "mcp/odd_server.py"
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"


def text(value):
    return schema.TextContentBlock(text=value)


class Editor:
    def __init__(self):
        self.updates = []
        self.questions = []
        self.answers = []
        self.heard_text = anyio.Event()

    async def session_update(self, update, **_):
        self.updates.append(update)
        if update.session_update == "agent_message_chunk":
            self.heard_text.set()

    async def request_permission(self, tool_call, **_):
        self.questions.append(tool_call)
        outcome = {"outcome": "selected", "optionId": self.answers.pop(0)}
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, **_):
        self.questions.append(message)
        return schema.AcceptElicitationResponse(content={"answer": self.answers.pop(0)})

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


@asynccontextmanager
async def opened(host, *flags, **capabilities):
    editor, env = Editor(), os.environ | {"HOSTD_HOME": str(host.home)}
    process = acp.spawn_agent_process(
        editor, HOSTD, "acp", *flags, env=env, use_unstable_protocol=True
    )
    async with process as (agent, _):
        await agent.initialize(1, schema.ClientCapabilities(**capabilities))
        yield editor, agent


@pytest.mark.slow
@pytest.mark.parametrize("elicitation", [{"form": {}}, None])
async def test_an_editor_with_forms_is_asked_the_model_s_question(host, model, elicitation):
    model.script(Call("ask_user", {"question": "Which?", "options": ["red", "blue"]}), "Done.")
    async with opened(host, elicitation=elicitation) as (editor, agent):
        editor.answers = ["green"]
        session = (await agent.new_session(cwd=str(host.workspace))).session_id
        await agent.prompt(session_id=session, prompt=[text("go")])
    assert editor.questions == (["Which?\n- red\n- blue"] if elicitation else [])
    assert ("green" in model.requests[1].tool_results[0]) == bool(elicitation)


@pytest.mark.slow
async def test_an_editor_runs_approves_cancels_and_loads_a_session(host, model, tmp_path):
    cwd, file = str(host.workspace), host.workspace / "a.txt"
    file.write_text("old\n")
    await host.call("config.set", key="plugins.native.max_steps", value=5)
    await host.call("plugin.reload", name="native")
    model.script(
        Call("update_plan", {"plan": [{"step": "Edit", "status": "pending"}]}),
        Call("apply_patch", {"input": PATCH}),
        Call("shell", {"command": "touch refused"}),
        Say(["All ", "done."], reasoning="hm"),
    )
    async with opened(host, "--approval", "untrusted") as (editor, agent):
        session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id

        async def prompt(*blocks):
            return await agent.prompt(session_id=session, prompt=list(blocks))

        editor.answers += ["allow", "deny"]
        selection = {"type": "resource", "resource": {"uri": "file:///my%20file", "text": "chosen"}}
        image = schema.ImageContentBlock(mime_type="image/png", data="AAAA")
        response = await prompt(text("Edit it"), selection, image)
        assert response.stop_reason == "end_turn"
        assert '<file path="/my file">\nchosen' in model.requests[0].last_user
        assert (editor.text(), editor.text("agent_thought_chunk")) == ("All done.", "hm")
        assert editor.of("plan")[0].entries[0].content == "Edit"
        edit, command = editor.questions[0].content[0], editor.questions[1]
        assert (edit.path, edit.old_text, edit.new_text) == (str(file), "old\n", "new\n")
        assert (command.kind, command.title) == ("execute", "touch refused")
        assert [question.status for question in editor.questions] == ["pending"] * 2
        statuses = [update.status for update in editor.of("tool_call_update")]
        assert statuses[-3:] == ["in_progress", "completed", "failed"]
        assert {f.name: f.read_text() for f in host.workspace.iterdir()} == {"a.txt": "new\n"}

        model.script(Hold("Thinking"), Fail(400, "no such model"))
        editor.heard_text = anyio.Event()

        async def interrupt():
            await editor.heard_text.wait()
            await agent.cancel(session_id=session)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(interrupt)
            assert (await prompt(text("Go on"))).stop_reason == "cancelled"
        with pytest.raises(acp.RequestError, match="no such model"):
            await prompt(text("Fail"))
        with pytest.raises(acp.RequestError, match="empty"):
            await prompt(text(" "))
        with pytest.raises(acp.RequestError, match="absent"):
            await agent.resume_session(session_id="absent", cwd=cwd)
        with pytest.raises(acp.RequestError, match="Open it there"):
            await agent.resume_session(session_id=session, cwd=str(host.home))

        await agent.set_session_mode(session_id=session, mode_id="read-only")
        await agent.close_session(session_id=session)
        assert [s.session_id for s in (await agent.list_sessions(cwd=cwd)).sessions] == [session]
        editor.updates.clear()
        loaded = await agent.load_session(session_id=session, cwd=cwd, mcp_servers=[])
        assert loaded.modes.current_mode_id == "read-only"
        assert editor.text() == "All done.Thinking"
        _, picture, *later = editor.of("user_message_chunk")
        assert (picture.content.data, [u.content.text for u in later]) == (
            "AAAA",
            ["Go on", "Fail"],
        )
        assert len({update.message_id for update in (picture, *later)}) == 3
        assert len(editor.of("tool_call")) == 3

        renamed = str(host.workspace.rename(host.workspace.with_name("renamed")))
        await agent.resume_session(session_id=session, cwd=renamed)
        assert (await host.call("session.get", session_id=session))["cwd"] == renamed
        host.workspace.with_name("renamed").rename(host.workspace)
        await agent.resume_session(session_id=session, cwd=cwd)

        await stops_for_each_reason(host, model, editor, agent)
        pid = await with_the_editors_server(host, model, editor, agent, tmp_path / "journal")
        model.script(hold := Hold("Left alone"))
        editor.heard_text = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(prompt, text("Go on"))
            await editor.heard_text.wait()
            tasks.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(hold.disconnected.wait, 30)
    with anyio.fail_after(30):
        while psutil.pid_exists(pid):
            await anyio.sleep(0.01)


async def stops_for_each_reason(host, model, editor, agent):
    session = (await agent.new_session(cwd=str(host.workspace), mcp_servers=[])).session_id

    async def reason():
        return (await agent.prompt(session_id=session, prompt=[text("Go")])).stop_reason

    model.default = Say("More", truncated=True)
    assert await reason() == "max_tokens"
    model.default = Call("update_plan", {"plan": []})
    assert await reason() == "max_turn_requests"

    async def close():
        await editor.heard_text.wait()
        await agent.close_session(session_id=session)

    model.default, editor.heard_text = Hold("Thinking"), anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(close)
        assert await reason() == "cancelled"


async def with_the_editors_server(host, model, editor, agent, journal):
    """Its tool asks, and is there again after the plugin has lost it. Returns the server's pid."""
    args = ["-IS", str(ODD_SERVER), json.dumps({"journal": str(journal), "tools": ["pid"]})]
    server = schema.McpServerStdio(name="my.odd", command=sys.executable, args=args, env=[])
    created = await agent.new_session(cwd=str(host.workspace), mcp_servers=[server])
    await host.call("plugin.reload", name="mcp")
    model.script(Call("my-odd__pid", {}), "Done.")
    editor.answers.append("allow")
    await agent.prompt(session_id=created.session_id, prompt=[text("Go")])
    assert editor.questions[-1].title == "my-odd.pid"
    pid = int(model.requests[-1].tool_results[-1])
    assert psutil.pid_exists(pid)
    return pid


@pytest.fixture
async def far(tmp_path, model):
    async with ScratchHost(tmp_path / "far", model) as host:
        yield host


@pytest.mark.slow
async def test_a_remote_host_keeps_the_history_and_only_cards_are_written_here(host, far, model):
    entry = {
        "command": HOSTD,
        "args": ["acp", "--approval", "untrusted"],
        "env": {"HOSTD_HOME": str(far.home)},
        "remote": True,
        "cwd": str(far.workspace),
    }
    await host.call("config.set", key="harnesses.box", value=entry)
    (far.workspace / "value").write_text("far-value")
    session = await host.session(runtime="box", sandbox_mode="danger-full-access")
    model.script(Call("shell", {"command": "cat value"}), "Read it.", Hold("Half"))

    await host.call("turn.start", session_id=session, input="first")
    question = await host.wait_for(session, "approval.requested")
    assert question["command"] == "cat value"
    await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    first = await host.wait_for(session, "turn.finished")
    assert first["text"] == "Read it."
    assert (await host.wait_for(session, "tool.finished"))["output"] == "far-value"

    await host.client.subscribe(session)
    await host.call("turn.start", session_id=session, input="second")
    events = host.client.events(session)
    while (await anext(events))["type"] != "text.delta":
        pass
    await host.call("turn.cancel", session_id=session)
    assert (await host.wait_for(session, "turn.finished", first["seq"]))["status"] == "aborted"

    model.script("Still here.", "Local now.", "Far again.")
    assert (await host.run("third", session))["text"] == "Still here."
    assert (model.requests[-1].last_user, model.requests[-1].tool_results) == (
        "third",
        ["far-value"],
    )
    assert not await host.events(session, "surface.replaced")
    assert not any(message.get("source") for message in await host.events(session, "message"))

    await host.run("fourth", session, runtime="native")
    assert "far-value" in model.requests[-1].text
    await host.run("fifth", session)
    assert "Local now." in model.requests[-1].last_user
    assert "Still here." not in model.requests[-1].last_user
    assert len((await far.call("session.list"))["sessions"]) == 1


def test_without_an_editor_it_says_so_and_does_not_hang():
    done = subprocess.run([HOSTD, "acp"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"An editor runs" in done.stderr


lines = st.lists(st.sampled_from(["a", "", "-- a/x", "++ b/x", "@@ -1 +1 @@", "\\ b"]), max_size=3)


@settings(max_examples=50)
@given(lines, lines)
def test_a_diff_comes_apart_into_what_it_was_made_of(before, after):
    old, new = ("".join(f"{line}\n" for line in side) for side in (before, after))
    diff = unified_diff("/one", old, new) + unified_diff("two", None, "x\n")
    found = [(edit.path, edit.old_text, edit.new_text) for edit in edits(diff, "/cwd")]
    assert found == [("/one", old, new)] * (old != new) + [("/cwd/two", None, "x\n")]


@pytest.mark.parametrize(
    ("delta", "rest"), [("one two", ""), ("one", " two"), ("two", "\n\none two")]
)
def test_a_message_makes_up_for_deltas_that_were_dropped(delta, rest):
    updates = Updates("/")
    list(updates.of({"type": "text.delta", "text": delta}))
    message = {"type": "message", "role": "assistant", "text": "one two"}
    assert "".join(update.content.text for update in updates.of(message)) == rest


@pytest.mark.slow
async def test_an_editor_chooses_a_model_and_hears_of_a_refusal_and_a_bad_key(host, model):
    model.pages["/v1/models"] = {"data": [{"id": "scripted"}, {"id": "other"}]}
    model.script(Fail(400, "filtered", code="content_filter"), Fail(401))
    async with opened(host) as (_, agent):
        created = await agent.new_session(cwd=str(host.workspace), mcp_servers=[])
        session = {"session_id": created.session_id}
        choice = created.config_options[1].options[-1].value
        changed = await agent.set_config_option(config_id="model", value=choice, **session)
        assert changed.config_options[1].current_value == "scripted:other"
        assert (await agent.prompt(prompt=[text("go")], **session)).stop_reason == "refusal"
        with pytest.raises(acp.RequestError) as caught:
            await agent.prompt(prompt=[text("again")], **session)
    assert (caught.value.code, model.requests[0].body["model"]) == (-32000, "other")
