import base64
import json

import anyio.to_thread
import pytest
from PIL import Image

from hostd.testing.scripted import Call, Hold, Say

PLAN = Call("update_plan", {"plan": [{"step": "look", "status": "pending"}]})


@pytest.fixture
async def session(host):
    return await host.session(sandbox_mode="danger-full-access", model="gpt-5.5")


@pytest.fixture
def run(host, session):
    return lambda text="go": host.run(text, session)


async def configure(host, key, value):
    await host.call("config.set", key=key, value=value)
    await host.call("plugin.reload", name="native")


async def test_calls_run_in_order_and_the_model_sees_their_results(run, host, model):
    (host.workspace / "AGENTS.md").write_text("Always answer in haiku.")
    patch = "*** Begin Patch\n*** Add File: note\n+hello\n*** End Patch"
    model.script(
        ["Working.", Call("apply_patch", {"input": patch}), Call("shell", {"command": "cat note"})],
        "Done.",
    )
    result = await run()
    assert (result["status"], result["text"]) == ("completed", "Done.")

    first, second = model.requests
    assert second.tool_results == ["Added note (+1)", "hello\n"]
    assert {"apply_patch", "shell", "update_plan", "view_image"} <= set(first.tools)
    assert 0 < first.instructions.index("*** Begin Patch") < first.instructions.index("haiku")
    assert (second.instructions, second.offered) == (first.instructions, first.offered)


async def test_an_image_reaches_the_model(run, host, model):
    Image.new("RGB", (4, 4)).save(host.workspace / "shot", "PNG")
    content = (host.workspace / "shot").read_bytes()
    model.script(Call("view_image", {"path": "shot"}), "Seen.")
    await run()
    assert base64.b64encode(content).decode() in json.dumps(model.requests[1].body)


async def test_a_broken_call_gets_an_error_and_later_requests_stay_valid(run, host, session, model):
    model.script(Call("shell", ""), Call("shell", '{"command": "tou'), Call("teleport"), "A", "B")
    assert [(await run())["text"] for _ in range(2)] == ["A", "B"]

    empty, cut_off, unknown = model.requests[-1].tool_results
    assert "command" in empty
    assert "JSON" in cut_off
    assert "teleport" in unknown
    assert [e["status"] for e in await host.events(session, "tool.finished")] == ["failed"] * 3


async def test_the_step_limit_fails_the_turn_and_the_session_can_go_on(run, host, model):
    await configure(host, "plugins.native.max_steps", 2)
    model.script(PLAN, PLAN, "Done.")
    result = await run()
    assert result["status"] == "failed"
    assert "max_steps" in str(result["error"])
    assert len(model.requests) == 2
    assert (await run("go on"))["text"] == "Done."


async def test_steering_during_the_last_step_is_answered(run, host, session, model):
    await configure(host, "plugins.native.max_steps", 1)
    model.script(hold := Hold("First", then=" answer."), "Second answer.")

    async def steer():
        assert await anyio.to_thread.run_sync(hold.started.wait, 30)
        await host.call("turn.steer", session_id=session, input="one more thing")
        hold.release()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(steer)
        result = await run()
    assert (result["status"], result["text"]) == ("completed", "Second answer.")
    assert model.requests[1].last_user == "one more thing"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Say(""), "empty"),
        (Say("It is", truncated=True), "output limit"),
        ([Say(truncated=True), Call("apply_patch", '{"input": "*** Be')], "output limit"),
    ],
    ids=["empty", "cut text", "cut call"],
)
@pytest.mark.slow
async def test_an_unfinished_reply_is_asked_for_again_but_not_for_ever(run, model, reply, cause):
    model.script(reply, reply, PLAN, reply, "Done.")
    assert (await run())["text"] == "Done."
    assert cause in model.requests[1].last_user

    model.script(reply, reply, reply)
    result = await run()
    assert result["status"] == "failed"
    assert cause in str(result["error"])


async def test_a_small_window_gets_a_short_prompt_and_only_the_shell(run, host, model):
    await configure(host, "model", "gpt-5.5")  # the window belongs to the configured model
    await configure(host, "model_context_window", 8192)
    model.script("Done.")
    await run()
    assert model.requests[0].tools == ["shell"]
    assert len(model.requests[0].instructions) < 1000
