import errno
import os
from functools import partial

import anyio
import pytest

from hostd.client import RpcError
from hostd.testing import Call, Hold, ScratchHost
from runtime_bridge import HostError, Message, ScopeClosed, Text, hookimpl


async def start_held(host, model, session, hold=None):
    model.script(hold := hold or Hold("so far"))
    await host.call("turn.start", session_id=session, input="go")
    await anyio.to_thread.run_sync(hold.started.wait)
    return hold


def add_waiting_tool(host):
    running = anyio.Event()

    async def wait():
        running.set()
        await anyio.sleep_forever()

    bridge = host.bridge()
    bridge.add_tool("wait", wait)
    return bridge, running


async def test_a_turn_is_logged_in_order_and_the_next_one_sees_it(host, model):
    host.bridge().add_tool("peek", lambda: "secret-7")
    model.script(Call("peek"), "first", "second")
    session = await host.session()
    result = await host.run("one", session)
    assert (result["status"], result["text"], result["error"]) == ("completed", "first", None)
    events = await host.events(session)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["type"] for event in events] == [
        *("session.created", "turn.started", "message", "message"),
        *("tool.started", "tool.finished", "message", "turn.finished"),
    ]
    assert {event["turn_id"] for event in events[1:]} == {result["turn_id"]}
    await host.run("two", session)
    assert model.requests[-1].tool_results == ["secret-7"]
    assert model.requests[-1].instructions == model.requests[0].instructions


async def test_a_session_has_one_turn_at_a_time(host, model):
    await start_held(host, model, session := await host.session())
    for method, params in (("turn.run", {"input": "again"}), ("session.compact", {})):
        with pytest.raises(RpcError) as refused:
            await host.call(method, session_id=session, **params)
        assert refused.value.kind == "busy"


async def test_cancelling_twice_ends_the_turn_once_and_reaches_the_provider(host, model):
    hold = await start_held(host, model, session := await host.session())
    await host.call("turn.cancel", session_id=session)
    await host.call("turn.cancel", session_id=session)
    await anyio.to_thread.run_sync(hold.disconnected.wait)
    await host.wait_for(session, "turn.finished")
    assert await host.call("turn.cancel", session_id=session) == {"cancelled": False}
    assert [end["status"] for end in await host.events(session, "turn.finished")] == ["aborted"]


async def test_cancelling_in_a_tool_interrupts_it_and_leaves_a_valid_history(host, model):
    _, running = add_waiting_tool(host)
    model.script([Call("wait", call_id="a"), Call("wait", call_id="b")], "next")
    await host.call("turn.start", session_id=(session := await host.session()), input="go")
    await running.wait()
    await host.call("turn.cancel", session_id=session)
    await host.wait_for(session, "turn.finished")
    assert [end["status"] for end in await host.events(session, "tool.finished")] == ["interrupted"]
    assert (await host.run("and now?", session))["text"] == "next"
    first, second = model.requests[-1].tool_results
    assert first.startswith("Interrupted")
    assert second.startswith("Not run")


async def test_unloading_a_tool_s_plugin_ends_the_call_but_not_the_turn(host, model):
    bridge, running = add_waiting_tool(host)
    model.script(Call("wait"), "went on")
    await host.call("turn.start", session_id=(session := await host.session()), input="go")
    await running.wait()
    await bridge.aclose()
    assert (await host.wait_for(session, "turn.finished"))["text"] == "went on"


async def test_steering_reaches_the_model_and_is_kept_if_the_turn_is_cancelled(host, model):
    hold = await start_held(host, model, session := await host.session())
    model.script("steered")
    await host.call("turn.steer", session_id=session, input="use tabs")
    hold.release()
    finished = await host.wait_for(session, "turn.finished")
    assert (finished["text"], model.requests[-1].last_user) == ("steered", "use tabs")

    await start_held(host, model, session)
    await host.call("turn.steer", session_id=session, input="never read")
    await host.call("turn.cancel", session_id=session)
    await host.wait_for(session, "turn.finished", after=finished["seq"])
    assert (await host.events(session, "message"))[-1]["text"] == "never read"
    with pytest.raises(RpcError, match="No turn is running"):
        await host.call("turn.steer", session_id=session, input="late")


async def test_steering_that_is_sent_again_with_its_id_arrives_once(host, model):
    hold = await start_held(host, model, session := await host.session())
    model.script("steered")
    steer = partial(host.call, "turn.steer", session_id=session, input="tabs", message_id="m1")
    first = await steer()
    assert await steer() == first
    await steer(message_id="m2")
    hold.release()
    await host.wait_for(session, "turn.finished")
    await host.call("session.close", session_id=session)
    assert await steer() == first
    said = [each["text"] for each in await host.events(session, "message")]
    assert said.count("tabs") == 2


