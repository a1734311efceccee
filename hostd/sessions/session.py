"""An open session: its log, the folds over it, and those who watch."""

import hashlib
import itertools
import os
import stat
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from runtime_bridge import Caller, Event, HostError, Process
from runtime_bridge.kernel import Scope, ensure_format

from ..paths import resolved
from ..slices import sliced
from . import events
from .event_masking import DeltaStreams, masked_event
from .log import FORMAT, SessionLog
from .masking import Mask
from .state import DAMAGE, State
from .subscription import Subscription
from .surface import Surface

MaskFor = Callable[[frozenset[tuple[str, str]], frozenset[str]], Mask]
"""Gives the mask for the Host's secrets and those among some variables, which spares some lines."""

_MAX_NOT_KEYS = 50_000


def temp_root(home: Path) -> Path:
    """Holds the temp folders of a home's sessions."""
    name = f"hostd-{os.geteuid()}-{zlib.crc32(os.fsencode(home)):08x}"
    return resolved(Path(tempfile.gettempdir())) / name


def temp_folder(home: Path, session_id: str) -> Path:
    """Short, since programs make unix sockets in it, whose paths may have only 107 bytes."""
    digest = hashlib.sha256(session_id.encode()).hexdigest()
    return temp_root(home) / (session_id if len(session_id) <= 17 else f"+{digest[:16]}")


