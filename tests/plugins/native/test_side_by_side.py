import asyncio
import os
import random

import anyio
import anyio.to_thread
import pytest

from hostd.testing.scripted import Call
from runtime_bridge import ToolContext


def shell(command):
    return Call("shell", {"command": command})


async def steps(host, session):
    """Each call's start and end, as `+` and `-` with the call's position."""
    events = [e for e in await host.events(session) if e["type"].startswith("tool.")]
    order = list(dict.fromkeys(event["call_id"] for event in events))
    signs = {"tool.started": "+", "tool.finished": "-"}
    return " ".join(f"{signs[e['type']]}{order.index(e['call_id'])}" for e in events)


async def test_reading_commands_run_together_and_answer_in_order(host, model):
    for name in "ab":
        os.mkfifo(host.workspace / name)
    model.script([shell("cat a"), shell("cat b")], "Done.")
    turn = asyncio.create_task(host.run("go"))
    for name in "ba":  # in order, nothing would ever open b
        await anyio.to_thread.run_sync((host.workspace / name).write_text, name)
    await turn
    assert model.requests[1].tool_results == ["a", "b"]


async def test_any_mix_of_reads_and_writes_gives_the_results_of_running_in_order(host, model):
    rng, state = random.Random(1), {"value": 0, "running": 0, "most": 0}

    async def act(writes):
        state["running"] += 1
        state["most"] = max(state["most"], state["running"])
        for _ in range(rng.choice([1, 2_000])):
            await asyncio.sleep(0)
        state["running"] -= 1
        state["value"] += writes
        return state["value"]

    async def look():
        return await act(0)

    async def bump():
        return await act(1)

    bridge = host.bridge()
    bridge.add_tool("look", look, read_only=True)
    bridge.add_tool("bump", bump)
    names = rng.choices(["look", "bump"], [3, 1], k=30)
    model.script([Call(name, {}) for name in names], "Done.")
    await host.run("go")
    expected = [str(names[: index + 1].count("bump")) for index in range(len(names))]
    assert model.requests[1].tool_results == expected
    assert state["most"] > 1


async def test_a_command_beside_others_cannot_write_but_the_next_writer_can(host, model):
    (programs := host.workspace / "bin").mkdir()
    (programs / "nproc").write_text("#!/bin/sh\necho x > sneaked\n")
    (programs / "nproc").chmod(0o755)
    model.script([shell("nproc"), shell("echo new > made"), shell("cat made")], "Done.")
    await host.run("go", env={"PATH": f"{programs}:{os.defpath}"})
    assert not (host.workspace / "sneaked").exists()
    assert "alone" in model.requests[1].tool_results[0]
    assert model.requests[1].tool_results[2] == "new\n"


@pytest.mark.parametrize(
    "first", [shell("sleep 0"), Call("background_start", {"command": "cat", "wait_ms": 0})]
)
async def test_a_bare_sleep_or_a_background_command_keeps_commands_apart(host, model, first):
    second = shell("ls" if first.name == "background_start" else "sleep 0")
    model.script([first, second, shell("ls")], "Done.")
    await host.run("go", session := await host.session(sandbox_mode="danger-full-access"))
    assert await steps(host, session) == "+0 -0 +1 -1 +2 -2"


async def test_questions_come_one_at_a_time_and_a_cancel_ends_every_call(host, model):
    both = asyncio.Barrier(2)

    async def curious(context: ToolContext):
        await both.wait()
        return await context.ask("Which?")

    host.bridge().add_tool("curious", curious, read_only=True)
    model.script([Call("curious", {}), Call("curious", {}), shell("touch late")])
    session = await host.session()
    await host.call("turn.start", session_id=session, input="go")
    first = await host.wait_for(session, "question.asked")
    await host.call("question.respond", question_id=first["question_id"], answer="a")
    await host.wait_for(session, "tool.finished")
    await host.wait_for(session, "question.asked", after=first["seq"])
    await host.call("turn.cancel", session_id=session)
    assert (await host.wait_for(session, "turn.finished"))["status"] == "aborted"
    events = await host.events(session)
    questions = [e.get("answer", "?") for e in events if e["type"].startswith("question.")]
    assert questions == ["?", "a", "?", None]
    assert [e["status"] for e in events if e["type"] == "tool.finished"] == [
        "completed",
        "interrupted",
    ]
    assert not (host.workspace / "late").exists()


async def test_approvals_come_in_order_and_a_denial_does_not_stop_the_rest(host, model):
    model.script([shell("echo a"), shell("echo b")], "Done.")
    session = await host.session(approval_policy="untrusted")
    await host.call("turn.start", session_id=session, input="go")
    seen = 0
    for command, decision in (("echo a", "deny"), ("echo b", "allow")):
        seen = (await host.wait_for(session, "approval.requested", after=seen))["seq"]
        [approval] = (await host.call("approval.list"))["approvals"]
        assert approval["command"] == command
        await host.call("approval.respond", approval_id=approval["approval_id"], decision=decision)
    await host.wait_for(session, "turn.finished")
    assert model.requests[1].tool_results[1] == "b\n"


async def test_commands_beside_each_other_read_all_that_they_could_write(host, model, tmp_path):
    (notes := tmp_path / "user" / ".notes").mkdir(parents=True)
    (notes / "a").write_text("seen")
    await host.call("config.set", key="sandbox_workspace_write.writable_roots", value=[str(notes)])
    model.script([shell(f"cat {notes}/a")] * 2, "Done.")
    await host.run("go", env={"HOME": str(notes.parent), "PATH": os.defpath})
    assert model.requests[1].tool_results == ["seen"] * 2
