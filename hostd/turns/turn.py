"""A turn from its start to its one end. The Host writes both; the runtime only works in between.

Every way to end a turn is the closing of its scope, and the scope's last disposer writes
`turn.finished`. So the end is written once, after all that the turn started is gone.
"""

import asyncio
import secrets
import traceback
from dataclasses import asdict, replace

import anyio
import structlog

from runtime_bridge import Event, HostError, InternalError, Message, NotFound, ScopeClosed, Text
from runtime_bridge.kernel import RUNTIMES, DeclaredRuntime, Entry, reusing_keepers

from ..hooks import call_hooks
from ..sessions import observations
from ..sessions.codec import encode_item
from ..sessions.session import Session
from ..sessions.state import Approvals, title_of
from .handle import TurnHandle
from .settings import Setup

MAX_STEERING = 100


class RunningTurn:
    def __init__(
        self,
        setup: Setup,
        session: Session,
        message: Message,
        runtime: str | None = None,
        approvals: Approvals | None = None,
    ) -> None:
        session.ensure_free()
        self.id: str = f"turn-{secrets.token_hex(5)}"
        self._setup = setup
        self._session = session
        self._ending: Event = {"status": "aborted", "error": None, "error_kind": None}
        self._result: Event = {}
        self._returned = False
        self._finished = asyncio.Event()
        settings = setup.effective(session.state.settings)
        runtime = runtime or settings.runtime or ""

        self._scope = scope = session.scope.child(f"turn:{self.id}", turn=self.id)
        try:
            self.terms = terms = setup.terms(session, scope, self.id, approvals)
        except BaseException:
            scope.release()
            raise
        message = self._masked(message)
        self._handle = TurnHandle(setup, terms, message, runtime, settings.model)
        session.turn = self
        scope.defer(self._finish)
        started = terms.event(
            "turn.started", runtime=runtime, model=settings.model, cwd=settings.cwd
        )
        destination = setup.destination(session)
        started["route"] = destination and asdict(destination)
        if settings.agent:
            started["agent"] = settings.agent
        if not session.state.title:  # here, so that listing need not read a long first message
            started["title"] = title_of(message.text)
        found = setup.registry.get(RUNTIMES, runtime)
        if found and found.value.gated:
            started["gated"] = True
        try:
            if not (found and found.value.keeps_history):
                observations.backfill(session)
            session.record(started)
            terms.record("message", **encode_item(message))
        except HostError as error:
            self._fail(error)
            scope.release()
        else:
            scope.spawn(self._run)

    @property
    def ending(self) -> bool:
        return self._returned or self._scope.closing

    async def result(self) -> Event:
        await self._finished.wait()
        return self._result

    def cancel(self, cause: HostError | None = None, *, kind: str | None = None) -> None:
        """End the turn as aborted, for a `kind` of reason; or with a `cause` as failed."""
        if cause and not self._scope.closing:
            self._fail(cause)
        elif not self._scope.closing:
            self._ending["error_kind"] = kind
        self._scope.release()

    def steer(self, message: Message) -> None:
        if self.ending:
            raise HostError("The turn is ending. Start a new one instead.", kind="no_turn")
        if len(self._handle.steering) >= MAX_STEERING:
            raise HostError(f"{MAX_STEERING} messages wait for this turn already.", kind="busy")
        self._handle.steer(self._masked(message))

    def _masked(self, message: Message) -> Message:
        """The runtime gets what the user said as the log has it."""
        mask = self._session.mask()
        parts = (Text(mask(p.text)) if isinstance(p, Text) else p for p in message.parts)
        return replace(message, parts=tuple(parts))

    async def _run(self) -> None:
        try:
            with reusing_keepers(self._scope):
                await self._scope.call(self._work)  # as a call, so that closing cancels it first
            if not self._scope.closing:
                self._ending = {"status": "completed", "error": None, "error_kind": None}
        except ScopeClosed as error:
            if not self._scope.closing:  # a plugin that the turn was using was unloaded
                self._ending |= {"error": str(error), "error_kind": error.kind}
        except HostError as error:
            self._fail(error)
        except Exception as error:
            trace = self.terms.mask(traceback.format_exc())
            structlog.get_logger().error("turn failed", exception=trace)
            self._fail(InternalError.of(error))
        finally:
            self._scope.release()

    async def _work(self) -> None:
        await self._setup.started.wait()
        handle = self._handle
        self._setup.guard.begin_turn(self.terms, handle.runtime, self.cancel)
        handle.gated = (await self._runtime()).value.gated
        await handle.prepare()
        await call_hooks(self._setup.registry, "hostd_before_turn", self.terms.mask, turn=handle)
        runtime = await self._runtime()

        async def run() -> None:
            await runtime.value.run(handle)
            self._returned = True  # in the same tick, or steering could be taken and never read

        await runtime.scope.call(run)

    async def _runtime(self) -> Entry[DeclaredRuntime]:
        registry, name = self._setup.registry, self._handle.runtime
        if runtime := await registry.find(RUNTIMES, name):
            return runtime
        known = ", ".join(sorted(entry.name for entry in registry.all(RUNTIMES))) or "none"
        raise NotFound(
            f"There is no runtime {name!r} (there are: {known}). See `hostd plugin list`."
        )

    def _fail(self, error: HostError) -> None:
        self._ending = {"status": "failed", "error": str(error), "error_kind": error.kind}

    async def _finish(self) -> None:
        session, handle = self._session, self._handle
        try:
            logged = session.state.open_turn == self.id
            aborted = self._ending["status"] == "aborted"
            session.abort_streams(self.id)
            observations.end_open_calls(session, "interrupted" if aborted else "unknown", self.id)
            session.record_eventually(handle.close(keep_partial_text=aborted))
            result = self._ending | {
                "turn_id": self.id,
                "text": handle.answer,
                "denied": handle.terms.denied,
                "usage": asdict(handle.usage),
                "window_used": handle.window_used,
            }
            finished = session.masked({"type": "turn.finished", **result})
            self._result = {name: finished[name] for name in result}
            if self.terms.meter:
                self.terms.meter.finish(self._ending | {"runtime": handle.runtime})
            session.turn = None
            if not logged:
                session.live(finished)
            elif session.record_eventually([finished]):
                with anyio.CancelScope(shield=True):
                    await session.log.sync()
        finally:
            self._finished.set()
