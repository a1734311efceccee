import asyncio
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from hostd.hooks import call_hooks
from runtime_bridge import Effects, HostError, ScopeClosed, Tool, ToolSpec, current_bridge, hookimpl

pytestmark = pytest.mark.off_protocol


async def swallow_cancellation(started):
    started.set()
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


async def test_closing_withdraws_then_cancels_calls_then_unwinds_one_stack(rig):
    bridge, order, running = rig.plugin(), [], anyio.Semaphore(0)

    async def until_cancelled(name: str):
        try:
            running.release()
            await anyio.sleep_forever()
        finally:
            order.append(name)

    @asynccontextmanager
    async def context():
        yield
        order.append("context")

    bridge.add_method("demo.wait", until_cancelled)
    bridge.defer(lambda: order.append("first"))
    bridge.spawn(until_cancelled, "task")
    bridge.child("part").defer(lambda: order.append("child"))
    await bridge.enter(context())
    bridge.defer(lambda: order.append("last"))
    call = asyncio.create_task(rig.host.call("demo.wait", {"name": "call"}))
    await running.acquire()
    await running.acquire()

    bridge.release()
    assert "method" not in rig.kinds()
    assert await bridge.aclose() == []
    assert order == ["call", "last", "context", "child", "task", "first"]
    with pytest.raises(ScopeClosed):
        await call


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(3), asyncio.CancelledError()])
async def test_a_disposer_that_raises_is_named_and_stops_no_other(rig, error):
    bridge, ran = rig.plugin(), []

    def broken():
        raise error

    bridge.defer(lambda: ran.append(1))
    bridge.defer(broken)
    bridge.defer(lambda: ran.append(3))
    [problem] = await bridge.aclose()
    assert ran == [3, 1]
    assert (problem.kind, problem.name) == ("disposer", "broken")
    assert problem.site.startswith(f"{__file__}:")
    assert type(error).__name__ in problem.message


async def test_a_stuck_disposer_and_a_task_that_swallows_cancellation_are_abandoned(rig):
    rig.impatient()
    bridge, ran, started = rig.plugin(), [], anyio.Event()
    bridge.defer(lambda: ran.append("earliest"))
    bridge.child("part").spawn(swallow_cancellation, started)
    bridge.defer(anyio.sleep_forever)
    await started.wait()
    problems = await bridge.aclose()
    assert [problem.name for problem in problems] == ["sleep_forever", "swallow_cancellation"]
    assert all("abandoned" in problem.message for problem in problems)
    assert ran == ["earliest"]


async def test_a_task_that_swallows_cancellation_inside_a_task_group_is_ended_too(rig):
    rig.impatient()
    bridge, started = rig.plugin(), anyio.Event()

    async def nest():
        async with anyio.create_task_group() as group:
            group.start_soon(swallow_cancellation, started)

    bridge.spawn(nest)
    await started.wait()
    assert "nest" in [problem.name for problem in await bridge.aclose()]
    assert rig.items() == []


async def test_all_who_close_wait_for_the_one_teardown_even_if_cancelled(rig):
    bridge, ran, finish = rig.plugin(), [], anyio.Event()

    async def slow():
        await finish.wait()
        ran.append("disposer")

    async def close():
        await bridge.aclose()
        ran.append("closed")

    bridge.defer(slow)
    async with anyio.create_task_group() as group:
        group.start_soon(close)
        group.start_soon(close)
        await anyio.wait_all_tasks_blocked()
        group.cancel_scope.cancel()
        finish.set()
    assert ran == ["disposer", "closed", "closed"]


async def test_a_scope_can_close_itself_from_its_own_task(rig):
    bridge, closed = rig.plugin(), anyio.Event()
    bridge.defer(closed.set)
    bridge.spawn(bridge.aclose)
    await closed.wait()
    assert rig.problems == []


async def test_a_scope_can_be_closed_by_a_call_that_it_made(rig):
    rig.impatient()
    bridge, other, closed = rig.plugin(), rig.plugin("other"), anyio.Event()

    async def close_caller():
        await bridge.aclose()

    other.add_method("other.close", close_caller)
    bridge.defer(closed.set)
    bridge.spawn(bridge.call, "other.close")
    await closed.wait()
    assert rig.problems == []


