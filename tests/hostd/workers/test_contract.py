"""The plugin API, which must behave alike in the Host and in a worker."""

import asyncio
import os
from pathlib import Path

import anyio
import httpx2
import pytest

from hostd.client import Client
from hostd.testing import Call, Hold, ScratchHost

SUBJECT = Path(__file__).with_name("subject.py")

pytestmark = pytest.mark.workers


@pytest.fixture(params=["process", "none"])
async def host(request, few_plugins, tmp_path, model):
    async with ScratchHost(tmp_path, model, isolation=request.param) as host:
        await host.load(SUBJECT)
        yield host


async def sees(host, *expected):
    with anyio.fail_after(30):
        while not set(expected) <= set(await host.call("subject.seen")):
            await anyio.sleep(0.01)


async def test_methods_take_types_raise_errors_and_use_the_whole_bridge(host, plugins):
    listed, pid = await plugins.listed("subject"), await host.call("subject.pid")
    assert listed["isolation"] == host.isolation
    assert (listed["pid"], pid == os.getpid()) in [(pid, False), (None, True)]

    assert await host.call("subject.typed", point={"x": 1}) == {"x": 2}
    assert (await plugins.error("subject.typed", point={})).kind == "invalid_params"
    error = await plugins.error("subject.fail", bug=False)
    assert (error.kind, error.data["which"], str(error)) == ("not_found", [1], "No such thing.")
    error = await plugins.error("subject.fail", bug=True)
    assert (error.kind, "KeyError" in str(error), "secret" in str(error)) == (
        "internal",
        True,
        False,
    )
    methods = (await host.call("rpc.discover"))["methods"]
    [typed] = [each for each in methods if each["name"] == "subject.typed"]
    assert (typed["description"], typed["x-owner"]) == ("Add one.", "plugin:subject")
    assert [each["name"] for each in typed["params"]] == ["point", "tags"]

    assert await host.call("subject.use_the_rest") == {
        "masked": True,
        "brief": [1, "own\n", True, []],
        "own": ["plugin:subject", "subject", 3],
        "on_the_loop": True,
        "current": True,
        "entered": "in",
    }
    assert (await plugins.error("subject.brief")).kind == "method_not_found"
    assert "size" in (await host.call("plugin.settings", name="subject"))["schema"]["properties"]
    assert "subject" in [each["name"] for each in (await host.call("host.doctor"))["checks"]]
    items = (await host.call("host.resources"))["items"]
    assert {"context", "route", "tool"} <= {
        each["kind"] for each in items if each["site"].startswith(str(SUBJECT))
    }

    async with httpx2.AsyncClient(verify=False, trust_env=False) as http:
        url = (await host.call("http.url"))["url"]
        assert (await http.post(f"{url}/upper", content=b"x" * 300_000)).text == "X" * 300_000

    async with Client(host.home, start=False) as leaving:
        await leaving.call("subject.follow")
        session = await host.session()
        assert (await anext(leaving.notifications()))["params"]["session_id"] == session
    await sees(host, "caller left")


async def test_a_turn_uses_the_runtime_the_tool_and_the_hooks(host, plugins, model):
    session = await host.session(sandbox_mode="danger-full-access")
    asking = asyncio.create_task(plugins.tool("ask", session))
    asked = await host.wait_for(session, "question.asked")
    await host.call("question.respond", question_id=asked["question_id"], answer="yes")
    assert (await asking)["output"] == "yes"
    await host.call("subject.watch", session_id=session)
    calls = [Call("alias", {"text": "héllo"}), Call("context", {"text": "bad"})]
    model.script(calls, "Nearly", "Done")
    result = await host.run("Go.", session, runtime="subject")
    assert (result["status"], result["text"]) == ("completed", "Done!"), result
    allowed, denied = model.requests[-1].tool_results
    assert (allowed, "Not that." in denied) == ("héllo", True)
    assert "From plugin:subject: Go." in model.requests[0].instructions
    finished = (await host.events(session, "tool.finished"))[1]
    assert finished["details"] == {"code": 0, "cwd": str(host.workspace)}
    await sees(host, "tool.delta", "plan.updated", "turn.finished", "call ended")

    shouted = await host.call("command.run", session_id=session, name="shout", text="hi")
    assert shouted["prompt"] == "HI"
    assert (await plugins.tool("private", session))["status"] == "failed"
    await host.call("subject.grant", session_id=session)
    assert (await plugins.tool("private", session))["output"] == "YOURS"

    model.script(hold := Hold("Thinking"))
    turn = asyncio.create_task(host.run("Go.", session, runtime="subject"))
    await anyio.to_thread.run_sync(hold.started.wait)
    await host.call("turn.cancel", session_id=session)
    assert (await turn)["status"] == "aborted"
    assert await anyio.to_thread.run_sync(hold.disconnected.wait, 30)

    assert "session ended" not in await host.call("subject.seen")
    await host.call("session.close", session_id=session)
    await sees(host, "session ended")