async def test_a_runtime_that_swallows_cancellation_still_gets_one_end(tmp_path, model):
    entered, turns = anyio.Event(), []

    async def stubborn(turn):
        turns.append(turn)
        entered.set()
        with anyio.CancelScope(shield=True):
            await anyio.sleep_forever()

    async with ScratchHost(tmp_path, model, deadline=0.3) as host:
        host.bridge().add_runtime("stubborn", stubborn)
        session = await host.session(runtime="stubborn")
        await host.call("turn.start", session_id=session, input="go")
        await entered.wait()
        await host.call("turn.cancel", session_id=session)
        assert (await host.wait_for(session, "turn.finished"))["status"] == "aborted"
        with pytest.raises(ScopeClosed):
            turns[0].emit(Message("assistant", (Text("too late"),)))
        assert (await host.events(session))[-1]["type"] == "turn.finished"


async def test_a_failing_runtime_or_hook_fails_the_turn_with_its_cause(host):
    class Hooks:
        @hookimpl
        def hostd_before_turn(self, turn):
            if turn.input.text == "forbidden":
                raise HostError("Not on a Friday.")

    async def broken(turn):
        raise KeyError("oops")

    bridge = host.bridge()
    bridge.add_runtime("broken", broken)
    bridge.add_hooks(Hooks())
    for runtime, text, cause in [
        ("broken", "go", "KeyError"),
        ("broken", "forbidden", "Friday"),
        ("missing", "go", "native"),
    ]:
        result = await host.run(text, runtime=runtime)
        assert result["status"] == "failed"
        assert cause in result["error"]


async def test_stopping_the_host_aborts_the_turn_and_the_session_goes_on_after(tmp_path, model):
    host = ScratchHost(tmp_path, model)
    async with host:
        await start_held(host, model, session := await host.session())
    async with host:
        model.script("again")
        assert (await host.run("more", session))["text"] == "again"
        ends = await host.events(session, "turn.finished")
        assert [end["status"] for end in ends] == ["aborted", "completed"]


async def test_a_full_disk_fails_the_turn_runs_no_tool_and_damages_nothing(
    host, model, monkeypatch
):
    ran, write, room = [], os.write, [None]

    def write_while_there_is_room(descriptor, data):
        if room[0] is None or (b'"seq"' not in bytes(data[:9]) and room[0]):
            return write(descriptor, data)
        if not room[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written, room[0] = write(descriptor, data[: room[0]]), 0
        return written

    def fill_the_disk(request):
        room[0] = 20
        return Call("act")

    host.bridge().add_tool("act", lambda: ran.append(1))
    session = await host.session()
    model.script(fill_the_disk, "recovered")
    with monkeypatch.context() as patched:
        patched.setattr(os, "write", write_while_there_is_room)
        result = await host.run("go", session)
    assert (result["status"], ran) == ("failed", [])
    assert "No space left" in result["error"]
    assert (await host.run("again", session))["text"] == "recovered"
    await host.call("session.close", session_id=session)
    assert (await host.call("session.get", session_id=session))["damage"] == []
    ends = await host.events(session, "turn.finished")
    assert [end["status"] for end in ends] == ["failed", "completed"]


async def test_a_call_outside_a_turn_is_logged_but_stays_off_the_surface(host, model):
    host.bridge().add_tool("peek", lambda: "secret-7")
    session = await host.session()
    result = await host.call("tool.call", session_id=session, name="peek", arguments={})
    assert (result["status"], result["output"]) == ("completed", "secret-7")
    model.script("ok")
    await host.run("go", session)
    assert "secret-7" not in model.requests[0].text
    assert len(await host.events(session, "tool.finished")) == 1


async def test_the_client_s_environment_applies_without_its_keys_and_is_never_stored(host):
    env = {"PATH": os.defpath, "COLOUR": "mauve-7", "OPENAI_API_KEY": "sk-" + "k" * 20}
    session = await host.session(env=env | {"PLAIN": "unseen-9"}, sandbox_mode="danger-full-access")
    await host.call("session.close", session_id=await host.session())
    arguments = {"command": "echo $COLOUR/$OPENAI_API_KEY/"}
    result = await host.call("tool.call", session_id=session, name="shell", arguments=arguments)
    assert result["output"].strip() == "mauve-7//"
    stored = b"".join(path.read_bytes() for path in host.home.rglob("*") if path.is_file())
    assert b"unseen-9" not in stored


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"cwd": "relative"}, "absolute path"),
        ({"cwd": "/no/such/folder"}, "exists"),
        ({"session_id": "../escape"}, "session id"),
        ({"agent": "nobody"}, "no agent"),
        ({"sandbox_mode": "loose"}, "workspace-write"),
    ],
)
async def test_a_bad_session_is_refused_with_its_cause(host, params, cause):
    with pytest.raises(RpcError, match=cause):
        await host.session(**params)
    assert await host.call("session.list") == {"sessions": []}


