"""Sends a session's events to one subscriber, without ever waiting for it.

Deltas are merged for the length of one tick of the loop. A subscriber that falls behind is sent
nothing more until it has read what it has, and then catches up from the log by sequence number.
"""

import asyncio

from runtime_bridge import Caller, Event, RuntimeBridge, protocol

from ..slices import sliced
from .log import SessionLog

_MAX_HELD_TEXT = 256 << 10
# When these come live, they are a sub-agent's, or the disk refused them: no log repeats them.
_NEVER_DROPPED = ("approval.requested", "approval.resolved", "turn.finished")


class Subscription:
    """One client's subscription to one session's events."""

    def __init__(
        self, bridge: RuntimeBridge, caller: Caller, session_id: str, log: SessionLog, after: int
    ) -> None:
        self.bridge = bridge
        self._caller = caller
        self._session_id = session_id
        self._log = log
        self._sent = min(after, log.seq)
        self._deltas: list[tuple[Event, list[str]]] = []
        self._held_text = 0
        self._behind = False
        if self._sent < log.seq:
            self._fall_behind()

    def logged(self, event: Event) -> None:
        if not self._behind and self._caller.congested:
            self._fall_behind()
        if self._behind:
            # The logged event says all that the previews did.
            self._deltas = [held for held in self._deltas if held[0]["type"] in _NEVER_DROPPED]
            self._held_text = 0
            return
        self._send_deltas()
        self._send(event)

    def live(self, header: Event, text: str | None = None) -> None:
        """An event that is not logged. Texts with equal headers are joined."""
        if self._held_text > _MAX_HELD_TEXT and header["type"] not in _NEVER_DROPPED:
            if self._behind or self._caller.congested:
                return
            self._send_deltas()
        if not self._deltas:
            asyncio.get_running_loop().call_soon(self._on_tick)
        if text is None:
            self._deltas.append((header, []))
        elif self._deltas and self._deltas[-1][0] == header:
            self._deltas[-1][1].append(text)
        else:
            self._deltas.append((header, [text]))
        self._held_text += 100 if text is None else len(text) + 1

    def say_closed(self) -> None:
        if not self.bridge.closed:
            self._send(dict(protocol.SessionClosed(type="session.closed", after=self._sent)))

    def _on_tick(self) -> None:
        if self._behind or self.bridge.closed:
            return
        if self._caller.congested:
            self._fall_behind()
        else:
            self._send_deltas()

    def _fall_behind(self) -> None:
        self._behind = True
        if not self.bridge.closed:
            self.bridge.spawn(self._catch_up)

    async def _catch_up(self) -> None:
        await self._caller.drained()
        while self._sent < self._log.seq:
            async for event in sliced(self._log.events(self._sent)):
                self._send(event)
                await self._caller.drained()
        self._behind = False
        self._send_deltas()

    def _send_deltas(self) -> None:
        for header, texts in self._deltas:
            self._send(header | {"text": "".join(texts)} if texts else header)
        self._deltas.clear()
        self._held_text = 0

    def _send(self, event: Event) -> None:
        self._sent = event.get("seq", self._sent)
        self._caller.notify("session.event", event | {"session_id": self._session_id})
