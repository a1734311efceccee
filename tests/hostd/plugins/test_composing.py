"""Hooks on results and on a turn's end, and slash commands."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostd.client import RpcError
from hostd.testing import Call
from runtime_bridge import (
    HostError,
    Prompt,
    ToolDelta,
    ToolFinished,
    ToolOutput,
    ToolStarted,
    hookimpl,
)

pytestmark = pytest.mark.usefixtures("few_plugins")

SECRET = "ticket-4711"
PRINT = "echo ticket-$((4700 + 11))"


def implement(host, plugin="test", sessions=None, **hooks):
    marked = {name: hookimpl(function) for name, function in hooks.items()}
    host.bridge(plugin).add_hooks(SimpleNamespace(**marked), sessions=sessions)


def redact(output):
    return replace(output, text=output.text.replace(SECRET, "[hidden]"))


async def all_events(host, text="Go.", **settings):
    """Run a turn, and return what a subscriber got, live events included."""
    session = await host.session(**settings)
    await host.client.subscribe(session)
    await host.run(text, session)
    events = []
    while not events or events[-1]["type"] != "turn.finished":
        events.append(await anext(host.client.events(session)))
    return events


async def test_a_replaced_result_is_all_that_the_model_clients_and_files_get(host, model):
    implement(host, hostd_after_call=lambda output: redact(output))
    command = f"for n in $(seq 9000); do {PRINT}; done"
    model.script(Call("shell", {"command": command}), "Done.")
    events = await all_events(host)
    (result,) = model.requests[-1].tool_results
    spill = Path(result.rpartition(" ")[2].rstrip("]"))
    assert len(result) <= 30_000
    assert "ticket-4" not in result.replace("ticket-$", "") + repr(events)
    assert [file.read_text() for file in spill.parent.glob("output-*")] == ["[hidden]\n" * 9000]


async def test_results_pass_a_chain_of_hooks_even_when_the_tool_raised(host, model):
    def fail():
        raise HostError(SECRET)

    host.bridge("tools").add_tool("fail", fail)
    implement(host, "a", hostd_after_call=lambda output: redact(output))
    implement(host, "b", hostd_after_call=lambda output: replace(output, text=output.text + "!"))
    result = await host.call("tool.call", session_id=await host.session(), name="fail")
    assert (result["status"], result["output"]) == ("failed", "[hidden]!")


async def test_an_error_from_inspecting_a_call_passes_the_hooks(host):
    def inspect():
        raise HostError(f"The nearest line is {SECRET}.")

    host.bridge("tools").add_tool("edit", lambda: None, inspect=inspect)
    implement(host, hostd_after_call=lambda output: redact(output))
    result = await host.call("tool.call", session_id=await host.session(), name="edit")
    assert result["output"] == "The nearest line is [hidden]."


@pytest.mark.parametrize("error", [ValueError, HostError, None])
async def test_a_failed_hook_withholds_the_result(host, model, error):
    def broken(output):
        if error:
            raise error(output.text)
        return output.text

    implement(host, hostd_after_call=broken)
    model.script(Call("shell", {"command": PRINT}), "Done.")
    events = await all_events(host)
    assert SECRET not in model.requests[-1].text + repr(events)
    assert [each["status"] for each in events if each["type"] == "tool.finished"] == ["failed"]


async def test_a_hook_for_other_sessions_leaves_live_output_on(host, model):
    implement(host, sessions={"another"}, hostd_after_call=lambda: ToolOutput("replaced"))
    model.script(Call("shell", {"command": PRINT}), "Done.")
    assert "tool.delta" in [event["type"] for event in await all_events(host)]
    assert SECRET in model.requests[-1].text


async def test_a_hook_for_one_session_holds_for_its_subagents(host):
    parent = await host.session()
    implement(host, sessions={parent}, hostd_after_call=lambda output: redact(output))
    child = await host.session(parent=parent)
    result = await host.client.call_tool(child, "shell", {"command": PRINT})
    assert result["output"].startswith("[hidden]")


async def test_results_that_a_runtime_reports_pass_the_hooks_too(host):
    async def run(turn):
        turn.emit(ToolStarted("call-1", "own", {}))
        turn.emit(ToolDelta("call-1", SECRET))
        turn.emit(ToolFinished("call-1", "completed", SECRET))

    host.bridge("runtime").add_runtime("own", run)
    implement(host, hostd_after_call=lambda output: redact(output))
    events = await all_events(host, runtime="own")
    assert SECRET not in repr(events)
    assert [each["output"] for each in events if each["type"] == "tool.finished"] == ["[hidden]"]


async def test_a_hook_sends_the_agent_back_within_one_turn(host, model):
    implement(host, hostd_after_turn=lambda turn: "Run the tests." * (turn.answer == "Done."))
    model.script("Done.", "Tested.")
    events = await all_events(host)
    assert (events[-1]["status"], events[-1]["text"]) == ("completed", "Tested.")
    assert "Run the tests." in model.requests[-1].text
    assert [event["type"] for event in events].count("turn.started") == 1


async def test_a_hook_that_always_objects_is_heard_five_times(host, model):
    implement(host, hostd_after_turn=lambda: "Again.")
    model.script(*["Done."] * 9)
    assert (await host.run("Go."))["status"] == "completed"
    assert len(model.requests) == 6


async def test_a_message_that_a_hook_denies_never_reaches_the_model(host, model):
    def check(turn):
        if SECRET in turn.input.text:
            raise HostError("No tickets.", kind="denied")
        return "It is Tuesday."

    implement(host, hostd_before_turn=check)
    model.script("Hello.")
    session = await host.session()
    assert (await host.run(SECRET, session))["error_kind"] == "denied"
    await host.run("Hello.", session)
    assert SECRET not in model.requests[-1].text
    assert "It is Tuesday." in model.requests[-1].text


async def test_a_slash_command_is_listed_and_runs_until_its_plugin_goes(host):
    def greet(session_id, name="you"):
        """Say hello."""
        return f"Hello, {name}, in {session_id}."

    bridge = host.bridge()
    bridge.add_command("greet", greet)
    bridge.add_command("fix-it", lambda: Prompt("Fix it."))
    listed = [
        c for c in (await host.call("command.list"))["commands"] if c["owner"] == "plugin:test"
    ]
    assert [(each["name"], each["summary"]) for each in listed] == [
        ("fix-it", ""),
        ("greet", "Say hello."),
    ]
    greeted = await host.call("command.run", session_id="s", name="greet", text="Ann")
    assert greeted == {"text": "Hello, Ann, in s.", "prompt": None}
    assert (await host.call("command.run", session_id="s", name="fix-it"))["prompt"] == "Fix it."
    await bridge.aclose()
    with pytest.raises(RpcError) as refused:
        await host.call("command.run", session_id=await host.session(), name="greet")
    assert refused.value.kind == "not_found"


async def test_a_command_that_could_not_be_typed_or_called_is_refused(host):
    with pytest.raises(ValueError, match="name"):
        host.bridge().add_command("/Two words", lambda: None)
    with pytest.raises(TypeError):
        host.bridge("other").add_command("two", lambda first, second: None)


async def test_a_notice_reaches_those_who_watch(host):
    session = await host.session()
    await host.client.subscribe(session)
    await host.call("session.notify", session_id=session, text="Mind the gap.")
    assert (await anext(host.client.events(session)))["text"] == "Mind the gap."
