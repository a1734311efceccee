"""A turn under Codex gives the model the surface, and people the native runtime's events."""

import sys
import threading
from pathlib import Path

import anyio.to_thread
import pytest

from hostd.client import Client
from hostd.testing import Call, Fail, Hold, Say
from tests.runtimes.codex_harness import shell

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def reached(event: threading.Event):
    assert await anyio.to_thread.run_sync(event.wait, 60)


async def test_text_reasoning_plan_output_and_usage_become_hostds_events(host, model):
    plan = [{"step": "look", "status": "in_progress"}]
    model.script(
        [Say("Looking.", reasoning="Hm.", input_tokens=100), Call("update_plan", {"plan": plan})],
        [Say(input_tokens=20), shell("sleep 0.3; echo streamed; exit 3")],
        Say(["It ", "failed."], input_tokens=3),
    )
    session, events = await host.session(), []
    async with Client(host.home, start=False) as watcher:
        await watcher.subscribe(session)
        result = await host.run("Go.", session)
        stream = watcher.events(session)
        while (event := await anext(stream))["type"] != "turn.finished":
            events.append(event)

    def all_of(kind, field):
        return [event[field] for event in events if event["type"] == kind]

    assert "".join(all_of("text.delta", "text")) == "Looking.It failed."
    assert "".join(all_of("reasoning.delta", "text")) == "Hm."
    assert all_of("plan.updated", "plan") == [plan]
    assert all_of("tool.started", "tool") == ["update_plan", "shell"]
    assert all_of("tool.finished", "status") == ["completed", "failed"]
    assert all_of("tool.finished", "output")[1] == "streamed\n"
    assert (result["text"], result["usage"]["input_tokens"]) == ("It failed.", 123)


async def test_the_history_is_the_surface_and_nothing_else(host, model):
    (host.workspace / "AGENTS.md").write_text("Prefer tabs.")
    host.bridge().add_tool("long", lambda: "ab" * 14_000)
    session = await host.session()
    model.script(Call("long"), "First.", shell("echo own"), "Second.")
    await host.run([{"type": "image", "media_type": "image/png", "data": PIXEL}], session)
    assert model.requests[-1].tool_results == ["ab" * 14_000]
    await host.run("Again.", session)
    model.default = "Same."
    for runtime in ("codex", "native"):
        fork = await host.call("session.fork", session_id=session)
        await host.run("Last.", fork["session_id"], runtime=runtime)
    under_codex, under_native = model.requests[-2:]
    assert under_codex.body["input"] == under_native.body["input"]
    assert PIXEL in str(under_codex.body["input"])
    assert under_codex.instructions.count("Prefer tabs.") == 1


@pytest.mark.parametrize("wire_api", ["chat", "anthropic"])
async def test_providers_without_responses_serve_it_too(codex_host, model, wire_api):
    async with codex_host(wire_api=wire_api) as host:
        host.bridge().add_tool("mcp.odd/name", lambda: "relayed")
        add = Call("apply_patch", {"input": "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch"})
        model.script(
            lambda request: [
                Say("Both.", reasoning="Think first."),
                add,
                Call(next(name for name in request.tools if "odd" in name)),
            ],
            "Done.",
        )
        assert (await host.run("Go."))["text"] == "Done."
    request = model.requests[-1]
    assert (request.wire_api, request.tool_results[1]) == (wire_api, "relayed")
    assert "Think first." in str(request.body["messages"])
    assert (host.workspace / "a").read_text() == "x\n"


async def test_an_mcp_servers_tool_asks_and_then_answers(host, model):
    server = Path(__file__).parents[3] / "verify/servers/sdk.py"
    entry = {"command": sys.executable, "args": [str(server)]}
    await host.call("config.set", key="mcp_servers.sdk", value=entry)
    await host.call("mcp.list", wait=True)
    model.script(Call("sdk__add", {"a": 4000, "b": 711}), "Done.")
    await host.call("turn.start", session_id=(session := await host.session()), input="Go.")
    question = await host.wait_for(session, "approval.requested")
    assert question["tool"] == "sdk.add"
    await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    await host.wait_for(session, "turn.finished")
    assert "4711" in model.requests[-1].tool_results[0]


