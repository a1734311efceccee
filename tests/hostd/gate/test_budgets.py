import anyio
import pytest

from hostd.testing import Call, Hold, Say, ScratchHost
from runtime_bridge import ToolContext, Usage

STEP = Call("update_plan", {"plan": []})


@pytest.mark.slow
async def test_a_turn_ends_at_its_steps_or_its_time_and_the_next_starts_afresh(desk, model):
    desk.rules(more="[budget.turn]\nsteps = 2")
    model.script(STEP, STEP, STEP, "done")
    result = await desk.host.run("go", desk.session)
    assert (result["status"], result["error_kind"], len(model.requests)) == ("failed", "budget", 2)
    assert "2 steps" in result["error"]
    assert (await desk.host.run("go on", desk.session))["text"] == "done"

    desk.rules(more="[budget]\nseconds = 0.1")
    model.script(Hold("thinking"))
    assert "0.1 seconds" in (await desk.host.run("go", desk.session))["error"]


async def test_a_runtime_that_asks_its_model_by_itself_is_stopped_too(desk):
    async def runtime(turn):
        while True:
            turn.emit(Usage(input_tokens=60, output_tokens=0))
            await anyio.lowlevel.checkpoint()

    desk.rules(more="[budget.turn]\ntokens = 100")
    desk.host.bridge().add_runtime("own", runtime)
    assert "100 tokens" in (await desk.host.run("go", runtime="own"))["error"]


async def test_an_agents_day_counts_all_its_sessions_across_a_restart(tmp_path, model):
    scratch = ScratchHost(tmp_path, model)
    model.script(*[Say("ok", input_tokens=600)] * 3)
    async with scratch as host:
        await host.call("agent.save", name="frugal", preset={"budget": {"day": {"tokens": 1000}}})
        assert (await host.run("go", await host.session(agent="frugal")))["text"] == "ok"
    async with scratch as host:
        results = [await host.run("go", await host.session(agent="frugal")) for _ in range(2)]
        assert [result["error_kind"] for result in results] == [None, "budget"]
        assert (await host.run("go"))["text"] == "ok"
        usage = (await host.call("audit.summary"))["usage"]
    assert {use["agent"]: use["input_tokens"] for use in usage} == {None: 600, "frugal": 1200}


async def test_a_sub_agent_spends_its_parents_turn(desk, model):
    async def delegate(context: ToolContext):
        child = await desk.host.session(parent=context.session_id)
        endings.append((await desk.host.run("help", child))["error_kind"])

    endings = []
    desk.host.bridge().add_tool("delegate", delegate)
    desk.rules(more="[budget.turn]\nsteps = 3")
    model.script(Call("delegate"), STEP, STEP)
    endings.append((await desk.host.run("go", desk.session))["error_kind"])
    assert (endings, len(model.requests)) == (["budget", "budget"], 3)
