"""The `Turn` that a runtime works with: its view of the session, and its way to act on it."""

import asyncio
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from runtime_bridge import (
    Action,
    Authorization,
    Effects,
    HarnessGuard,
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
    protocol,
)
from runtime_bridge.kernel import DeclaredRuntime, Resource

from ..gate.call import Call
from ..gate.call_environment import CallEnvironment
from ..gate.gate import Gate
from ..gate.schedule import Place, run_in_order
from ..sessions import events, observations
from ..sessions.codec import decode_item, encode_item
from .budgets import Meter
from .project_notes import nested_notes
from .routing import SessionModels
from .suspension import Pause
from .window import ContextWindow

SMALL_WINDOW = 16_384
SMALL_WINDOW_OUTPUT_LIMIT = 2_000
MAX_COMPACTIONS = 4


class TurnHandle:
    """Implements `runtime_bridge.Turn`, which documents the runtime's side of it."""

    def __init__(
        self,
        env: CallEnvironment,
        message: Message,
        runtime: str,
        model: str | None,
        gate: Gate,
        models: SessionModels,
        meter: Meter,
    ) -> None:
        assert env.turn_id
        self.id = env.turn_id
        self.session_id = env.session.id
        self.cwd = env.cwd
        self.env = env.context.env
        self.limits = env.limits
        self.approval_policy = env.context.approval_policy
        self.bridge = RuntimeBridge(env.scope)
        self.session_bridge = RuntimeBridge(env.session.scope)
        self.input = message
        self.runtime = runtime
        self.gated = False
        self.model = model
        self.instructions = ""
        self.compact = False
        self.output_schema: Mapping[str, Any] | None = None

        self.answer = ""
        self.sent_back = 0
        self.steps = 0
        self.resumed = False
        self.pause = Pause()
        self.usage = Usage()
        self.window = ContextWindow(env, models, self.emit, self._spend)
        self.steering: list[Message] = []
        self.takes_steering = False

        self._env = env
        self._gate = gate
        self._models = models
        self._meter = meter
        self._session = env.session
        self._route: ModelRoute | None = None
        self._steered = asyncio.Event()
        self._partial_text: list[str] = []
        self._edit_style = "patch"
        self._closed = False
        self._observed: dict[str, Action] = {}
        self._filtering: list[Resource] = []
        self._unfinished: list[ToolCall] = []
        self._in_gate: list[Call] = []
        self._call_states: dict[str, Any] = {}

    @property
    def surface(self) -> Sequence[SurfaceItem]:
        return self._session.surface.items

    @property
    def temp_dir(self) -> Path:
        return self._session.temp_dir()

    @property
    def results_filtered(self) -> bool:
        return self._gate.filters_results(self._env)

    async def route(self) -> ModelRoute:
        if self._route is None:
            route = await self._models.describe(self._session, prepare=True)
            who = {"agent": self._env.identity["agent"], "runtime": self._env.runtime}
            unattended = self._env.approvals == "deny"
            self._route = replace(route, unattended=unattended, audited={**route.audited, **who})
        return self._route

    def tools(self) -> Sequence[ToolSpec]:
        tools = [tool for tool in self._gate.tools(self._env) if not tool.deferred]
        if any(tool.edit_style == self._edit_style for tool in tools):  # else any will do
            tools = [tool for tool in tools if tool.edit_style in (None, self._edit_style)]
        return [tool.spec for tool in tools if tool.essential or not self.compact]

    def take_steering(self) -> Sequence[Message]:
        self.takes_steering = True
        taken = []
        while self.steering:
            self.emit(self.steering[0])
            taken.append(self.steering.pop(0))
            self.steps = 0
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
                self._session.stream(events.delta_header("text.delta", self.id), text)
            case ReasoningDelta(text):
                self._session.stream(events.delta_header("reasoning.delta", self.id), text)
            case ToolDelta() if self.results_filtered:
                pass
            case ToolDelta(call_id, text):
                self._session.stream(events.delta_header("tool.delta", self.id, call_id), text)
            case Progress():
                self._session.live(events.progress(self.id, event))
            case Retrying():
                self._partial_text.clear()
                self._session.live(events.retrying(self.id, event))
            case Usage():
                self._spend(event)
                self.window.measure(event)
            case _:
                self._log(event)

    async def ask_model(self, instructions: str) -> Message:
        await self.pause.point()
        self._meter.check()
        route = await self.route()
        self._meter.admit(route)
        await self.window.fit(route, self._token_limit, instructions, self.tools())
        for attempt in itertools.count(1):
            request = ModelRequest(
                route,
                instructions,
                self.surface,
                tools=self.tools(),
                cache_key=self.session_id,
                output_schema=self.output_schema,
            )
            try:
                response = await self._models.complete(request, self.emit)
                break
            except ModelError as error:
                too_long = error.kind == "window_exceeded" and attempt <= MAX_COMPACTIONS
                if not (too_long and await self.make_room()):
                    raise
                route = await self.route()
        self.steps += 1
        self.emit(response.message)
        self.emit(response.usage)
        return replace(response.message, truncated=response.truncated)

    async def make_room(self) -> bool:
        self._route = None  # the refusal may have named the window
        return await self.window.make_room(await self.route())

    async def call_tool(self, call: ToolCall) -> ToolResult:
        return (await self.call_tools([call]))[0]

    async def call_tools(self, calls: Sequence[ToolCall]) -> Sequence[ToolResult]:
        self._unfinished += calls
        return await run_in_order([partial(self._call, call) for call in calls])

    def opens_sandbox(self, tool: str, effects: Effects) -> bool:
        return self._gate.opens_sandbox(self._env, self._env.action("", tool, {}, effects))

    def variable(self, name: str) -> str | None:
        return self._models.variables(self._session).get(name)

    def stand_in(self, name: str, value: str, hosts: Sequence[str], header: str | None) -> str:
        return self._gate.lend_secret(self._session, name, value, hosts, header)

    def guard_harness(self, model_hosts: Sequence[str]) -> HarnessGuard:
        return self._gate.guard_harness(self._env, self.runtime, model_hosts)

    async def authorize(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], effects: Effects
    ) -> Authorization:
        action = self._env.action(call_id, tool, arguments, effects)
        return await self._gate.authorize(self._env, action)

    # The Host's side

    async def prepare(self, runtime: DeclaredRuntime) -> None:
        """Adapt to the runtime and to the model's window, and compact if the window is near."""
        self.gated = runtime.gated
        if route := await self._route_in_use(runtime):
            if runtime.in_process and not route.trained_on_apply_patch:
                self._edit_style = "replace"
            self.compact = (route.context_window or math.inf) <= SMALL_WINDOW
            if not self.resumed:  # it may be in the middle of a reply's calls
                await self.window.fit(route, self._token_limit)
        if self.compact:
            self._env = replace(self._env, output_limit=SMALL_WINDOW_OUTPUT_LIMIT)

    async def results_logged(self) -> None:
        """Wait for the hooks that are still at work on results which the runtime reported."""
        while self._filtering:
            await self._filtering.pop().wait_ended()

    def steer(self, message: Message) -> None:
        self.steering.append(message)
        self._steered.set()

    @property
    def in_resumable_call(self) -> bool:
        """Whether a restart may leave its running call, and so hand its sub-agents over too."""
        return self.pause.possible and any(call.state is not None for call in self._in_gate)

    def obstacle(self, waiting: Container[tuple[str, str]], *, has_sub_agents: bool) -> str | None:
        """What must finish before it can be suspended. The `waiting` calls ask a person."""
        for call in self._in_gate:
            asks, resumable = (self.session_id, call.id) in waiting, call.state is not None
            if not ((asks or has_sub_agents) if resumable else (asks and call.authorizing)):
                return f"a call to {self._env.mask(call.request.name)[:100]}"
        return None if self._in_gate or self.pause.reached else "the model, or a hook"

    def saved(self) -> dict[str, Any]:
        """Its state between two steps, for `restore` in the next process."""
        return {
            "instructions": self.instructions,
            "answer": self.answer,
            "sent_back": self.sent_back,
            "steps": self.steps,
            "usage": asdict(self.usage),
            "window": [self.window.used, self.window.measured_items],
            "steering": [encode_item(message) for message in self.steering],
            "calls": [asdict(call) for call in self._unfinished],
            "call_states": {call.id: call.state for call in self._in_gate},
            "denials": self._env.denials,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.instructions, self.answer = saved["instructions"], saved["answer"]
        self.sent_back, self.steps = saved["sent_back"], saved["steps"]
        self.usage = Usage(**saved["usage"])
        self.window.used, self.window.measured_items = saved["window"]
        self._unfinished = [ToolCall(**call) for call in saved["calls"]]
        self._call_states = dict(saved["call_states"])
        self._env.denials.extend(saved["denials"])
        for message in saved["steering"]:
            self.steer(cast(Message, decode_item(message)))

    async def finish_calls(self) -> None:
        """Run those calls of the last reply that a restart came before."""
        calls, self._unfinished = self._unfinished, []
        await self.call_tools(calls)

    def close(self, *, keep_partial_text: bool) -> list[protocol.Message]:
        """Refuse further events, and return those that keep what would otherwise be lost."""
        self._closed = True
        unsaid = list(self.steering)
        if keep_partial_text and (text := self._env.mask.cut_off("".join(self._partial_text))):
            self.answer = text
            unsaid.insert(0, Message("assistant", (Text(text),)))
        return [events.message(self.id, encode_item(message)) for message in unsaid]

    async def _route_in_use(self, runtime: DeclaredRuntime) -> ModelRoute | None:
        """None where the runtime may have a model of its own. If it has not, it gets the error."""
        with suppress(HostError):
            if runtime.in_process:
                return await self.route()
            route = await self._models.describe(self._session)  # which loads no model
            return None if self._models.is_fallback(route) else route
        return None

    async def _call(self, request: ToolCall, place: Place) -> ToolResult:
        call = Call(self._env, request, place)
        awaited = self._session.surface.awaits(call.id)
        call.observed = not awaited and self._observed.pop(call.id, None) is not None
        was_open = call.id in self._session.state.open_calls and not call.observed
        call.resumed = self.resumed and was_open
        call.resumed_state = self._call_states.pop(call.id, None)
        if not call.resumed:  # an answer may wait for it, which only the call can take
            await self.pause.point()
        if not (awaited or call.observed):
            self.emit(Message("assistant", calls=(request,)))
        self._in_gate.append(call)
        try:
            result = await self._gate.call(call)
        finally:
            self._in_gate.remove(call)
            self._unfinished.remove(request)
        if call.action:
            for note in nested_notes(self._env, call.action.effects, compact=self.compact):
                self.emit(note)
        return result

    def _log(self, event: Message | PlanUpdated | ToolStarted | ToolFinished) -> None:
        gate, env, session = self._gate, self._env, self._session
        match event:
            case Message():
                session.record(events.message(self.id, encode_item(event)))
                if event.role == "assistant":
                    self.answer = event.text or self.answer
                    self._partial_text.clear()
            case PlanUpdated():
                session.record(events.plan_updated(self.id, **asdict(event)))
            case ToolStarted(call_id, tool, arguments, effects, card_only=card_only):
                action = self._observed[call_id] = env.action(call_id, tool, arguments, effects)
                started = gate.observe_start(env, action)
                if not card_only:
                    observations.begin(session, started)
            case ToolFinished(call_id):
                observed = self._observed.pop(call_id, None)
                if observed and event.status != "denied" and self.results_filtered:
                    self._filtering.append(env.scope.spawn(self._end_filtered, observed, event))
                else:
                    self._end_observed(event)
            case _:
                raise TypeError(f"a turn cannot emit a {type(event).__name__}")

    async def _end_filtered(self, action: Action, end: ToolFinished) -> None:
        self._end_observed(await self._gate.filter_observed(self._env, action, end))

    def _end_observed(self, end: ToolFinished) -> None:
        if started := self._session.state.open_calls.get(end.call_id):
            finished = self._gate.observe_end(self._env, started, end)
            self._session.record_eventually(observations.replacement(started, finished))

    def _spend(self, usage: Usage) -> None:
        self.usage += usage
        self._meter.spend(usage)

    @property
    def _token_limit(self) -> int | None:
        return self._env.config.model_auto_compact_token_limit
