import anyio
import pytest

from hostd.client import RpcError
from hostd.testing import Call, Hold


async def test_an_agent_gives_its_sessions_a_model_instructions_and_tools(host, model):
    preset = {"model": "picky", "instructions": "Be picky.", "tools": ["update_*"]}
    await host.call("agent.save", name="reviewer", preset=preset)
    model.script(Call("shell", {"command": "touch x"}), "ok")
    await host.run("go", await host.session(agent="reviewer"))
    first, second = model.requests
    assert (first.body["model"], first.tools) == ("picky", ["update_plan"])
    assert "Be picky." in first.instructions
    assert "Unknown tool" in second.tool_results[0]


async def test_an_edit_is_a_new_generation_that_the_next_turn_takes(host, model):
    first = await host.call("agent.save", name="a", preset={"model": "old"})
    session = await host.session(agent="a")
    model.script(hold := Hold(then="ok"), "ok")
    await host.call("turn.start", session_id=session, input="go")
    await anyio.to_thread.run_sync(hold.started.wait)
    (host.home / "agents" / "a.toml").write_text("\ufeffmodel = 'new'\r\n")
    [second] = (await host.call("agent.list"))["agents"]
    hold.release()
    assert (await host.wait_for(session, "turn.finished"))["status"] == "completed"
    await host.run("go", session)
    assert [request.body["model"] for request in model.requests] == ["old", "new"]
    assert (second["revision"], second["generation"] > first["generation"]) == (2, True)
    assert (await host.counts())["model route"] == 1


async def test_a_bad_file_keeps_the_last_good_revision(host, model):
    await host.call("agent.save", name="a", preset={"model": "good"})
    (host.home / "agents" / "a.toml").write_text("modle = 'typo'")
    model.script("ok")
    await host.run("go", await host.session(agent="a"))
    assert model.requests[0].body["model"] == "good"
    assert "modle" in (await host.call("agent.list"))["agents"][0]["error"]
    for name, preset in (("a", {"sandbox_mode": "loose"}), ("../a", {})):
        with pytest.raises(RpcError):
            await host.call("agent.save", name=name, preset=preset)


async def test_revisions_keep_comments_and_outlast_deletion(host):
    (host.home / "agents").mkdir()
    (host.home / "agents" / "a.toml").write_text("# mine\nmodel = 'one'\nruntime = 'x'\n")
    await host.call("agent.save", name="a", preset={"model": "two"})
    current = await host.call("agent.get", name="a")
    assert (current["preset"], current["revision"]) == ({"model": "two"}, 2)
    assert current["text"].startswith("# mine\n")
    await host.call("agent.delete", name="a")
    assert await host.call("agent.list") == {"agents": [], "deleted": ["a"]}
    assert (await host.call("agent.restore", name="a", revision=1))["revision"] == 3
    assert (await host.call("agent.get", name="a"))["preset"]["model"] == "one"
    assert len((await host.call("agent.revisions", name="a"))["revisions"]) == 3


async def test_an_edit_with_a_bad_rule_keeps_the_last_good_revision(host):
    await host.call("agent.save", name="careful", preset={})
    (host.home / "agents/careful.toml").write_text('[[rules]]\ntool = "a"\ndecision = "maybe"\n')
    [agent] = (await host.call("agent.list"))["agents"]
    assert agent["revision"] == 1
    assert "decision" in agent["error"]
