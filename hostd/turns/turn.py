"""A turn from its start to its one end. The Host writes both; the runtime only works in between.

Every way to end a turn is the closing of its scope, and the scope's last disposer writes
`turn.finished`. So the end is written once, after all that the turn started is gone.
"""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import anyio
import structlog

from runtime_bridge import Event, HostError, InternalError, Message, ScopeClosed, Text, protocol
from runtime_bridge.kernel import Scope

from ..gate.call_environment import CallEnvironment
from ..sessions import events, observations
from ..sessions.masking import Mask
from .budgets import Meter
from .handle import TurnHandle
from .pruning import withdraw_refused
from .typed_answer import TypedAnswer

MAX_STEERING = 100
RETURN_AFTER_RESTART = 60.0
_LAST_SYNC = 30.0  # a busy disk can take longer than a disposer usually has


@dataclass(slots=True)
class TurnOutcome:
    """How a turn will be reported if it ends now."""

    scope: Scope
    status: Literal["completed", "failed", "aborted"] = "aborted"
    error: str | None = None
    error_kind: str | None = None

    def fail(self, error: HostError) -> None:
        self.status, self.error, self.error_kind = "failed", str(error), error.kind

    def stop(self, cause: HostError) -> None:
        """End the turn as failed, unless it is ending already."""
        if not self.scope.closing:
            self.fail(cause)
        self.scope.release()


