"""The RPC methods that work on a session's whole history."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Annotated, Any

import anyio.to_thread
from pydantic import Field

from runtime_bridge import Event, NotFound, RuntimeBridge
from runtime_bridge.kernel import storage_error

from ...sessions import history, listing
from ...sessions.importing import as_events
from ...sessions.session import Session
from ...sessions.state import Settings
from ...sessions.transcript import as_markdown
from ...turns.compaction import Compaction
from ...turns.settings import Setup
from .params import Name
from .sessions import PageSize


class HistoryMethods:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sessions = setup.sessions

    def serve(self, bridge: RuntimeBridge) -> None:
        bridge.add_method("session.compact", self.compact)
        bridge.add_method("session.fork", self.fork)
        bridge.add_method("session.rewind", self.rewind)
        bridge.add_method("session.restore", self.restore)
        bridge.add_method("session.search", self.search)
        bridge.add_method("session.export", self.export)
        bridge.add_method("session.import", self.import_session)
        bridge.add_method("session.delete", self.delete)

    async def compact(self, session_id: str) -> dict[str, Any]:
        """Replace the history that the model sees with a summary. The log keeps everything."""
        session = await self._sessions.get(session_id)

        async def compact() -> dict[str, Any]:
            seq = session.log.seq
            route, _ = await self._setup.route(session)
            compaction = Compaction(self._setup.models, session, route)
            await compaction.run(everything=True)
            await session.log.sync()
            return {"compacted": session.log.seq > seq, "usage": asdict(compaction.usage)}

        with _exclusively(session, "being compacted"):
            return await session.scope.call(compact)

    async def fork(self, session_id: str, before_turn: str | None = None) -> dict[str, str]:
        """A new session with this one's history: up to a turn, or all but a running one."""
        session = await self._sessions.get(session_id)
        log, turn_id = session.log, before_turn or session.state.open_turn
        settings = {name: value for name, value in asdict(session.state.settings).items() if value}
        settings |= {"forked_from": session.id, "title": session.state.title}
        path = self._sessions.path_of(self._sessions.new_id())
        end, mask = log.seq + 1, session.mask()

        def copy() -> None:
            before = history.start_of_turn(log.events(), turn_id) if turn_id else end
            session.write_fork(path, settings, before, mask)

        await session.scope.call(anyio.to_thread.run_sync, copy)
        fork = await self._sessions.get(path.parent.name)
        self._sessions.set_environment(fork, self._sessions.environment(session))
        fork.scope.kernel.emit({"type": "session.forked", "session_id": fork.id})
        return {"session_id": fork.id}

    async def rewind(self, session_id: str, turn_id: str) -> Event:
        """Take the conversation back to before a turn. Files stay; rewind.apply does both."""
        return await self._go_back(await self._sessions.get(session_id), "rewind", turn_id)

    async def restore(self, session_id: str, seq: int) -> Event:
        """Take the conversation back to before an event. With a rewind's `seq`, that undoes it."""
        session = await self._sessions.get(session_id)
        if not 1 < seq <= session.log.seq:
            raise NotFound(f"The session has no event {seq} to go back to.")
        return await self._go_back(session, "restore", seq)

    async def search(
        self, query: Annotated[str, Field(min_length=1, max_length=1_000)], limit: PageSize = 50
    ) -> dict[str, list[Event]]:
        """The newest sessions in which a message or the title has every word of `query`."""
        found = itertools.islice(listing.search(self._sessions.folder, query), limit)
        return {"sessions": await anyio.to_thread.run_sync(list, found, abandon_on_cancel=True)}

    async def export(self, session_id: str) -> dict[str, str]:
        """The whole session as Markdown."""
        session = await self._sessions.get(session_id)
        title, events = session.state.title or session.id, session.log.events()
        markdown: str = await session.scope.call(
            anyio.to_thread.run_sync, as_markdown, title, events
        )
        return {"markdown": markdown}

    def import_session(
        self,
        cwd: Name,
        origin: Name,
        items: list[dict[str, Any]],
        session_id: str | None = None,
        title: Name | None = None,
    ) -> dict[str, str]:
        """Store another program's conversation: messages, and results with the role `tool`.

        An item `{"compacted": [messages]}` replaces, for the model, all that came before it.
        """
        events = list(as_events(items))
        session = self._sessions.create(Settings(cwd, origin=origin), session_id, title)
        try:
            for event in events:
                if event["type"] == "surface.replaced":
                    event["replaces"] = [block.seq for block in session.surface.blocks]
                session.record(event)
        except BaseException:
            session.discard()
            raise
        return {"session_id": session.id}

    async def delete(self, session_id: str) -> dict[str, Any]:
        """Remove a session for good, with its sub-agents' and what plugins keep. Audit stays."""
        folder = self._sessions.stored_path(session_id).parent
        session = await self._sessions.get(session_id)  # fails if another Host has it open
        children = self._sessions.children(session_id)
        try:
            shutil.rmtree(folder)
        except OSError as error:
            raise storage_error(folder, error) from None
        await self._sessions.close(session_id)
        await anyio.to_thread.run_sync(shutil.rmtree, session.temp_path, True)
        session.scope.kernel.emit({"type": "session.deleted", "session_id": session_id})
        for child in children:
            with suppress(NotFound):
                await self.delete(child)
        return {}

    async def _go_back(self, session: Session, reason: str, point: str | int) -> Event:
        log = session.log

        def fold() -> Any:
            seq = history.start_of_turn(log.events(), point) if isinstance(point, str) else point
            return history.fold_before(log.events(), seq)

        with _exclusively(session, "being rewound"):
            surface, state = await session.scope.call(anyio.to_thread.run_sync, fold)
            now, then = session.state.turns, state.turns
            event = session.record(
                {
                    "type": "surface.replaced",
                    "reason": reason,
                    **history.change_between(session.surface, surface),
                    "turns": [turn for turn in now | then if (turn in now) != (turn in then)],
                }
            )
            if state.plan != session.state.plan:
                session.record({"type": "plan.updated", "plan": state.plan})
            return {"seq": event["seq"], "turns": event["turns"]}


@contextmanager
def _exclusively(session: Session, activity: str) -> Iterator[None]:
    session.ensure_free()
    session.activity = activity
    try:
        yield
    finally:
        session.activity = None
