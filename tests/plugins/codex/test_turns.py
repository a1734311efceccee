"""A turn under Codex gives the model the surface, and people the native runtime's events."""

from pathlib import Path

import pytest

from hostd.client import Client
from hostd.testing import Call, Fail, Hold, Say
from tests.runtimes.codex_harness import patch, shell
from tests.runtimes.processes import until

pytestmark = pytest.mark.timeout(300)

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def test_text_reasoning_plan_output_and_usage_become_hostds_events(host, model):
    plan = [{"step": "look", "status": "in_progress"}]
    model.script(
        [Say("Looking.", reasoning="Hm.", input_tokens=100), Call("update_plan", {"plan": plan})],
        [Say(input_tokens=20), shell("echo streamed; exit 3")],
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


@pytest.mark.slow
async def test_a_bad_call_is_an_error_and_a_slow_one_keeps_one_card(host, model):
    def wait(request):
        (host.workspace / "go").touch()
        process = request.tool_results[-1].partition("session ID ")[2].split()[0]
        return Call("write_stdin", {"session_id": int(process), "yield_time_ms": 300_000})

    broken = [Call("exec_command", '{"cmd": "ec'), Call("update_plan", "{"), Call("nothing")]
    slow = "echo early; until [ -e go ]; do sleep 0.02; done; echo late"
    model.script(broken, shell(slow, yield_time_ms=250), wait, "Done.")
    session = await host.session()
    assert (await host.run("Go.", session))["text"] == "Done."
    cards = await host.events(session, "tool.finished")
    assert [card["status"] for card in cards] == [*["failed"] * 3, "completed"]
    assert "Unknown tool 'nothing'" in model.requests[-1].tool_results[2]
    assert cards[3]["output"] == "early\nlate\n"


@pytest.mark.slow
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


@pytest.mark.slow
async def test_any_provider_of_hostds_serves_it_even_beside_a_login(host, model):
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/auth.json").write_text("a login that would fail the turn")
    host.bridge().add_tool("mcp.odd/name", lambda: "relayed")
    for wire_api in ("chat", "anthropic"):
        await host.call("config.set", key="model_providers.scripted.wire_api", value=wire_api)
        add = patch(f"*** Add File: {wire_api}", "+x")
        model.script(
            lambda request, add=add: [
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
        assert (host.workspace / wire_api).read_text() == "x\n"


@pytest.mark.slow
async def test_steering_reaches_the_model_during_a_command_and_after_an_answer(host, model):
    session = await host.session()
    answer = Hold("Nearly", then=" done.")
    model.script(shell("until [ -e go ]; do sleep 0.02; done"), answer, "Heard both.")
    await host.call("turn.start", session_id=session, input="Go.")
    started = await host.wait_for(session, "tool.started")
    await host.call("turn.steer", session_id=session, input="Use blue.")
    await host.wait_for(session, "message", after=started["seq"] + 1)
    (host.workspace / "go").touch()
    await until(answer.started.is_set)
    await host.call("turn.steer", session_id=session, input="And red.")
    answer.release()
    assert (await host.wait_for(session, "turn.finished"))["text"] == "Heard both."
    assert [request.last_user for request in model.requests] == ["Go.", "Use blue.", "And red."]
    assert model.requests[-1].text.count("Use blue.") == 1


@pytest.mark.slow
async def test_cancel_hangs_up_on_a_small_model_and_keeps_what_it_said(host, model):
    await host.call("config.set", key="model_context_window", value=8192)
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
    await until(held.disconnected.is_set)
    assert model.requests[0].tools == ["exec_command"], "a small window gets one tool"
    assert len(str(model.requests[0].body)) < 2_000


@pytest.mark.slow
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
