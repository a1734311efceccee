"""Sub-agents: child sessions that do part of a turn's work, each with its own context.

The Host applies the parent's policy and budget to a child. This plugin only starts children and
waits for them.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import anyio
from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import Event, HostError, RuntimeBridge, ToolContext, ToolOutput, hookimpl, spill

MAX_TASKS = 8
HEADING_ROOM = 32

Tasks = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(min_length=1, max_length=MAX_TASKS, description="One whole, separate task each."),
]


class Settings(BaseModel):
    """The table `[plugins.subagents]`."""

    model_config = ConfigDict(extra="forbid")

    max_depth: int = Field(2, ge=0, description="How deep sub-agents may nest.")
    max_running: int | None = Field(None, ge=0, description="How many one session may run at once.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    spawner = Spawner(bridge.settings(Settings))
    bridge.add_tool("spawn_agents", spawner.spawn_agents, while_planning=True)


class Spawner:
    """The `spawn_agents` tool, with the limits on it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running = Counter[str]()
        """By the id of the root session."""

    async def spawn_agents(
        self,
        context: ToolContext,
        tasks: Tasks,
        agent: Annotated[str | None, Field(description="A named agent. Default: like you.")] = None,
    ) -> ToolOutput:
        """Give tasks to sub-agents, which run side by side in this folder, and get their answers.

        A sub-agent sees none of this conversation. Never let two of them edit one file.
        """
        line = await _lineage(context.bridge, context.session_id)
        if len(line) > (depth := self._settings.max_depth):
            raise HostError(f"Sub-agents nest only {depth} deep. Do this task yourself.")
        with self._places(line[-1]["session_id"], len(tasks)):
            return await _delegate(context, line[0], tasks, agent)

    @contextmanager
    def _places(self, root: str, count: int) -> Iterator[None]:
        limit, running = self._settings.max_running, self._running[root]
        if limit is not None and running + count > limit:
            raise HostError(
                f"Only {limit} sub-agents may run at once, and {running} are running."
                " Give fewer tasks, or do them yourself."
            )
        self._running[root] += count
        try:
            yield
        finally:
            self._running -= Counter({root: count})


async def _delegate(
    context: ToolContext, parent: Event, tasks: list[str], agent: str | None
) -> ToolOutput:
    bridge = context.bridge
    inherited = ("agent", "runtime", "model") if agent is None else ()
    settings = {name: parent[name] for name in ("cwd", "approvals", *inherited)}
    settings = {"agent": agent, **settings, "parent": context.session_id}

    results: dict[str, Event] = {}

    async def work(number: int, session_id: str, task: str) -> None:
        results[session_id] = await _run(context, number, session_id, task)

    if context.resumed_state:
        children = list(context.resumed_state["children"])
    else:
        children = [(await bridge.call("session.create", settings))["session_id"] for _ in tasks]
    context.allow_restart({"children": children})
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


async def _lineage(bridge: RuntimeBridge, session_id: str) -> list[Event]:
    """A session and those above it, the root last."""
    line = [await bridge.call("session.get", {"session_id": session_id})]
    while parent := line[-1]["parent"]:
        line.append(await bridge.call("session.get", {"session_id": parent}))
    return line


async def _run(context: ToolContext, number: int, session_id: str, task: str) -> Event:
    def show(event: Event) -> None:
        if event["type"] == "tool.started":
            context.progress(f"[{number}] {event['tool']}\n")

    child = {"session_id": session_id}
    context.bridge.defer(lambda: context.bridge.call("session.close", child))
    try:
        await context.bridge.subscribe("session.subscribe", child, show)
        if context.resumed_state:
            for turn_id in (await context.bridge.call("session.get", child))["turns"]:
                return dict(await context.bridge.call("turn.wait", child | {"turn_id": turn_id}))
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
    marker = f"\n[... {spill(context.temp_dir, body)} ...]\n"
    half = max(0, share - len(marker)) // 2
    return body[:half] + marker + body[len(body) - half :]
