import re
from pathlib import Path

import anyio

from hostd.testing import Call, Hold, Say


def spawn(*tasks):
    return Call("spawn_agents", {"tasks": list(tasks)})


async def children_of(host, session):
    sessions = (await host.call("session.list"))["sessions"]
    return [each["session_id"] for each in sessions if each["parent"] == session]


async def test_children_work_side_by_side_without_the_parent_s_history(host, model):
    first = Hold(then="one is done")

    def second(request):
        first.release()
        return "two is done"

    model.script(spawn("task", "task"), first, second, "both are done")
    session = await host.session()
    assert (await host.run("the parent's words", session))["text"] == "both are done"
    assert "parent's words" not in model.requests[1].text
    [report] = model.requests[-1].tool_results
    assert ("one is done" in report, "two is done" in report) == (True, True)
    assert len(await children_of(host, session)) == 2


async def test_cancelling_the_parent_aborts_the_child(host, model):
    model.script(spawn("task"), hold := Hold())
    session = await host.session()
    await host.call("turn.start", session_id=session, input="go")
    await anyio.to_thread.run_sync(hold.started.wait)
    await host.call("turn.cancel", session_id=session)
    await host.wait_for(session, "turn.finished")
    [child] = await children_of(host, session)
    assert [end["status"] for end in await host.events(child, "turn.finished")] == ["aborted"]


async def test_a_child_is_no_freer_than_its_parent(host, model):
    await host.call("agent.save", name="free", preset={"sandbox_mode": "danger-full-access"})
    delegate = Call("spawn_agents", {"tasks": ["task"], "agent": "free"})
    model.script(delegate, Call("shell", {"command": "touch made"}), "tried", "done")
    await host.run("go", await host.session(sandbox_mode="read-only", approval_policy="never"))
    assert len(model.requests) == 4
    assert not (host.workspace / "made").exists()


async def test_a_child_spends_its_parent_s_budget(host, model):
    (host.home / "policy.toml").write_text("[budget]\ntokens = 100_000\n")
    model.script(spawn("task"), Say("costly", input_tokens=90_000))
    model.script([Say(input_tokens=20_000), Call("update_plan", {"plan": []})], "never asked")
    result = await host.run("go")
    assert (result["status"], "budget" in result["error"]) == ("failed", True)
    assert len(model.requests) == 3


async def test_nesting_ends(host, model):
    model.script(spawn("1"), spawn("2"), spawn("3"), "c", "b", "a")
    assert (await host.run("go"))["text"] == "a"
    assert "nest only 2 deep" in model.requests[3].tool_results[0]


async def test_long_answers_share_the_room_and_are_kept_whole_in_files(host, model):
    answers = [f"{name} begins {'.' * 40_000} {name} ends" for name in ("one", "two", "three")]
    model.script(spawn(*"abcd"), *answers, "short", "done")
    await host.run("go")
    [report] = model.requests[-1].tool_results
    assert (report.count("begins"), report.count("ends"), report.count("short")) == (3, 3, 1)
    saved = {Path(path).read_text() for path in re.findall(r"is in (\S+)", report)}
    assert saved == set(answers)


async def test_more_tasks_than_may_run_at_once_start_no_child(host, model):
    await host.call("config.set", key="plugins.subagents.max_running", value=1)
    await host.call("plugin.reload", name="subagents")
    model.script(spawn("a", "b"), spawn("a"), "a is done", spawn("b"), "b is done", "done")
    session = await host.session()
    await host.run("go", session)
    ends = await host.events(session, "tool.finished")
    assert [end["status"] for end in ends] == ["failed", "completed", "completed"]
    assert len(await children_of(host, session)) == 2
