"""Keeps a session's harness running between its turns, since one takes seconds to start."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from runtime_bridge import Handle, RuntimeBridge, Turn

if TYPE_CHECKING:
    from .harness import Harness

IDLE_SECONDS = 120.0
MAX_IDLE = 4


class HarnessPool:
    """The idle harnesses: at most one for each session."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        self._idle: dict[str, tuple[Harness, Handle]] = {}
        # New settings may be tighter than those that the harness runs under.
        bridge.listen("session.updated", lambda event: self._stop(event["session_id"]))

    def scope_for(self, turn: Turn, name: str) -> RuntimeBridge:
        """A scope for a harness, which closes with the plugin and with the turn's session."""
        scope = self._bridge.child(f"harness:{name}")
        tie = turn.session_bridge.child(f"harness:{name}")
        tie.defer(scope.aclose)
        scope.defer(tie.release)
        scope.defer(partial(self._forget, turn.session_id, scope))
        return scope

    def take(self, session_id: str) -> Harness | None:
        if session_id not in self._idle:
            return None
        harness, timer = self._idle.pop(session_id)
        timer.release()
        return harness

    def keep(self, session_id: str, harness: Harness) -> None:
        timer = self._bridge.after(IDLE_SECONDS, partial(self._stop, session_id))
        self._idle[session_id] = harness, timer
        if len(self._idle) > MAX_IDLE:
            self._stop(next(iter(self._idle)))

    def _stop(self, session_id: str) -> None:
        if harness := self.take(session_id):
            harness.bridge.release()

    def _forget(self, session_id: str, scope: RuntimeBridge) -> None:
        if session_id in self._idle and self._idle[session_id][0].bridge is scope:
            self.take(session_id)