async def test_a_provider_streams_and_a_service_is_shared(host, plugins):
    provider = {"base_url": "http://127.0.0.1:1", "wire_api": "echo"}
    await host.call("config.set", key="model_providers.echo", value=provider)
    await host.call("config.set", key="model_provider", value="echo")
    session = await host.session()
    await host.call("subject.watch", session_id=session)
    result = await host.run("Hi.", session)
    assert (result["text"], result["usage"]["input_tokens"]) == ("echo", 7)
    await sees(host, "text.delta")
    assert (await host.run("fail", session))["error_kind"] == "quota"

    await plugins.load("""
        counter = await bridge.require("counter")
        async def ask():
            return [counter.unit, counter.add(1, b=2), await counter.double(b"a") == b"aa"]
        bridge.add_method("demo.ask", ask)
    """)
    for _ in range(2):
        assert await host.call("demo.ask") == ["apples", 3, True]
        await host.call("subject.exclusive")
        await host.call("plugin.reload", name="subject")


@pytest.mark.slow
async def test_a_reload_drains_and_one_that_fails_keeps_the_old_code(host, plugins):
    old = await plugins.load("""
        async def ask():
            await bridge.require("late")
            return "old"
        bridge.add_method("demo.ask", ask)
        bridge.every(3600, print)
    """)
    call = asyncio.create_task(host.call("demo.ask"))
    plugins.write("raise ValueError('no')")
    error = await plugins.error("plugin.reload", name="demo")
    assert str(error).endswith("demo.py:6: ValueError: no")
    plugins.write("bridge.add_method('demo.ask', lambda: 'new')")
    assert (await host.call("plugin.reload", name="demo"))["draining"] == [old["generation"]]
    assert await host.call("demo.ask") == "new"
    items = (await host.call("host.resources"))["items"]
    assert "timer" not in [each["kind"] for each in items if each["owner"] == "plugin:demo"]
    host.bridge().provide("late", object())
    assert await call == "old"
    await plugins.until(draining=[])

    await plugins.unload()
    await plugins.load("bridge.restart_on_reload()\nbridge.add_method('demo.ask', lambda: 'kept')")
    plugins.write("raise ValueError")
    await plugins.error("plugin.reload", name="demo")
    assert await host.call("demo.ask") == "kept"


@pytest.mark.slow
async def test_an_unload_cancels_calls_and_runs_every_disposer(host, plugins, tmp_path):
    await plugins.load(f"""
        async def last():
            os.symlink((await bridge.call("host.info"))["home"], {str(tmp_path / "note")!r})
        bridge.defer(last)
        bridge.defer(lambda: 1 / 0)
        bridge.add_method("demo.ask", lambda: bridge.call("subject.hang"))
    """)
    call = asyncio.create_task(plugins.error("demo.ask"))
    await sees(host, "hanging")
    [problem] = await plugins.unload()
    assert "demo.py:9): ZeroDivisionError" in problem
    assert (await call).kind == "scope_closed"
    assert "cancelled" in await host.call("subject.seen")
    assert (tmp_path / "note").readlink() == host.home
