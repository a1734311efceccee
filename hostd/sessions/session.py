"""An open session: its log, the folds over it, and those who watch."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runtime_bridge import Caller, Event, HostError
from runtime_bridge.kernel import Scope, ensure_format

from ..paths import resolved
from .log import FORMAT, SessionLog
from .state import DAMAGE, State
from .subscription import Subscription
from .surface import Surface

if TYPE_CHECKING:
    from .turn import RunningTurn


def temp_root(home: Path) -> Path:
    """Holds the temp folders of a home's sessions."""
    name = f"hostd-{os.geteuid()}-{zlib.crc32(os.fsencode(home)):08x}"
    return resolved(Path(tempfile.gettempdir())) / name


def temp_folder(home: Path, session_id: str) -> Path:
    """Short, since programs make unix sockets in it, whose paths may have only 107 bytes."""
    digest = hashlib.sha256(session_id.encode()).hexdigest()
    return temp_root(home) / (session_id if len(session_id) <= 17 else f"+{digest[:16]}")


class Session:
    def __init__(self, scope: Scope, path: Path) -> None:
        self.id = path.parent.name
        self.scope = scope
        self.log = SessionLog(path)
        self.state = State()
        self.surface = Surface()
        self.turn: RunningTurn | None = None
        self.activity: str | None = None
        """What it is doing instead of a turn, such as being compacted."""
        self.last_used = scope.supervisor.loop.time()
        self.subscriptions: dict[Caller, Subscription] = {}
        self._owed: list[Event] = []
        scope.defer(self._close)
        self.log.open()

    @property
    def idle(self) -> bool:
        """Nothing would notice if it left memory."""
        return len(self.scope.stack) == 1 and not (self.scope.calls or self.subscriptions)

    @cached_property
    def temp_path(self) -> Path:
        """Where its temp folder is, once `temp_dir` has made it."""
        return temp_folder(self.log.path.parents[2], self.id)

    def temp_dir(self) -> Path:
        folder = self.temp_path
        root, missing = folder.parent, not folder.is_dir()
        if missing:
            root.mkdir(mode=0o700, exist_ok=True)
        status = root.lstat()
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
            raise HostError(f"{root} is not this user's folder. Remove it, or set TMPDIR.")
        if missing:
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def ensure_free(self) -> None:
        if self.turn:
            raise HostError(
                f"The session {self.id} is in a turn. Steer it, cancel it, or wait for its end.",
                kind="busy",
                turn_id=self.turn.id,
            )
        if self.activity:
            raise HostError(
                f"The session {self.id} is {self.activity}. Wait for that.", kind="busy"
            )

    def replay(self) -> None:
        for event in self.log.replay():
            if event["type"] == "session.created":
                ensure_format(f"The session {self.id}", event.get("format"), FORMAT)
            try:
                self._apply(event)
            except DAMAGE:
                self.log.note_damage(f"event {event['seq']} is not a valid {event['type']}")

    def record(self, event: Event) -> Event:
        """Append an event, fold it in, and tell those who watch. Raises if the disk refuses."""
        while self._owed:
            self._append(self._owed[0])
            del self._owed[0]
        return self._append(event)

    def record_eventually(self, events: Iterable[Event]) -> bool:
        """For endings, which must not be lost: what the disk refuses precedes the next event."""
        for event in events:
            try:
                self.record(event)
            except HostError:
                self._owed.append(event)
                self.live(event)
        return not self._owed

    def live(self, header: Event, text: str | None = None) -> None:
        for subscription in self.subscriptions.values():
            subscription.live(header, text)

    def subscribe(self, caller: Caller, after: int | None) -> None:
        self.unsubscribe(caller)
        bridge = caller.bridge.child(f"subscription:{self.id}")
        start = self.log.seq if after is None else after
        subscription = Subscription(bridge, caller, self.id, self.log, start)
        self.subscriptions[caller] = subscription

        def forget() -> None:
            if self.subscriptions.get(caller) is subscription:
                del self.subscriptions[caller]

        bridge.defer(forget)

    def unsubscribe(self, caller: Caller) -> None:
        if subscription := self.subscriptions.pop(caller, None):
            subscription.bridge.release()

    def discard(self) -> None:
        """Undo a creation that was cut short, so that it can be tried again."""
        self.scope.release()
        self.log.discard()

    def _append(self, fields: Event) -> Event:
        event = self.log.append(fields)
        self._apply(event)
        self.last_used = self.scope.supervisor.loop.time()
        for subscription in self.subscriptions.values():
            subscription.logged(event)
        self.scope.kernel.emit(event | {"session_id": self.id})
        return event

    def _apply(self, event: Event) -> None:
        self.surface.apply(event)
        self.state.apply(event)

    def _close(self) -> None:
        for caller, subscription in list(self.subscriptions.items()):
            subscription.say_closed()
            self.unsubscribe(caller)
        self.log.close()
        with suppress(OSError):  # spill files stay, since the history names them
            self.temp_path.rmdir()
            self.temp_path.parent.rmdir()