@dataclass(eq=False)
class RunningTurn:
    """The Host's side of one turn: it can be steered, cancelled and awaited, and logs its end."""

    env: CallEnvironment
    handle: TurnHandle
    meter: Meter
    _outcome: TurnOutcome
    _on_end: Callable[["RunningTurn"], None]
    typed: TypedAnswer | None = None
    returned: bool = False
    """Whether the runtime has done its work."""
    grace: float | None = None
    """The seconds for which it goes on with no caller waiting. None means to its end."""
    hand_over: bool = False
    """Whether a restart may suspend it. If not, the restart waits for its end."""
    sub_agent: bool = False
    """Whether it works within a call of its parent's turn."""
    begun: bool = False
    """Whether the steps before its runtime have begun."""

    def __post_init__(self) -> None:
        self.id = self.handle.id
        self._scope = self.env.scope
        self._result: Event = {}
        self._waiting = 0
        self._finished = asyncio.Event()
        self._scope.defer(self._finish, deadline=_LAST_SYNC)

    @property
    def ending(self) -> bool:
        return self.returned or self._scope.closing

    @contextmanager
    def starting(self, work: Callable[["RunningTurn"], Awaitable[None]]) -> Iterator[None]:
        """Run `work` once the block has logged the turn's start. If it cannot, the turn fails."""
        try:
            yield
        except HostError as error:
            self._outcome.stop(error)
        else:
            self._scope.spawn(self._run, work)

    async def result(self) -> protocol.TurnResult:
        """Wait for the turn's end."""
        await self._finished.wait()
        if self.env.suspended.is_set():
            raise ScopeClosed(
                "The daemon restarts, and the turn goes on. Connect again, and call turn.wait.",
                kind="restarting",
                session_id=self.env.session.id,
                turn_id=self.id,
            )
        return result_of(self._result)

    async def attend(self) -> protocol.TurnResult:
        """Wait as a caller does. If the last one leaves, the turn is aborted after its `grace`."""
        self._waiting += 1
        try:
            return await self.result()
        except asyncio.CancelledError:
            if self.grace == 0 and self._waiting == 1:
                self.cancel()
                # Its end may wait out a grace period, which is longer than this call has to end.
                with anyio.move_on_after(self._scope.supervisor.deadline / 2, shield=True):
                    await self.result()
            elif self.grace and not self._scope.closing:
                self._scope.timer(self.grace, self._cancel_if_unattended)
            raise
        finally:
            self._waiting -= 1

    def cancel(self, *, kind: str | None = None) -> None:
        """End the turn as aborted. `kind` becomes its `error_kind`."""
        if not self._scope.closing:
            self._outcome.error_kind = kind
        self._scope.release()

    def steer(self, message: Message) -> None:
        """Queue a message from the user for the runtime's next step."""
        if self.ending:
            raise HostError("The turn is ending. Start a new one instead.", kind="no_turn")
        if len(self.handle.steering) >= MAX_STEERING:
            raise HostError(f"{MAX_STEERING} messages wait for this turn already.", kind="busy")
        self.handle.steer(masked_message(message, self.env.mask))

    def has_message(self, message_id: str | None) -> bool:
        """Whether a message with this id waits for it, or is in its session's log."""
        waits = any(each.message_id == message_id for each in self.handle.steering)
        return message_id is not None and (waits or message_id in self.env.session.state.steered)

    def obstacle(self, waiting: Container[tuple[str, str]], *, has_sub_agents: bool) -> str | None:
        """What must finish before it can be suspended, if anything. See `TurnHandle.obstacle`."""
        if self.ending or not self.handle.pause.possible:
            return f"the end of its {self.handle.runtime} turn"
        return self.handle.obstacle(waiting, has_sub_agents=has_sub_agents)

    def suspend(self) -> None:
        """Close it without an end in the log. Its callers are told to wait in the next process."""
        self.env.suspended.set()
        self._scope.release()

    def expect_caller(self) -> None:
        """After a restart: abort a turn that ends with its caller, unless that comes back."""
        if self.grace is not None:
            self._scope.timer(RETURN_AFTER_RESTART, self._cancel_if_unattended)

    def _cancel_if_unattended(self) -> None:
        if not self._waiting:
            self.cancel()

    async def _run(self, work: Callable[["RunningTurn"], Awaitable[None]]) -> None:
        outcome = self._outcome
        try:
            await self._scope.call(work, self)  # as a call, so that closing cancels it first
            if not self._scope.closing:
                outcome.status = "completed"
        except ScopeClosed as error:
            if not self._scope.closing:  # a plugin that the turn was using was unloaded
                outcome.error, outcome.error_kind = str(error), error.kind
        except HostError as error:
            outcome.fail(error)
            if error.kind == "refusal":
                with suppress(HostError):  # a full disk, which the next turn reports
                    withdraw_refused(self.env.session)
        except Exception as error:
            trace = self.env.mask(traceback.format_exc())
            structlog.get_logger().error("turn failed", exception=trace)
            outcome.fail(InternalError.of(error))
        finally:
            self._scope.release()

    async def _finish(self) -> None:
        session = self.env.session
        if self.env.suspended.is_set():  # it stays in the table, since it has not ended
            self._finished.set()
            return
        try:
            logged = session.state.open_turn == self.id
            try:
                finished = self._wrap_up()
            finally:
                self._on_end(self)
            self._result = finished
            if not logged:
                session.live(finished)
            elif session.record_eventually([finished]):
                with anyio.CancelScope(shield=True):
                    await session.log.sync()
        finally:
            self._finished.set()

    def _wrap_up(self) -> Event:
        """End the turn's streams, calls and meter, and return its masked `turn.finished`."""
        session, handle, outcome = self.env.session, self.handle, self._outcome
        aborted = outcome.status == "aborted"
        session.abort_streams(self.id)
        observations.end_open_calls(session, "interrupted" if aborted else "unknown", self.id)
        session.record_eventually(handle.close(keep_partial_text=aborted))
        cost = self.meter.total_cost
        finished = events.turn_finished(
            self.id,
            outcome.status,
            error=outcome.error,
            error_kind=outcome.error_kind,
            text=handle.answer,
            denied=self.env.denials,
            usage=handle.usage,
            total_cost=cost if cost > (handle.usage.cost or 0) else None,
            window_used=handle.window.used,
        )
        if self.typed:
            finished["output"] = self.typed.value if outcome.status == "completed" else None
        masked = session.masked(finished)
        ending = {name: masked[name] for name in ("status", "error", "error_kind")}
        self.meter.finish(ending | {"runtime": handle.runtime})
        return masked


def result_of(finished: Mapping[str, Any]) -> protocol.TurnResult:
    """A turn's result, from its `turn.finished`."""
    fields = {
        name: value for name, value in finished.items() if name not in ("type", "seq", "time")
    }
    return cast("protocol.TurnResult", fields)


def masked_message(message: Message, mask: Mask) -> Message:
    """What the user said as the log has it, which is what the runtime gets."""
    parts = (Text(mask(part.text)) if isinstance(part, Text) else part for part in message.parts)
    return replace(message, parts=tuple(parts))