async def test_idle_sessions_leave_memory_and_come_back_whole(host, model, monkeypatch):
    monkeypatch.setattr("hostd.sessions.store.MAX_IDLE_SESSIONS", 4)
    model.default = "ok"
    await host.run("remember mauve", first := await host.session())
    for _ in range(20):
        await host.session()
    items = (await host.call("host.resources"))["items"]
    assert sum(item["name"].startswith("session:") for item in items) <= 8
    await host.run("what?", first)
    assert "remember mauve" in model.requests[-1].text


async def test_instructions_come_from_the_home_and_from_the_root_down(host, model):
    deep = host.workspace / "a" / "b"
    deep.mkdir(parents=True)
    (host.workspace / ".git/objects").mkdir(parents=True)
    (host.workspace.parent / "AGENTS.md").write_text("ABOVE")
    (host.home / "AGENTS.md").write_text("HOME-NOTE")
    (host.workspace / "AGENTS.md").write_bytes("\ufeffROOT-NOTE\r\n".encode())
    (host.workspace / "CLAUDE.md").write_text("SHADOWED")
    (deep / "CLAUDE.md").write_text("DEEP-NOTE", "utf-16")
    model.script("ok")
    await host.run("go", await host.session(cwd=str(deep)))
    text = model.requests[0].instructions
    assert 0 < text.index("HOME-NOTE") < text.index("\nROOT-NOTE\n") < text.index("DEEP-NOTE")
    assert "ABOVE" not in text
    assert "SHADOWED" not in text


async def test_a_turn_can_follow_a_cancel_at_once(host, model):
    cleaning, cleaned = anyio.Event(), anyio.Event()

    async def slow_to_end(turn):
        turn.bridge.defer(cleaned.wait)
        cleaning.set()
        await anyio.sleep_forever()

    async def finish_cleaning():
        await host.call("host.info")  # by its answer, the request before it has begun
        cleaned.set()

    host.bridge().add_runtime("slow", slow_to_end)
    model.script("next")
    await host.call(
        "turn.start", session_id=(session := await host.session()), input="a", runtime="slow"
    )
    await cleaning.wait()
    await host.call("turn.cancel", session_id=session)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(finish_cleaning)
        assert (await host.run("b", session))["text"] == "next"


async def test_steering_that_comes_too_late_is_refused_not_left_unanswered(host):
    bridge, outcomes, steered = host.bridge(), [], anyio.Event()

    async def steer(session):
        try:
            outcomes.append(
                await bridge.call("turn.steer", {"session_id": session, "input": "late"})
            )
        except HostError as error:
            outcomes.append(error.kind)
        finally:
            steered.set()

    async def runtime(turn):
        bridge.spawn(steer, turn.session_id)

    bridge.add_runtime("brief", runtime)
    await host.run("go", runtime="brief")
    await steered.wait()
    assert outcomes == ["no_turn"]


@pytest.mark.parametrize("value", ["1e999", "[" * 400 + "]" * 400], ids=["huge", "deep"])
async def test_arguments_that_no_log_could_hold_fail_only_their_call(host, model, value):
    host.bridge().add_tool("act", lambda what: "acted")
    model.script(Call("act", f'{{"what": {value}}}'), "went on")
    session = await host.session(env={"SOME_TOKEN": "long enough to be masked"})
    assert (await host.run("go", session))["text"] == "went on"
    assert [end["status"] for end in await host.events(session, "tool.finished")] == ["failed"]


@pytest.mark.parametrize(("budget", "expected"), [(0, False), (10**15, True)])
async def test_any_budget_for_instructions_works(host, model, budget, expected):
    (host.workspace / "AGENTS.md").write_text("Be kind.")
    await host.call("config.set", key="project_doc_max_bytes", value=budget)
    model.script("ok")
    assert (await host.run("go"))["text"] == "ok"
    assert ("Instructions from" in model.requests[0].instructions) is expected