async def test_a_bad_call_is_an_error_that_the_model_can_mend(host, model):
    session = await host.session()
    broken = [Call("exec_command", '{"cmd": "ec'), Call("update_plan", "{"), Call("nothing")]
    model.script(broken, "Sorry.")
    assert (await host.run("Go.", session))["text"] == "Sorry."
    cards = await host.events(session, "tool.finished")
    assert [card["status"] for card in cards] == ["failed"] * 3
    assert "Unknown tool 'nothing'" in model.requests[-1].tool_results[2]


async def test_a_slow_command_is_waited_for_and_keeps_one_card(host, model):
    def wait(request):
        (host.workspace / "go").touch()
        process = request.tool_results[-1].partition("session ID ")[2].split()[0]
        return Call("write_stdin", {"session_id": int(process), "yield_time_ms": 30_000})

    slow = "echo early; until [ -e go ]; do sleep 0.02; done; echo late"
    model.script(shell(slow, yield_time_ms=250), wait, "Done.")
    await host.run("Go.", session := await host.session())
    [card] = await host.events(session, "tool.finished")
    assert (card["status"], card["output"]) == ("completed", "early\nlate\n")


async def test_steering_reaches_the_model_during_a_command_and_after_an_answer(host, model):
    session = await host.session()
    answer = Hold("Nearly", then=" done.")
    model.script(shell("until [ -e go ]; do sleep 0.02; done"), answer, "Heard both.")
    await host.call("turn.start", session_id=session, input="Go.")
    started = await host.wait_for(session, "tool.started")
    await host.call("turn.steer", session_id=session, input="Use blue.")
    await host.wait_for(session, "message", after=started["seq"] + 1)
    (host.workspace / "go").touch()
    await reached(answer.started)
    await host.call("turn.steer", session_id=session, input="And red.")
    answer.release()
    assert (await host.wait_for(session, "turn.finished"))["text"] == "Heard both."
    assert [request.last_user for request in model.requests] == ["Go.", "Use blue.", "And red."]
    assert model.requests[-1].text.count("Use blue.") == 1


async def test_cancel_hangs_up_on_the_model_and_keeps_what_it_said(host, model):
    model.script(held := Hold("Half a"))
    session = await host.session()
    async with Client(host.home, start=False) as watcher:
        await watcher.subscribe(session)
        await host.call("turn.start", session_id=session, input="Go.")
        stream = watcher.events(session)
        while (await anext(stream))["type"] != "text.delta":
            pass
    await host.call("turn.cancel", session_id=session)
    ending = await host.wait_for(session, "turn.finished")
    assert (ending["status"], ending["text"]) == ("aborted", "Half a")
    await reached(held.disconnected)


async def test_the_providers_errors_are_retried_compacted_for_or_told(host, model):
    session = await host.session()
    model.script(Fail(429, retry_after=0), "filler " * 3_000)
    assert (await host.run("One.", session))["status"] == "completed"
    too_long = Fail(400, "maximum context length exceeded", code="context_length_exceeded")
    model.script(too_long)
    model.default = lambda request: "Fits." if request.tools else "A summary."
    result = await host.run("Two.", session)
    assert (result["error"], result["text"]) == (None, "Fits.")
    assert "filler" not in model.requests[-1].text
    model.script(Fail(401, "wrong key"))
    result = await host.run("Three.", session)
    assert (result["status"], result["error_kind"]) == ("failed", "auth")


async def test_a_small_window_gets_a_short_prompt_and_one_tool(codex_host, model):
    async with codex_host("model_context_window = 8192") as host:
        model.script("Hi.")
        await host.run("Hello.")
    assert model.requests[0].tools == ["exec_command"]
    assert len(str(model.requests[0].body)) < 2_000
