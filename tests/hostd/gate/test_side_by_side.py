"""Calls of one turn that pass the gate at the same time share no state."""

import anyio

from hostd.sessions.surface import INTERRUPTED
from runtime_bridge import Effects, ToolCall, ToolContext


def run_together(host, *tools):
    async def runtime(turn):
        async with anyio.create_task_group() as calls:
            for tool in tools:
                calls.start_soon(turn.call_tool, ToolCall(tool, tool, "{}"))

    host.bridge("runtime").add_runtime("together", runtime, gated=True, in_process=True)


async def outputs(desk):
    events = await desk.host.events(desk.session)
    return {event["call_id"]: event["output"] for event in events if "output" in event}


async def test_leaving_the_sandbox_holds_only_for_the_approved_call(desk):
    running = {"outside": anyio.Event(), "inside": anyio.Event()}

    async def mode(context: ToolContext) -> str:
        running[context.call_id].set()
        for event in running.values():
            await event.wait()
        return context.limits.mode

    bridge = desk.host.bridge("tools")
    bridge.add_tool("inside", mode)
    bridge.add_tool("outside", mode, inspect=lambda: Effects(escalate=True))
    run_together(desk.host, "outside", "inside")
    async with desk.answering("allow"):
        await desk.host.call("turn.run", session_id=desk.session, input="go", runtime="together")
    assert await outputs(desk) == {"outside": "danger-full-access", "inside": "workspace-write"}


async def test_a_cancelled_turn_tells_the_call_that_ran_from_the_one_that_waited(desk):
    running, asked = anyio.Event(), anyio.Event()

    async def runs() -> str:
        running.set()
        await anyio.sleep_forever()

    bridge = desk.host.bridge("tools")
    bridge.add_tool("runs", runs)
    bridge.add_tool("waits", lambda: "ran", inspect=lambda: Effects("external"))
    bridge.listen("approval.requested", lambda event: asked.set())
    run_together(desk.host, "runs", "waits")
    await desk.host.call("turn.start", session_id=desk.session, input="go", runtime="together")
    await running.wait()
    await asked.wait()
    await desk.host.call("turn.cancel_all")
    ended = await outputs(desk)
    assert ended["runs"] == INTERRUPTED
    assert ended["waits"].startswith("Not run")