class Session:
    """An open session. It is the only writer of its events, logged or live, and masks them all."""

    def __init__(self, scope: Scope, path: Path, mask_for: MaskFor) -> None:
        self.id = path.parent.name
        self.scope = scope
        self.log = SessionLog(path)
        self.state = State()
        self.surface = Surface()
        self.last_used = scope.supervisor.loop.time()
        self.subscriptions: dict[Caller, Subscription] = {}
        self.background: list[Process] = []
        """The processes that its calls left running."""
        self.notes: deque[str] = deque(maxlen=20)
        """What happened in the background, for the model to read with its next tool result."""
        self._unwritten: list[Mapping[str, Any]] = []
        self._mask_for = mask_for
        self._variables: frozenset[tuple[str, str]] = frozenset()
        self._not_keys: frozenset[str] = frozenset()
        self._streams = DeltaStreams()
        self._arrived: tuple[Event, list[str]] | None = None
        scope.defer(self._close)
        self.log.open()

    @property
    def idle(self) -> bool:
        """Nothing runs in it and nobody watches it. Disposers only wait for it to close."""
        running = any(held.kind != "disposer" for held in self.scope.stack)
        return not (running or self.scope.calls or self.subscriptions or self._unwritten)

    @cached_property
    def temp_path(self) -> Path:
        """Where its temp folder is, once `temp_dir` has made it."""
        return temp_folder(self.log.path.parents[2], self.id)

    def temp_dir(self) -> Path:
        """Return its temp folder, and make it if it is missing."""
        folder = self.temp_path
        root, missing = folder.parent, not folder.is_dir()
        if missing:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)  # $TMPDIR itself may be gone
        status = root.lstat()
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
            raise HostError(
                f"{root} is not this user's folder. Remove it, or run `hostd serve` with another"
                " TMPDIR."
            )
        if missing:
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    async def replay(self) -> None:
        """Fold the stored log into `state` and `surface`. Damaged events are skipped."""
        async for event in sliced(self.log.replay()):
            if event["type"] == "session.created":
                ensure_format(f"The session {self.id}", event.get("format"), FORMAT)
            try:
                self._apply(event)
            except DAMAGE:
                self.log.note_damage(f"event {event['seq']} is not a valid {event['type']}")

    def hide_secrets_of(self, env: Mapping[str, str]) -> None:
        """Mask an environment's secrets too. Earlier ones stay masked: a command may hold them."""
        self.hide_secrets(env.items())

    def hide_secrets(self, settings: Iterable[tuple[str, str]]) -> None:
        """As `hide_secrets_of`, for pairs of name and value."""
        if new := set(settings) - self._variables:
            self._variables |= new

    def spare(self, lines: Iterable[str]) -> None:
        """Stop masking lines that look like a private key's, but are known to be other data."""
        if len(self._not_keys) < _MAX_NOT_KEYS and (new := set(lines) - self._not_keys):
            self._not_keys |= new

    def mask(self) -> Mask:
        """The mask for the secrets that are known now."""
        return self._mask_for(self._variables, self._not_keys)

    def masked(self, event: Mapping[str, Any]) -> Event:
        """An event as this session would write it."""
        return masked_event(event, self.mask())

    def record(self, event: Mapping[str, Any]) -> Event:
        """Append an event, fold it in, and tell those who watch. Raises if the disk refuses."""
        self.write_refused()
        return self._append(event)

    def write_refused(self) -> None:
        """Write the events that the disk refused earlier. Raises if it still does."""
        while self._unwritten:
            self._append(self._unwritten[0])
            del self._unwritten[0]

    def record_eventually(self, endings: Iterable[Mapping[str, Any]]) -> bool:
        """Record events that must not be lost, and return whether all are written.

        One that the disk refuses is sent live now, and is written before the next event.
        """
        for event in endings:
            try:
                self.record(event)
            except HostError:
                self._unwritten.append(event)
                self.live(event)
        return not self._unwritten

    def ending_of(self, turn_id: str) -> Mapping[str, Any] | None:
        """A turn's `turn.finished`, even one that the disk has refused so far."""
        if seq := self.state.endings.get(turn_id):
            return next(self.log.events(seq - 1))
        endings = (event for event in self._unwritten if event["type"] == "turn.finished")
        return next((self.masked(each) for each in endings if each["turn_id"] == turn_id), None)

    def live(self, event: Mapping[str, Any]) -> None:
        """Send an event to those who watch, without logging it."""
        self._end_streams(event)
        masked = self.masked(event)
        for subscription in self.subscriptions.values():
            subscription.live(masked)

    def stream(self, header: Event, text: str) -> None:
        """Send a delta. The event that completes its text, such as a message, ends the stream.

        Deltas that arrive in one tick of the loop are masked as one.
        """
        if self._arrived and self._arrived[0] == header:
            self._arrived[1].append(text)
            return
        self._end_streams(header)
        self._arrived = header, [text]
        self.scope.supervisor.loop.call_soon(self._send_arrived)

    def abort_streams(self, turn_id: str) -> None:
        """End the streams that a turn leaves unfinished."""
        self._send_arrived()
        for header, text in self._streams.abort(turn_id):
            self._send_delta(header, text)

    async def write_fork(self, path: Path, settings: Event, before: int) -> None:
        """Copy the events before one to a new log. They keep the numbers that others refer to."""
        created: Mapping[str, Any] = events.session_created(settings)
        earlier = itertools.takewhile(lambda event: event["seq"] < before, self.log.events(1))
        fork, mask = SessionLog(path), self.mask()
        try:
            fork.open()
            async for event in sliced(itertools.chain([created], earlier)):
                if event["type"] != "session.updated":
                    fork.append(masked_event(event, mask))
        except BaseException:
            fork.discard()
            raise
        finally:
            fork.close()

    def subscribe(self, caller: Caller, after: int | None, *, so_far: bool = False) -> None:
        self.unsubscribe(caller)
        bridge = caller.bridge.child(f"subscription:{self.id}")
        start = self.log.seq if after is None else after
        subscription = Subscription(bridge, caller, self.id, self.log, start)
        self.subscriptions[caller] = subscription
        if so_far:
            for header, text in self._streams.so_far():
                subscription.live(header, text)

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

    def _send_arrived(self) -> None:
        if self._arrived:
            (header, texts), self._arrived = self._arrived, None
            self._send_delta(header, self._streams.feed(header, "".join(texts), self.mask()))

    def _end_streams(self, event: Mapping[str, Any]) -> None:
        self._send_arrived()
        for header, text in self._streams.ended_by(event):
            self._send_delta(header, text)

    def _send_delta(self, header: Event, text: str) -> None:
        if text:
            for subscription in self.subscriptions.values():
                subscription.live(header, text)

    def _append(self, fields: Mapping[str, Any]) -> Event:
        self._end_streams(fields)
        event = self.log.append(self.masked(fields))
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
