"""The `Turn` that a runtime works with: its view of the session, and its way to act on it."""

import asyncio
import itertools
import math
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from runtime_bridge import (
    Authorization,
    Effects,
    Event,
    HostError,
    Message,
    ModelError,
    ModelRequest,
    ModelRoute,
    PlanUpdated,
    Progress,
    ReasoningDelta,
    Retrying,
    RuntimeBridge,
    ScopeClosed,
    SurfaceItem,
    Text,
    TextDelta,
    ToolCall,
    ToolDelta,
    ToolFinished,
    ToolResult,
    ToolSpec,
    ToolStarted,
    TurnEvent,
    Usage,
)

from ..config.schema import DEFAULT_RUNTIME
from ..gate.call_environment import COMPACT_OUTPUT_LIMIT, Terms
from ..hooks import call_hooks
from ..sessions import observations
from ..sessions.codec import encode_item
from .compaction import NEAR_WINDOW, Compaction, estimate_tokens
from .instructions import project_notes, prompt
from .settings import Setup

SMALL_WINDOW = 16_384
SMALL_WINDOW_NOTES = 2_000
MAX_COMPACTIONS = 4


class TurnHandle:
    def __init__(
        self, setup: Setup, terms: Terms, message: Message, runtime: str, model: str | None
    ) -> None:
        assert terms.turn_id
        self.id = terms.turn_id
        self.session_id = terms.session.id
        self.cwd = terms.cwd
        self.env = terms.env
        self.limits = terms.limits
        self.approval_policy = terms.approval_policy
        self.bridge = RuntimeBridge(terms.scope)
        self.session_bridge = RuntimeBridge(terms.session.scope)
        self.input = message
        self.runtime = runtime
        self.gated = False
        self.model = model
        self.instructions = ""
        self.compact = False

        self.terms = terms
        self.answer = ""
        self.usage = Usage()
        self.window_used = terms.session.state.window_used
        self.steering: list[Message] = []

        self._setup = setup
        self._session = terms.session
        self._measured_items = len(self.surface) if self.window_used else 0
        self._route: ModelRoute | None = None
        self._steered = asyncio.Event()
        self._partial_text: list[str] = []
        self._closed = False
        self._text_delta = terms.event("text.delta")
        self._reasoning_delta = terms.event("reasoning.delta")

    @property
    def surface(self) -> Sequence[SurfaceItem]:
        return self._session.surface.items

    @property
    def temp_dir(self) -> Path:
        return self._session.temp_dir()

    async def route(self) -> ModelRoute:
        if self._route is None:
            self._route, _ = await self._setup.route(self._session)
        return self._route

    def tools(self) -> Sequence[ToolSpec]:
        tools = self._setup.gate.tools(self.terms)
        return [t.spec for t in tools if not t.deferred and (t.essential or not self.compact)]

    def take_steering(self) -> Sequence[Message]:
        taken = []
        while self.steering:
            self.emit(self.steering[0])
            taken.append(self.steering.pop(0))
        self._steered.clear()
        return taken

    async def wait_for_steering(self) -> None:
        await self._steered.wait()

    def emit(self, event: TurnEvent) -> None:
        if self._closed:
            raise ScopeClosed(f"{self.id} has finished")
        match event:
            case TextDelta(text):
                self._partial_text.append(text)
                self._session.stream(self._text_delta, text)
            case ReasoningDelta(text):
                self._session.stream(self._reasoning_delta, text)
            case ToolDelta(call_id, text):
                self.terms.stream(call_id, text)
            case Progress():
                self._session.live(self.terms.event("progress", **asdict(event)))
            case Retrying():
                self._partial_text.clear()
                self._session.live(self.terms.event("model.retrying", **asdict(event)))
            case Usage():
                self._spend(event)
                self.window_used = event.input_tokens + event.output_tokens
                self._measured_items = self._length_up_to_last_reply() if self.window_used else 0
            case _:
                self._log(event)

    async def ask_model(self, instructions: str) -> Message:
        if self.terms.meter:
            self.terms.meter.check()
        route = await self.route()
        await self._compact_if_near_window(route)
        for attempt in itertools.count(1):
            request = ModelRequest(
                route, instructions, self.surface, tools=self.tools(), cache_key=self.session_id
            )
            try:
                response = await self._setup.models.complete(request, self.emit)
                break
            except ModelError as error:
                too_long = error.kind == "window_exceeded" and attempt <= MAX_COMPACTIONS
                if not (too_long and await self.make_room()):
                    raise
        self.emit(response.message)
        self.emit(response.usage)
        return replace(response.message, truncated=response.truncated)

    async def make_room(self) -> bool:
        return await self._compact(await self.route(), refused=True)

    async def call_tool(self, call: ToolCall) -> ToolResult:
        if not self._session.surface.awaits(call.call_id):
            self.emit(Message("assistant", calls=(call,)))
        return await self._setup.gate.call(self.terms, call)

    def opens_sandbox(self, tool: str, effects: Effects) -> bool:
        return self._setup.gate.opens_sandbox(self.terms, self.terms.action("", tool, {}, effects))

    async def authorize(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Authorization:
        action = self.terms.action(call_id, tool, arguments, effects)
        return await self._setup.gate.authorize(self.terms, action)

    # The Host's side

    async def prepare(self) -> None:
        if route := await self._route_in_use():
            self.compact = (route.context_window or math.inf) <= SMALL_WINDOW
            await self._compact_if_near_window(route)
        if self.compact:
            self.terms.output_limit = COMPACT_OUTPUT_LIMIT
        self.instructions = "\n\n".join(dict.fromkeys(filter(None, await self._instructions())))

    def steer(self, message: Message) -> None:
        self.steering.append(message)
        self._steered.set()

    def close(self, *, keep_partial_text: bool) -> list[Event]:
        """Refuse further events, and return those that keep what would otherwise be lost."""
        self._closed = True
        unsaid = list(self.steering)
        if keep_partial_text and (text := self.terms.mask.cut_off("".join(self._partial_text))):
            self.answer = text
            unsaid.insert(0, Message("assistant", (Text(text),)))
        return [self.terms.event("message", **encode_item(message)) for message in unsaid]

    async def _route_in_use(self) -> ModelRoute | None:
        """None where the runtime may have a model of its own. If it has not, it gets the error."""
        with suppress(HostError):
            route = await self.route()
            by_default = route.provider == "local" and not self._setup.config.current.model_provider
            return None if by_default and self.runtime != DEFAULT_RUNTIME else route
        return None

    def _log(self, event: Message | PlanUpdated | ToolStarted | ToolFinished) -> None:
        gate, terms = self._setup.gate, self.terms
        match event:
            case Message():
                terms.record("message", **encode_item(event))
                if event.role == "assistant":
                    self.answer = event.text or self.answer
                    self._partial_text.clear()
            case PlanUpdated():
                terms.record("plan.updated", **asdict(event))
            case ToolStarted(call_id, tool, arguments, effects, card_only=card_only):
                card = gate.observe_start(terms, terms.action(call_id, tool, arguments, effects))
                if not card_only:
                    observations.begin(self._session, card)
            case ToolFinished(call_id):
                if started := self._session.state.open_calls.get(call_id):
                    finished = gate.observe_end(terms, started["tool"], event)
                    self._session.record_eventually(observations.replacement(started, finished))
            case _:
                raise TypeError(f"a turn cannot emit a {type(event).__name__}")

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        if self.terms.meter:
            self.terms.meter.spend(usage)

    def _length_up_to_last_reply(self) -> int:
        """What the last request's usage covers: not the results that are still to come."""
        surface = self.surface
        end = len(surface)
        while end and isinstance(surface[end - 1], ToolResult):
            end -= 1
        return end

    async def _compact_if_near_window(self, route: ModelRoute) -> None:
        configured = self._setup.config.current.model_auto_compact_token_limit
        if limit := configured or (route.context_window or 0) * NEAR_WINDOW:
            added = estimate_tokens(self.surface[self._measured_items :])
            if self.window_used + added > limit:
                await self._compact(replace(route, context_window=int(limit / NEAR_WINDOW)))

    async def _compact(self, route: ModelRoute, *, refused: bool = False) -> bool:
        compaction = Compaction(self._setup.models, self._session, route, self.emit)
        try:
            shrank = await compaction.run(refused=refused)
        finally:
            if compaction.usage != Usage():
                self._spend(compaction.usage)
        if shrank:
            self.window_used = self._measured_items = 0
        return shrank

    async def _instructions(self) -> list[str | None]:
        setup, agent = self._setup, self.terms.agent
        config = setup.config.current
        budget = SMALL_WINDOW_NOTES if self.compact else config.project_doc_max_bytes
        sections = [
            prompt("environment").format(cwd=self.cwd, system=platform.system()),
            None if self.compact else await setup.gate.statement(self.terms),
            config.developer_instructions,
            agent.instructions if agent else None,
            *project_notes(setup.home.path, self.cwd, self.limits, budget),
        ]
        added = await call_hooks(setup.registry, "hostd_instructions", self.terms.mask, turn=self)
        return sections + [result.value for result in added]