@pytest.mark.parametrize(
    "write",
    [
        lambda bridge: bridge.add_method("demo.late", lambda: None),
        lambda bridge: bridge.add_tool("late", lambda: None),
        lambda bridge: bridge.add_route("/late", print),
        lambda bridge: bridge.provide("late", object()),
        lambda bridge: bridge.listen("*", print),
        lambda bridge: bridge.spawn(anyio.sleep_forever),
        lambda bridge: bridge.after(1, print),
        lambda bridge: bridge.every(1, print),
        lambda bridge: bridge.child("late"),
        lambda bridge: bridge.require("late"),
        lambda bridge: bridge.enter(anyio.Lock()),
        lambda bridge: bridge.open_process(["true"]),
    ],
)
async def test_a_closing_or_closed_scope_refuses_every_write(rig, write):
    bridge = rig.plugin()
    bridge.defer(lambda: None)
    bridge.release()
    for _ in ("closing", "closed"):
        with pytest.raises(ScopeClosed):
            await write(bridge)
        await bridge.aclose()
    assert rig.items() == []


async def test_a_disposer_that_comes_too_late_runs_at_once(rig):
    bridge, ran = rig.plugin(), anyio.Event()

    async def dispose():
        await anyio.sleep(0.001)
        ran.set()

    await bridge.aclose()
    with pytest.raises(ScopeClosed):
        bridge.defer(dispose)
    await ran.wait()


async def test_a_context_that_finishes_entering_after_the_close_is_left_in_full(rig):
    bridge, arrived, steps = rig.plugin(), anyio.Event(), []

    @asynccontextmanager
    async def connection():
        with anyio.CancelScope(shield=True):
            await arrived.wait()
        yield
        await anyio.sleep(0.001)
        steps.append("said goodbye")

    entering = asyncio.create_task(bridge.enter(connection()))
    await anyio.wait_all_tasks_blocked()
    bridge.release()
    arrived.set()
    with pytest.raises(ScopeClosed):
        await entering
    assert steps == ["said goodbye"]


async def test_the_callers_end_cancels_its_call_and_leaves_the_owner_serving(rig):
    owner, caller = rig.plugin(), rig.plugin("caller")
    started, cancelled = anyio.Event(), anyio.Event()

    async def wait():
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    owner.add_method("demo.wait", wait)
    caller.spawn(caller.call, "demo.wait")
    await started.wait()
    assert await caller.aclose() == []
    assert cancelled.is_set()
    assert rig.kinds() == ["method"]


@pytest.mark.parametrize(
    ("error", "answer"), [(SystemExit(1), RuntimeError), (asyncio.CancelledError(), HostError)]
)
async def test_a_call_that_exits_or_cancels_itself_is_one_error_for_its_caller(rig, error, answer):
    async def leave():
        raise error

    rig.plugin().add_method("demo.leave", leave)
    with pytest.raises(answer):
        await rig.host.call("demo.leave")


async def test_a_failing_task_timer_or_listener_is_reported_and_the_plugin_goes_on(rig):
    bridge, runs = rig.plugin(), anyio.Semaphore(0)

    async def fail(*_):
        runs.release()
        raise ValueError("no")

    bridge.spawn(fail)
    await runs.acquire()
    bridge.listen("notice", fail)
    timer = bridge.every(0.001, fail)
    await runs.acquire()
    await runs.acquire()
    timer.release()
    rig.kernel.emit({"type": "notice"})
    rig.kernel.emit({"type": "notice"})
    await anyio.wait_all_tasks_blocked()
    assert [problem.kind for problem in rig.problems].count("listener") == 2
    assert [problem.kind for problem in rig.problems].count("task") >= 3
    assert not bridge.closed


async def test_code_runs_in_its_owners_context_whoever_calls_it(rig):
    def owner():
        return current_bridge().owner

    bridge, seen = rig.plugin(), []
    rig.host.add_method("host.owner", owner)
    rig.plugin("other").add_method("other.owner", owner)

    async def ask():
        seen.extend([await bridge.call("host.owner"), await bridge.call("other.owner"), owner()])

    await bridge.spawn(ask).wait_ended()
    assert seen == ["host", "plugin:other", "plugin:demo"]


async def test_with_no_context_current_bridge_needs_exactly_one_host(rig, tmp_path):
    assert current_bridge().owner == "host"
    second = type(rig)(tmp_path)
    with pytest.raises(RuntimeError, match="2 Hosts"):
        current_bridge()
    await second.kernel.root.aclose()
    assert current_bridge().owner == "host"


