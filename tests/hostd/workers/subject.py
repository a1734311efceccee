"""A plugin that uses every part of the bridge. It must behave alike in the Host and in a worker."""

import asyncio
import os
import threading
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import anyio
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

import runtime_bridge as api
from runtime_bridge import RuntimeBridge, hookimpl
from runtime_bridge._worker.remote import members_of

seen = []


class Settings(BaseModel):
    size: int = 3


class Point(BaseModel):
    x: int


class Echo(api.Provider):
    async def complete(self, request, on_delta):
        for piece in ("ec", "ho"):
            on_delta(api.TextDelta(piece))
        if request.surface[-1].text == "fail":
            raise api.ModelError("quota", "No credit.")
        message = api.Message("assistant", (api.Text("echo"),))
        return api.ModelResponse(message, usage=api.Usage(input_tokens=7))


class Counter:
    unit = "apples"

    def add(self, a, b):
        return a + b

    async def double(self, value):
        return value * 2


class Hooks:
    @hookimpl
    def hostd_instructions(self, turn, bridge):
        return f"From {bridge.owner}: {turn.input.text}"

    @hookimpl
    def hostd_resolve_call(self, call):
        return replace(call, name="context") if call.name == "alias" else None

    @hookimpl
    def hostd_after_turn(self, turn):
        return "Once more." if turn.answer == "Nearly!" else None

    @hookimpl
    async def hostd_doctor(self):
        return [api.Check("subject", "ok", "fine")]


class Filter:
    @hookimpl
    def hostd_after_call(self, output, context):
        return replace(output, text=output.text.upper()) if context.session_id else None


@hookimpl
def hostd_verdict(action):
    return api.Verdict("deny", "Not that.") if action.arguments.get("text") == "bad" else None


def read_all(value, interface):
    """Read each property, so that one which cannot cross fails the call."""
    names = [name for name, kind in members_of(interface).items() if kind == "value"]
    return {name: getattr(value, name) for name in names}


async def use_context(context: api.ToolContext, text: str = "") -> api.ToolOutput:
    assert isinstance(read_all(context, api.ToolContext)["limits"], api.Limits)
    context.progress("working")
    context.emit(api.PlanUpdated((api.PlanStep("Work", "completed"),)))
    context.bridge.defer(lambda: seen.append("call ended"))
    context.session_bridge.child("kept").defer(lambda: seen.append("session ended"))
    async with await context.open_process(["cat"], stdin="pipe") as process:
        with anyio.move_on_after(0.01):
            await process.stdout.receive()
        await process.stdin.send(text.encode())
        await process.stdin.aclose()
        output = b"".join([chunk async for chunk in process.stdout])
        details = {"code": await process.wait(), "cwd": context.cwd}
    return api.ToolOutput(output.decode(), details=details)


async def ask(context: api.ToolContext) -> str:
    return await context.ask("Anybody?", ["yes"]) or "nobody"


async def run_turn(turn: api.Turn) -> None:
    assert read_all(turn, api.Turn)["surface"][-1].text == turn.input.text
    assert "context" in [spec.name for spec in turn.tools()]
    assert (await turn.route()).model == "scripted"
    assert not turn.opens_sandbox("shell", api.Effects("command", command="ls"))
    assert (await turn.authorize("own", "look", {}, api.Effects())).allowed
    while (reply := await turn.ask_model(turn.instructions)).calls:
        await turn.call_tool(reply.calls[0])
        await turn.call_tools(reply.calls[1:])
    turn.emit(api.Message("assistant", (api.Text(f"{reply.text}!"),)))
    assert not turn.take_steering()


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    async def typed(point: Point, caller: api.Caller, tags: tuple[str, ...] = ()) -> Point:
        """Add one."""
        read_all(caller, api.Caller)
        return Point(x=point.x + 1)

    def fail(bug: bool) -> None:
        raise KeyError("secret") if bug else api.NotFound("No such thing.", which=[1])

    async def hang() -> None:
        try:
            seen.append("hanging")
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await bridge.call("host.info")
                seen.append("cancelled")

    def follow(caller: api.Caller) -> None:
        caller.bridge.listen("session.created", lambda event: caller.notify("made", event))
        caller.bridge.defer(lambda: seen.append("caller left"))

    async def use_the_rest() -> dict:
        credentials, policy = await bridge.require("credentials"), await bridge.require("policy")
        credentials.set("SUBJECT_KEY", "a-long-secret-value")
        async with bridge.child("part") as part:
            part.add_method("subject.brief", lambda: 1)
            brief = await bridge.call("subject.brief")
            process = await part.open_process(["echo", "own"])
            line = await process.stdout.receive()
            fired = [anyio.Event() for _ in range(3)]
            part.after(0, fired[0].set)
            part.every(0.001, fired[1].set)
            part.spawn(fired[2].set)
            for event in fired:
                await event.wait()
        (short := bridge.child("short")).release()
        bridge.log.info("used", where=Path("/"))
        thread = await anyio.to_thread.run_sync(bridge.call_from_thread, threading.get_ident)
        return {
            "masked": "secret" not in policy.mask(credentials.get("SUBJECT_KEY")),
            "brief": (brief, line.decode(), part.closed, await short.aclose()),
            "own": (bridge.owner, bridge.data_dir.name, bridge.settings(Settings).size),
            "on_the_loop": await asyncio.wrap_future(thread) == threading.get_ident(),
            "current": api.current_bridge().generation == bridge.generation,
            "entered": await bridge.enter(nullcontext("in")),
        }

    async def watch(session_id: str) -> None:
        await bridge.subscribe("session.subscribe", {"session_id": session_id}, note)

    def note(event):
        seen.append(event["type"])

    async def route(request):
        return PlainTextResponse((await request.body()).upper())

    only = set()
    private = api.Tool(
        api.ToolSpec("private", "For some sessions.", {"type": "object"}),
        lambda arguments, context: asyncio.sleep(0, api.ToolOutput("yours")),
        lambda arguments, context: asyncio.sleep(0, api.Effects()),
        sessions=only,
    )
    for function in (typed, fail, hang, follow, use_the_rest, watch):
        bridge.add_method(f"subject.{function.__name__}", function)
    bridge.add_method("subject.seen", lambda: seen)
    bridge.add_method("subject.pid", os.getpid)
    bridge.add_method("subject.grant", lambda session_id: only.add(session_id))
    bridge.add_method("subject.exclusive", bridge.restart_on_reload)
    bridge.add_tool("context", use_context)
    bridge.add_tool("ask", ask)
    bridge.add_tool("private", private)
    bridge.add_command("shout", lambda text: api.Prompt(text.upper()))
    bridge.add_route("/upper", route)
    bridge.add_runtime("subject", run_turn, gated=True, in_process=True)
    bridge.add_provider("echo", Echo())
    bridge.add_hooks(Hooks())
    bridge.add_hooks(Filter(), sessions=only)
    bridge.provide("counter", Counter())
    bridge.listen("turn.finished", note)
