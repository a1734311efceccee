"""Which sessions are busy, and with what."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from runtime_bridge import HostError, ScopeClosed

from ..sessions.session import Session
from .turn import RunningTurn


class TurnTable:
    """The running turns. A session runs one turn, or one job on its whole history, at a time."""

    def __init__(self) -> None:
        self._turns: dict[Session, RunningTurn] = {}
        self._activities: dict[Session, str] = {}
        self._holding = False
        self.closed = False
        """Whether the turns were suspended for a restart, so that no other may start."""

    def of(self, session: Session) -> RunningTurn | None:
        """The turn that a session is running, if any."""
        return self._turns.get(session)

    def running(self) -> list[RunningTurn]:
        return list(self._turns.values())

    def session_ids(self) -> set[str]:
        """The ids of the sessions that are in a turn."""
        return {session.id for session in self._turns}

    def add(self, turn: RunningTurn) -> None:
        self._turns[turn.env.session] = turn
        if self._holding:
            turn.handle.pause.hold()

    def hold(self) -> None:
        """Stop each turn, and each new one, at the next point where it could be suspended."""
        self._holding = True
        for turn in self._turns.values():
            turn.handle.pause.hold()

    def release(self, keep: Container[object]) -> None:
        """Let the turns go on, except those in `keep`."""
        self._holding = False
        for turn in self._turns.values():
            if not (turn in keep or self.closed):
                turn.handle.pause.release()

    def suspend_all(self) -> None:
        """Close the turns without an end in their logs, and let no other start."""
        self.closed = True
        for turn in self.running():
            turn.suspend()

    def remove(self, turn: RunningTurn) -> None:
        del self._turns[turn.env.session]

    async def cancel_all(self, kind: str | None = None) -> int:
        """Abort every turn, wait for their ends, and return how many there were."""
        turns = self.running()
        for turn in turns:
            turn.cancel(kind=kind)
        for turn in turns:
            await turn.result()
        return len(turns)

    def ensure_free(self, session: Session) -> None:
        """Raise the error `busy` if the session is."""
        if self.closed:
            raise ScopeClosed("The daemon restarts. Send this again.", kind="restarting")
        if turn := self.of(session):
            raise HostError(
                f"The session {session.id} is in a turn. Steer it, cancel it, or wait for its end.",
                kind="busy",
                turn_id=turn.id,
            )
        if activity := self._activities.get(session):
            raise HostError(f"The session {session.id} is {activity}. Try again.", kind="busy")

    @contextmanager
    def exclusively(self, session: Session, activity: str) -> Iterator[None]:
        """Keep turns out of a session during an activity, such as "being compacted"."""
        self.ensure_free(session)
        self._activities[session] = activity
        try:
            yield
        finally:
            del self._activities[session]
