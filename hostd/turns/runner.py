"""Starts turns, and takes each through the steps that come before its runtime."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from runtime_bridge import Message, NotFound
from runtime_bridge.kernel import RUNTIMES, DeclaredRuntime, Entry, Registry, Scope

from ..config.store import ConfigStore
from ..gate.call_environment import CallEnvironment
from ..gate.gate import Gate
from ..hooks import call_hooks
from ..sessions import events, observations
from ..sessions.session import Session
from ..sessions.state import ApprovalMode, title_of
from ..sessions.store import SessionStore
from .budgets import Ledger
from .handle import TurnHandle
from .instructions import Instructions
from .routing import SessionModels
from .settings import SettingsResolver
from .table import TurnTable
from .turn import RunningTurn, TurnOutcome, masked_message


@dataclass(eq=False)
class TurnRunner:
    """Puts a turn together from its session's settings, and hands it to its runtime."""

    _registry: Registry
    _config: ConfigStore
    _sessions: SessionStore
    _settings: SettingsResolver
    _models: SessionModels
    _instructions: Instructions
    _gate: Gate
    _ledger: Ledger
    _table: TurnTable
    _plugins_loaded: asyncio.Event

    async def start(
        self,
        session_id: str,
        message: Message,
        runtime: str | None,
        variables: Mapping[str, str] | None,
        approvals: ApprovalMode | None,
    ) -> RunningTurn:
        """Log a turn's start and run it in the background. Raises if the session is busy."""
        session = await self._sessions.get(session_id)
        await self._models.recall_host(session)
        if (last := self._table.of(session)) and last.ending:  # turn.cancel answers before the end
            await last.result()
            session = await self._sessions.get(session_id)
        self._table.ensure_free(session)
        self._sessions.set_environment(session, variables)
        settings = self._settings.effective(session.state.settings)
        runtime = runtime or settings.runtime or ""
        turn = self._assemble(session, message, runtime, settings.model, approvals)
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
            gated=bool(declared and declared.value.gated),
        )
        with turn.starting(self._work):
            if not (declared and declared.value.keeps_history):
                observations.backfill(session)
            session.record(started)
            turn.handle.emit(turn.handle.input)
        return turn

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

    def _turns_above(self, session: Session) -> list[RunningTurn]:
        return list(filter(None, map(self._table.of, self._settings.open_ancestors(session))))

    def _assemble(
        self,
        session: Session,
        message: Message,
        runtime: str,
        model: str | None,
        approvals: ApprovalMode | None,
    ) -> RunningTurn:
        turn_id = f"turn-{secrets.token_hex(5)}"
        scope = session.scope.child(f"turn:{turn_id}", turn=turn_id)
        try:
            env = self.call_environment(session, scope, turn_id, approvals)
            outcome, above = TurnOutcome(scope), self._turns_above(session)
            meter = self._ledger.meter(env, above[-1].meter if above else None, outcome.stop)
        except BaseException:
            scope.release()
            raise
        message = masked_message(message, env.mask)
        handle = TurnHandle(
            env, message, runtime, model, self._gate, self._models, self._config, meter
        )
        turn = RunningTurn(env, handle, meter, outcome, self._table.remove)
        self._table.add(turn)
        return turn

    async def _work(self, turn: RunningTurn) -> None:
        await self._plugins_loaded.wait()
        env, handle = turn.env, turn.handle
        self._gate.admit_runtime(env, handle.runtime)
        turn.meter.start()
        declared = (await self._runtime(handle.runtime)).value
        if not declared.in_process:
            self._gate.watch_session(env)
        await handle.prepare(declared)
        handle.instructions = await self._instructions.for_turn(env, handle)
        await call_hooks(self._registry, "hostd_before_turn", env.mask, turn=handle)
        runtime = await self._runtime(handle.runtime)  # again, as it may have been reloaded

        async def run() -> None:
            await runtime.value.run(handle)
            turn.returned = True  # in the same tick, or steering could be taken and never read

        await runtime.scope.call(run)

    async def _runtime(self, name: str) -> Entry[DeclaredRuntime]:
        if runtime := await self._registry.find(RUNTIMES, name):
            return runtime
        known = ", ".join(sorted(entry.name for entry in self._registry.all(RUNTIMES))) or "none"
        raise NotFound(
            f"There is no runtime {name!r} (there are: {known}). See `hostd plugin list`."
        )
