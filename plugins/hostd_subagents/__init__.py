"""Sub-agents: child sessions that do part of a turn's work, each with its own context.

The Host applies the parent's policy and budget to a child. This plugin only starts children and
waits for them.
"""

import os
import tempfile
from typing import Annotated

import anyio
from pydantic import Field

from runtime_bridge import Event, HostError, RuntimeBridge, ToolContext, ToolOutput, hookimpl

MAX_TASKS = 8
MAX_DEPTH = 2
HEADING_ROOM = 32

Tasks = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(min_length=1, max_length=MAX_TASKS, description="One whole, separate task each."),
]


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    bridge.add_tool("spawn_agents", spawn_agents, while_planning=True)


async def spawn_agents(
    context: ToolContext,
    tasks: Tasks,
    agent: Annotated[str | None, Field(description="A named agent. Default: like you.")] = None,
) -> ToolOutput:
    """Give tasks to sub-agents, which run side by side in this folder, and get their answers.

    A sub-agent sees none of this conversation. Never let two of them edit one file.
    """
    bridge = context.bridge
    parent = await bridge.call("session.get", {"session_id": context.session_id})
    if await _depth(bridge, parent) >= MAX_DEPTH:
        raise HostError(f"Sub-agents nest only {MAX_DEPTH} deep. Do this task yourself.")
    inherited = ("agent", "runtime", "model") if agent is None else ()
    settings = {name: parent[name] for name in ("cwd", "approvals", *inherited)}
    settings = {"agent": agent, **settings, "parent": context.session_id}

    results: dict[str, Event] = {}

    async def work(number: int, session_id: str, task: str) -> None:
        results[session_id] = await _run(context, number, session_id, task)

    children = [(await bridge.call("session.create", settings))["session_id"] for _ in tasks]
    async with anyio.create_task_group() as group:
        for number, (session_id, task) in enumerate(zip(children, tasks, strict=True), 1):
            group.start_soon(work, number, session_id, task)
    bodies = [_body(results[child]) for child in children]
    share = _share(bodies, context.output_limit - HEADING_ROOM * len(children))
    reports = [
        f"## Sub-agent {number}: {results[child]['status']}\n{_shortened(share, body, context)}"
        for number, (child, body) in enumerate(zip(children, bodies, strict=True), 1)
    ]
    return ToolOutput(
        "\n\n".join(reports),
        failed=all(result["status"] != "completed" for result in results.values()),
        details={"sessions": children},
    )


async def _depth(bridge: RuntimeBridge, session: Event) -> int:
    depth = 0
    while session["parent"] and depth < MAX_DEPTH:
        session = await bridge.call("session.get", {"session_id": session["parent"]})
        depth += 1
    return depth


async def _run(context: ToolContext, number: int, session_id: str, task: str) -> Event:
    def show(event: Event) -> None:
        if event["type"] == "tool.started":
            context.progress(f"[{number}] {event['tool']}\n")

    child = {"session_id": session_id}
    context.bridge.defer(lambda: context.bridge.call("session.close", child))
    try:
        await context.bridge.subscribe("session.subscribe", child, show)
        return dict(await context.bridge.call("turn.run", child | {"input": task}))
    except HostError as error:
        return {"status": "failed", "error": str(error), "text": ""}


def _body(result: Event) -> str:
    return "\n".join(filter(None, (result["error"], result["text"]))) or "[no answer]"


def _share(bodies: list[str], room: int) -> int:
    """Return the length to which long answers are cut, so that all of them fit in `room`.

    Cutting the whole report instead would drop the answers in its middle.
    """
    lengths = sorted(map(len, bodies), reverse=True)
    while len(lengths) > 1 and lengths[-1] <= room // len(lengths):
        room -= lengths.pop()
    return room // len(lengths)


def _shortened(share: int, body: str, context: ToolContext) -> str:
    """Shorten an answer to `share` characters, and save the full text to a file."""
    if len(body) <= share or context.results_filtered:
        return body
    try:
        descriptor, path = tempfile.mkstemp(".md", "answer-", context.temp_dir)
        with os.fdopen(descriptor, "wb") as file:
            file.write(body.encode(errors="replace"))
        marker = f"\n[... the whole answer is in {path} ...]\n"
    except OSError as error:
        marker = f"\n[... the whole answer could not be saved: {error.strerror} ...]\n"
    half = max(0, share - len(marker)) // 2
    return body[:half] + marker + body[len(body) - half :]
