"""All of a home's sessions. A stored one opens on first use, and an idle one leaves memory."""

import os
import re
import secrets
import shutil
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

from runtime_bridge import (
    Conflict,
    HostError,
    InvalidArguments,
    NotFound,
    RuntimeBridge,
    protocol,
    write_atomically,
)
from runtime_bridge.kernel import Scope, storage_error

from ..home import Home
from ..slices import sliced
from . import events, history, observations
from .importing import as_events
from .listing import LISTED, UPDATED_MARK, SessionIndex, state_from_head
from .log import FILE_NAME
from .masking import Mask
from .session import MaskFor, Session
from .state import Settings, title_of

IDLE_SECONDS = 60.0
MAX_IDLE_SESSIONS = 64
MAX_ENVIRONMENTS = 10_000

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_HOST_STOPPED = "The Host stopped in the middle of this turn. Nothing was run again."


class SessionStore:
    """Creates, opens, copies and deletes sessions, and keeps their environments in memory."""

    def __init__(self, scope: Scope, home: Home, mask_for: MaskFor) -> None:
        self.folder = home.sessions
        self.index = SessionIndex(home.sessions, home.indexes / "sessions.sqlite")
        self.search_index = SessionIndex(home.sessions, home.indexes / "search.sqlite")
        """A file of its own, so that no list waits while a search reads whole logs."""
        self._mask_for = mask_for
        self.open_sessions: dict[str, Session] = {}
        self.default_environment: Mapping[str, str] = os.environ
        """For the sessions that no client gave one."""
        self.handed_over: set[str] = set()
        """The sessions whose open turn was suspended by a restart, and not cut short."""
        self._scope = scope
        self._opening: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._environments: OrderedDict[str, Mapping[str, str]] = OrderedDict()
        scope.timer(IDLE_SECONDS / 4, self._evict, repeat=True)

    def path_of(self, session_id: str) -> Path:
        if not _ID.fullmatch(session_id):
            raise InvalidArguments(
                "A session id has up to 128 letters, digits, dots, dashes and underscores,"
                " and does not start with a dot or a dash."
            )
        return self.folder / session_id / FILE_NAME

    def new_id(self) -> str:
        return f"{time.strftime('%y%m%d')}-{secrets.token_hex(5)}"

    def create(
        self, settings: Settings, session_id: str | None = None, title: str | None = None
    ) -> Session:
        path = self.path_of(self.new_id() if session_id is None else session_id)
        if path.exists():
            raise Conflict(f"The session {session_id} exists. Use it, or choose another id.")
        if removed := self.open_sessions.get(path.parent.name):
            removed.scope.release()
        session = self._attach(path)
        fields = asdict(settings) | {"title": title and title_of(session.mask()(title))}
        try:
            if settings.parent:
                write_atomically(self._children_folder(settings.parent) / session.id, "")
            session.record(events.session_created(fields))
        except HostError:
            session.discard()
            raise
        return self._keep(session)

    def update(self, session: Session, changes: Mapping[str, object]) -> None:
        """Log a change of its settings or title."""
        if changes.keys() & LISTED:
            write_atomically(session.log.path.with_name(UPDATED_MARK), "")
        session.record(events.session_updated(changes))

    async def import_session(
        self,
        settings: Settings,
        items: list[dict[str, Any]],
        session_id: str | None,
        title: str | None,
    ) -> Session:
        """Create a session from another program's conversation: all of it, or nothing."""
        imported = [event async for event in sliced(as_events(items))]
        session = self.create(settings, session_id, title)

        async def write() -> None:
            async for event in sliced(imported):
                if event["type"] == "surface.replaced":
                    event["replaces"].extend(block.seq for block in session.surface.blocks)
                session.record(event)

        del self.open_sessions[session.id]  # nobody may use it before it is whole
        try:
            async with self._lock_of(session.id):
                await session.scope.call(write)
                self._keep(session)
        except BaseException:
            session.discard()
            raise
        return session

    async def fork(self, session: Session, before_turn: str | None) -> Session:
        """Copy a session up to a turn. By default only a running turn is left out."""
        log, turn_id = session.log, before_turn or session.state.open_turn
        settings = {name: value for name, value in asdict(session.state.settings).items() if value}
        settings |= {"forked_from": session.id, "title": session.state.title}
        path = self.path_of(self.new_id())
        end = log.seq + 1

        async def copy() -> None:
            before = await history.start_of_turn(log.events(), turn_id) if turn_id else end
            await session.write_fork(path, settings, before)

        await session.scope.call(copy)
        fork = await self.get(path.parent.name)
        self.set_environment(fork, self.environment(session))
        self._scope.kernel.emit(
            protocol.SessionForked(
                type="session.forked", session_id=fork.id, forked_from=session.id
            )
        )
        return fork

    async def delete(self, session_id: str) -> None:
        """Remove a session's files, and then its sub-agents' sessions."""
        folder = self.stored_path(session_id).parent
        session = await self.get(session_id)  # fails if another Host has it open
        children = self._children(session_id)
        try:
            shutil.rmtree(folder)
        except OSError as error:
            raise storage_error(folder, error) from None
        await self.close(session_id)
        with anyio.CancelScope(shield=True):
            await self.index.forget(session_id)
            await self.search_index.forget(session_id)
        await anyio.to_thread.run_sync(shutil.rmtree, session.temp_path, True)
        deleted = protocol.SessionDeleted(type="session.deleted", session_id=session_id)
        self._scope.kernel.emit(deleted)
        for child in children:
            with suppress(NotFound):
                await self.delete(child)

    def mask_of(self, session_id: str | None) -> Mask:
        """The mask of an open session, or else the one for the Host's own secrets."""
        session = self.open_sessions.get(session_id or "")
        return session.mask() if session else self._mask_for(frozenset(), frozenset())

    async def get(self, session_id: str) -> Session:
        """Open a session. Use it before the next await, or hold something in its scope."""
        if (known := self.open_sessions.get(session_id)) and known.log.unlinked:
            known.scope.release()
        while (session := self.open_sessions.get(session_id)) is None or session.scope.closing:
            if session:
                await session.scope.wait_ended()
                self._forget(session)
            else:
                await self._scope.detached(self._open, session_id)
        session.last_used = self._scope.supervisor.loop.time()
        return session

    async def close(self, session_id: str) -> None:
        self._environments.pop(session_id, None)
        if session := self.open_sessions.get(session_id):
            await session.scope.aclose()
            self._forget(session)
        else:
            self.stored_path(session_id)

    def _children(self, session_id: str) -> list[str]:
        """The stored sessions of its sub-agents."""
        noted = (file.name for file in self._children_folder(session_id).glob("[!.]*"))
        heads = {name: state_from_head(self.path_of(name)) for name in noted}
        return [name for name, head in heads.items() if head.settings.parent == session_id]

    def stored_path(self, session_id: str) -> Path:
        if not (path := self.path_of(session_id)).is_file():
            raise NotFound(f"There is no session {session_id}. `hostd sessions` lists them.")
        return path

    def environment(self, session: Session, ancestors: Sequence[str] = ()) -> Mapping[str, str]:
        """The last one that a client gave for this session or one above it, else the default."""
        for session_id in (session.id, session.state.settings.parent, *ancestors):
            if session_id and session_id in self._environments:
                return self._environments[session_id]
        return self.default_environment

    def set_environment(self, session: Session, env: Mapping[str, str] | None) -> None:
        if env is None or env is self.default_environment:
            return
        session.hide_secrets_of(env)
        latest = next(reversed(self._environments.values()), None)
        self._environments[session.id] = latest if latest and latest == env else env
        self._environments.move_to_end(session.id)
        if len(self._environments) > MAX_ENVIRONMENTS:
            self._environments.popitem(last=False)

    def environments(self) -> dict[str, dict[str, str]]:
        """The environments that clients gave, by session id, for the next process."""
        return {session_id: dict(env) for session_id, env in self._environments.items()}

    def adopt_environments(self, environments: Mapping[str, Mapping[str, str]]) -> None:
        self._environments.update(environments)

    def _children_folder(self, session_id: str) -> Path:
        return self.path_of(session_id).with_name("children")

    def _lock_of(self, session_id: str) -> anyio.Lock:
        """Held while a session is read or imported. A long log keeps no other from opening."""
        return self._opening.setdefault(session_id, anyio.Lock(fast_acquire=True))

    async def _open(self, session_id: str) -> None:
        async with self._lock_of(session_id):
            if session_id in self.open_sessions:
                return
            session = self._attach(self.stored_path(session_id))
            try:
                await session.replay()
            except BaseException:
                await session.scope.aclose()
                raise
            for note in session.log.damage:
                RuntimeBridge(session.scope).log.warning("damaged session log", damage=note)
            if session_id not in self.handed_over:
                _end_what_a_crash_left(session)
            self._keep(session)

    def _attach(self, path: Path) -> Session:
        scope = self._scope.child(f"session:{path.parent.name}", session=path.parent.name)
        try:
            return Session(scope, path, self._mask_for)
        except BaseException:
            scope.release()
            raise

    def _keep(self, session: Session) -> Session:
        session.hide_secrets_of(self.environment(session))
        self.open_sessions[session.id] = session
        if len(self.open_sessions) % MAX_IDLE_SESSIONS == 0:
            self._evict()
        return session

    def _forget(self, session: Session) -> None:
        if self.open_sessions.get(session.id) is session:
            del self.open_sessions[session.id]

    def _evict(self) -> None:
        for ended in [session for session in self.open_sessions.values() if session.scope.ended]:
            self._forget(ended)
        for session in self.open_sessions.values():
            with suppress(HostError):
                session.write_refused()
        idle = [session for session in self.open_sessions.values() if session.idle]
        idle.sort(key=lambda session: -session.last_used)
        horizon = self._scope.supervisor.loop.time() - IDLE_SECONDS
        for rank, session in enumerate(idle):
            if rank >= MAX_IDLE_SESSIONS or session.last_used < horizon:
                session.scope.release()


def _end_what_a_crash_left(session: Session) -> None:
    turn_id = session.state.open_turn
    observations.end_open_calls(session, "unknown")
    if turn_id:
        ending = events.turn_finished(
            turn_id, "failed", error=_HOST_STOPPED, error_kind="host_stopped"
        )
        session.record_eventually([ending])