async def test_a_call_into_added_hooks_ends_before_the_stack_unwinds(rig):
    bridge, order, running = rig.plugin(), [], asyncio.Event()

    class Hooks:
        @hookimpl
        async def hostd_doctor(self):
            try:
                running.set()
                await anyio.sleep_forever()
            finally:
                order.append("hook")

    bridge.add_hooks(Hooks())
    bridge.defer(lambda: order.append("database"))
    call = asyncio.create_task(call_hooks(rig.kernel.registry, "hostd_doctor", str))
    await running.wait()
    await bridge.aclose()
    await call
    assert order == ["hook", "database"]


async def test_a_released_listener_hears_no_more_of_its_backlog(rig):
    heard = []
    handle = rig.plugin().listen("notice", lambda event: (heard.append(event), handle.release()))
    for _ in range(3):
        rig.kernel.emit({"type": "notice"})
    await anyio.wait_all_tasks_blocked()
    assert len(heard) == 1


@pytest.mark.parametrize("failure", [asyncio.CancelledError, SystemExit])
async def test_a_listener_that_is_cancelled_from_within_still_gets_the_next_event(rig, failure):
    heard = []

    async def hear(event):
        heard.append(event)
        raise failure

    rig.plugin().listen("notice", hear)
    for _ in range(2):
        rig.kernel.emit({"type": "notice"})
    await anyio.wait_all_tasks_blocked()
    assert (len(heard), len(rig.problems)) == (2, 2)


@pytest.mark.parametrize(
    ("event_type", "advice"),
    [("turn.finish", "turn.finished"), ("tool.*", "tool.started"), ("text.delta", "subscribe")],
)
async def test_listening_for_an_event_that_never_comes_is_refused(rig, event_type, advice):
    with pytest.raises(HostError, match=advice):
        rig.plugin().listen(event_type, print)


async def test_a_plugin_that_falls_behind_is_told_where_to_read_on(rig, monkeypatch):
    monkeypatch.setattr("runtime_bridge._kernel.listeners._MAX_BACKLOG", 3)
    bridge, heard, missed = rig.plugin(), [], []
    bridge.listen("notice", heard.append)
    bridge.listen("events.missed", missed.append)
    events = [
        {"type": "notice", "session_id": session_id, "seq": seq}
        for session_id, seq in [("a", 5), ("b", 2), ("a", 6), ("a", 7)]
    ]
    for event in events:
        rig.kernel.emit(event)
    await anyio.wait_all_tasks_blocked()
    assert heard == events[3:]
    told = {"owner": bridge.owner, "count": 3, "first": events[0], "after": {"a": 4, "b": 1}}
    assert missed == [{"type": "events.missed", **told}]


async def test_a_listener_that_edits_an_event_harms_no_other(rig):
    heard, event = [], {"type": "notice", "text": "a"}
    rig.plugin("greedy").listen("notice", lambda event: event.pop("text"))
    rig.plugin().listen("notice", heard.append)
    rig.kernel.emit(event)
    await anyio.wait_all_tasks_blocked()
    assert heard == [event] == [{"type": "notice", "text": "a"}]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda bridge: bridge.defer(None),
        lambda bridge: bridge.after(1, None),
        lambda bridge: bridge.every(1, None),
        lambda bridge: bridge.spawn(None),
        lambda bridge: bridge.listen("notice", None),
        lambda bridge: bridge.add_method("demo.ask", None),
        lambda bridge: bridge.add_runtime("demo", None),
        lambda bridge: bridge.add_route("/demo", None),
    ],
)
async def test_a_result_in_place_of_a_function_is_refused_at_once(rig, mistake):
    with pytest.raises(TypeError, match="takes a function"):
        mistake(rig.plugin())
    assert rig.kinds() == []


async def test_an_inspection_that_the_gate_would_never_see_is_refused(rig):
    tool = Tool(ToolSpec("send", "", {}), print, print)
    with pytest.raises(TypeError, match="own inspect"):
        rig.plugin().add_tool("send", tool, inspect=lambda: Effects("external"))


async def test_a_sessions_bridge_has_no_folder_for_plugins_to_collide_in(rig):
    with pytest.raises(RuntimeError, match="hostd_setup"):
        _ = rig.host.child("session").data_dir


async def test_a_timer_that_closes_its_own_scope_starts_nothing_in_it(rig):
    bridge, fired, ran = rig.plugin().child("brief"), anyio.Event(), []

    async def later():
        ran.append(True)

    def close():
        bridge.release()
        fired.set()
        return later()

    bridge.after(0, close)
    await fired.wait()
    await anyio.wait_all_tasks_blocked()
    assert not ran
