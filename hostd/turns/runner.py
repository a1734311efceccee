"""Starts turns, and takes each through the steps that come before its runtime."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import anyio
import structlog

from runtime_bridge import HostError, Message, NotFound, Text, protocol
from runtime_bridge.kernel import HOOK_SPECS, RUNTIMES, DeclaredRuntime, Entry, Registry, Scope

from ..gate.approvals import ApprovalQueue
from ..gate.call_environment import CallEnvironment
from ..gate.gate import Gate
from ..gate.questions import QuestionQueue
from ..sessions import events, observations
from ..sessions.codec import decode_item, encode_item
from ..sessions.long_texts import LONG_TEXT, mask_ahead
from ..sessions.session import Session
from ..sessions.state import ApprovalMode, title_of
from ..sessions.store import SessionStore
from . import circumstances
from .budgets import Ledger
from .handle import TurnHandle
from .hook_messages import from_hooks
from .instructions import Instructions
from .routing import SessionModels
from .settings import SettingsResolver
from .suspension import SuspendedTurn
from .table import TurnTable
from .turn import RunningTurn, TurnOutcome, masked_message, result_of
from .typed_answer import TypedAnswer

MAX_SENT_BACK = 5
CLIENTS_BACK_WITHIN = 5.0


@dataclass(frozen=True, slots=True)
class TurnRequest:
    """What a client asks of one turn. None leaves a choice to the session."""

    message: Message
    runtime: str | None = None
    variables: Mapping[str, str] | None = None
    approvals: ApprovalMode | None = None
    turn_id: str | None = None
    output_schema: Mapping[str, Any] | None = None
    grace: float | None = None
    """As in `RunningTurn`."""
    hand_over: bool = True
    """As in `RunningTurn`."""
    reviewer: Callable[[RunningTurn], Awaitable[None]] | None = None
    """Makes the turn a review, and does its work in place of the runtime."""


@dataclass(eq=False)
class TurnRunner:
    """Puts a turn together from its session's settings, and hands it to its runtime."""

    _registry: Registry
    _sessions: SessionStore
    _settings: SettingsResolver
    _models: SessionModels
    _instructions: Instructions
    _gate: Gate
    _ledger: Ledger
    _table: TurnTable
    _approvals: ApprovalQueue
    _questions: QuestionQueue
    _plugins_loaded: asyncio.Event

    async def start(
        self, session_id: str, request: TurnRequest
    ) -> RunningTurn | protocol.TurnResult:
        """Log a turn's start and run it in the background. Raises if the session is busy.

        If the session has had a turn with this id, return that one, or its result.
        """
        with ExitStack() as until_logged:
            if len(request.message.text) > LONG_TEXT:
                session = await self._sessions.get(session_id)
                session.hide_secrets_of(request.variables or {})
                texts = [part.text for part in request.message.parts if isinstance(part, Text)]
                await mask_ahead(session.mask(), texts, until_logged)
            return await self._start(session_id, request)

    async def _start(
        self, session_id: str, request: TurnRequest
    ) -> RunningTurn | protocol.TurnResult:
        session = await self._sessions.get(session_id)
        await self._models.recall_host(session)
        last = self._table.of(session)
        if last and last.ending and not self.find(session, request.turn_id):
            await last.result()  # turn.cancel answers before the end
            session = await self._sessions.get(session_id)
        await self._backfill(session, request)
        if earlier := self.find(session, request.turn_id):
            return earlier
        self._table.ensure_free(session)
        self._sessions.set_environment(session, request.variables)
        settings = self._settings.effective(session.state.settings)
        runtime = request.runtime or settings.runtime or ""
        turn = self._assemble(session, request, runtime, settings.model)
        declared = self._registry.get(RUNTIMES, runtime)
        started = events.turn_started(
            turn.id,
            runtime,
            model=settings.model,
            route=self._models.destination(session),
            cwd=settings.cwd,
            agent=settings.agent,
            # The title is here, so that listing need not read a long first message.
            title=None if session.state.title else title_of(turn.handle.input.text),
            date=circumstances.today(),
            gated=bool(request.reviewer or (declared and declared.value.gated)),
            output_schema=request.output_schema,
            mode="review" if request.reviewer else settings.mode,
        )
        with turn.starting(request.reviewer or self._work):
            session.record(started)
            turn.handle.emit(turn.handle.input)
        return turn

    async def steer(self, turn: RunningTurn, message: Message) -> None:
        """Give a running turn a message from the user, unless it has it or a hook refuses it."""
        if turn.has_message(message.message_id):
            return
        env, name = turn.env, "hostd_before_steering"
        shown = masked_message(message, env.mask)
        notes = await env.call_hooks(self._registry, name, turn=turn.handle, message=shown)
        if turn.has_message(message.message_id):  # a repeat came while the hooks ran
            return
        turn.steer(message)
        steered = protocol.SessionSteered(type="session.steered", session_id=env.session.id)
        env.scope.kernel.emit(steered)
        if note := from_hooks(notes, "hostd/before-steering", env):
            turn.handle.steer(note)

    def suspend_all(self) -> list[SuspendedTurn]:
        """Suspend the turns, none of which may have an obstacle, and let no other start."""
        saved = [self._saved(turn) for turn in self._table.running()]
        self._sessions.handed_over |= self._table.session_ids()  # in case one is opened again
        self._table.suspend_all()
        return saved

    async def resume(self, saved: SuspendedTurn, ready: asyncio.Event) -> None:
        """Take a turn that the last process suspended, or else end it as a crash would.

        It goes on once `ready` is set. A parent must come before its sub-agents.
        """
        session_id, session = saved["session_id"], None
        self._sessions.handed_over.add(session_id)
        try:
            session = await self._sessions.get(session_id)
            await self._models.recall_host(session)
            if session.state.open_turn == saved["turn_id"]:  # else a private Host has ended it
                self._resume(session, saved, ready)
        except HostError as error:
            structlog.get_logger().error(
                "a turn cannot go on", session=session_id, cause=str(error)
            )
            if session:
                session.scope.release()
        finally:
            self._sessions.handed_over.remove(session_id)

    def find(
        self, session: Session, turn_id: str | None
    ) -> RunningTurn | protocol.TurnResult | None:
        """A session's turn if it is running, or its result if it has ended."""
        if (running := self._table.of(session)) and running.id == turn_id:
            return running
        finished = session.ending_of(turn_id) if turn_id else None
        return result_of(finished) if finished else None

    async def _backfill(self, session: Session, request: TurnRequest) -> None:
        """Put outside calls on the surface, unless the runtime has a history of its own."""
        if session.state.unreported_calls:
            runtime = request.runtime or self._settings.effective(session.state.settings).runtime
            declared = self._registry.get(RUNTIMES, runtime or "")
            if not (declared and declared.value.keeps_history):
                await session.scope.call(observations.backfill, session)

    def call_environment(
        self,
        session: Session,
        scope: Scope,
        turn_id: str | None = None,
        approvals: ApprovalMode | None = None,
    ) -> CallEnvironment:
        """A session's environment for calls. Under an unattended turn, nobody can be asked."""
        above = self._turns_above(session)
        if any(turn.env.approvals == "deny" for turn in above):
            approvals = "deny"
        return self._settings.call_environment(session, scope, turn_id, approvals)

    def _saved(self, turn: RunningTurn) -> SuspendedTurn:
        env, handle = turn.env, turn.handle
        return {
            "session_id": env.session.id,
            "turn_id": turn.id,
            "runtime": handle.runtime,
            "model": handle.model,
            "approvals": env.approvals,
            "input": encode_item(handle.input),
            "output_schema": dict(turn.typed.schema) if turn.typed else None,
            "corrections": turn.typed.corrections if turn.typed else 0,
            "grace": turn.grace,
            "begun": turn.begun,
            "sub_agent": turn.sub_agent,
            "followed": bool(env.session.subscriptions),
            "client_tools": self._gate.client_tools(env),
            "meter": turn.meter.saved(),
            "handle": handle.saved(),
        }

    def _resume(self, session: Session, saved: SuspendedTurn, ready: asyncio.Event) -> None:
        request = TurnRequest(
            cast(Message, decode_item(saved["input"])),
            approvals=saved["approvals"],
            turn_id=saved["turn_id"],
            output_schema=saved["output_schema"],
            grace=saved["grace"],
        )
        turn = self._assemble(session, request, saved["runtime"], saved["model"])
        turn.hand_over = turn.handle.pause.possible = True
        turn.sub_agent = saved["sub_agent"]
        if turn.sub_agent and (above := self._turns_above(session)):
            above[-1].env.scope.defer(turn.cancel)  # in case the parent's call does not come back
        with turn.starting(partial(self._go_on, saved, ready)):
            turn.begun = turn.handle.resumed = saved["begun"]
            turn.handle.restore(saved["handle"])
            turn.meter.restore(saved["meter"])
            if turn.typed:
                turn.typed.corrections = saved["corrections"]
            self._approvals.adopt(turn.env)
            self._questions.adopt(turn.env)

    async def _go_on(self, saved: SuspendedTurn, ready: asyncio.Event, turn: RunningTurn) -> None:
        """Give the turn's clients time to come back: it may need their tools or their answers."""
        await ready.wait()
        turn.expect_caller()
        env, tools = turn.env, set(saved["client_tools"])
        with anyio.move_on_after(CLIENTS_BACK_WITHIN):
            while tools - set(self._gate.client_tools(env)) or (
                saved["followed"] and not env.session.subscriptions
            ):
                await anyio.sleep(0.02)
        await self._work(turn)

    def _turns_above(self, session: Session) -> list[RunningTurn]:
        return list(filter(None, map(self._table.of, self._settings.open_ancestors(session))))

    def _assemble(
        self, session: Session, request: TurnRequest, runtime: str, model: str | None
    ) -> RunningTurn:
        turn_id = request.turn_id or f"turn-{secrets.token_hex(5)}"
        scope = session.scope.child(f"turn:{turn_id}", turn=turn_id)
        try:
            env = self.call_environment(session, scope, turn_id, request.approvals)
            env = replace(env, runtime=runtime)
            outcome, above = TurnOutcome(scope), self._turns_above(session)
            meter = self._ledger.meter(env, above[-1].meter if above else None, outcome.stop)
        except BaseException:
            scope.release()
            raise
        message = masked_message(request.message, env.mask)
        handle = TurnHandle(env, message, runtime, model, self._gate, self._models, meter)
        turn = RunningTurn(env, handle, meter, outcome, self._table.remove, grace=request.grace)
        turn.sub_agent = bool(above)
        turn.hand_over = above[-1].handle.in_resumable_call if above else request.hand_over
        handle.pause.possible = turn.hand_over
        if request.output_schema is not None:
            turn.typed, handle.output_schema = (
                TypedAnswer(request.output_schema),
                request.output_schema,
            )
        self._table.add(turn)
        return turn

    async def _work(self, turn: RunningTurn) -> None:
        await self._plugins_loaded.wait()
        env, handle = turn.env, turn.handle
        if not turn.begun:
            await handle.pause.point()
            turn.begun = True
        self._gate.admit_runtime(env, handle.runtime)
        await turn.meter.start()
        declared = (await self._runtime(handle.runtime)).value
        handle.pause.possible = turn.hand_over and declared.resumable
        if not declared.in_process:
            self._gate.watch_session(env)
        await handle.prepare(declared)
        if not handle.resumed:
            await self._instruct(turn, in_process=declared.in_process)
        ending = partial(env.call_hooks, self._registry, "hostd_turn_ending", turn=handle)
        env.scope.defer(ending, HOOK_SPECS["hostd_turn_ending"].timeout)
        await self._before_turn(turn)
        await handle.finish_calls()
        await self._run_runtime(turn, handle.input)
        while (
            message := _late_steering(turn)
            or await self._sends_back(turn)
            or await _correction(turn)
        ):
            turn.returned, handle.steps = False, 0
            handle.emit(message)
            await self._run_runtime(turn, message)

    async def _instruct(self, turn: RunningTurn, *, in_process: bool) -> None:
        env, handle = turn.env, turn.handle
        handle.instructions = await self._instructions.for_turn(env, handle, in_process=in_process)
        if in_process and not handle.compact and (news := circumstances.change(env)):
            handle.emit(news)
        if turn.typed:
            handle.instructions += f"\n\n{turn.typed.instructions}"

    async def _before_turn(self, turn: RunningTurn) -> None:
        env, handle = turn.env, turn.handle
        try:
            notes = await env.call_hooks(self._registry, "hostd_before_turn", turn=handle)
        except HostError as error:
            # Withdraw a refused message, or the next turn would send it after all.
            if error.kind == "denied" and not handle.resumed:
                blocks = env.session.surface.blocks
                own = [each.seq for each in blocks if tuple(each.items) == (handle.input,)][-1:]
                env.session.record(events.surface_replaced("denied", own, [], turn_id=turn.id))
            raise
        message = from_hooks(notes, "hostd/before-turn", env)
        if message and not (handle.resumed and message in handle.surface):
            handle.emit(message)

    async def _run_runtime(self, turn: RunningTurn, message: Message) -> None:
        """Have the runtime answer a message that is on the surface."""
        handle, first = turn.handle, turn.handle.input
        runtime = await self._runtime(handle.runtime)  # again, as it may have been reloaded

        async def run() -> None:
            await runtime.value.run(handle)
            turn.returned = True  # in the same tick, or steering could be taken and never read

        handle.input = message
        await runtime.scope.call(run)
        handle.input = first
        await handle.results_logged()

    async def _sends_back(self, turn: RunningTurn) -> Message | None:
        """The message with which hooks send the agent back to work, if they do."""
        env, handle = turn.env, turn.handle
        results = await env.call_hooks(self._registry, "hostd_after_turn", turn=handle)
        if not (message := from_hooks(results, "hostd/after-turn", env)):
            return None
        reason = title_of(message.text)
        if handle.sent_back == MAX_SENT_BACK:
            gave_up = (
                f"The turn ends, although a hook objects after {MAX_SENT_BACK} tries: {reason}"
            )
            env.session.record(events.notice(turn.id, gave_up))
            return None
        handle.sent_back += 1
        env.session.record(events.notice(turn.id, f"A hook sends the agent back: {reason}"))
        return message

    async def _runtime(self, name: str) -> Entry[DeclaredRuntime]:
        if runtime := await self._registry.find(RUNTIMES, name):
            return runtime
        known = ", ".join(sorted(entry.name for entry in self._registry.all(RUNTIMES))) or "none"
        raise NotFound(
            f"There is no runtime {name!r} (there are: {known}). See `hostd plugin list`."
        )


def _late_steering(turn: RunningTurn) -> Message | None:
    """A message that came after the runtime last looked, as it can while a worker returns."""
    handle = turn.handle
    return handle.steering.pop(0) if handle.takes_steering and handle.steering else None


async def _correction(turn: RunningTurn) -> Message | None:
    """The message that asks again, if the answer does not fit the turn's schema."""
    message = await turn.typed.correction(turn.handle.answer) if turn.typed else None
    return masked_message(message, turn.env.mask) if message else None
