"""The RPC methods that work on a session's whole history."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, cast

from pydantic import Field

from runtime_bridge import HostError, NotFound, protocol

from ...sessions import history
from ...sessions.session import Session
from ...sessions.state import Settings
from ...sessions.store import SessionStore
from ...sessions.transcript import as_markdown
from ...turns.compaction import Compaction
from ...turns.routing import SessionModels
from ...turns.runner import TurnRunner
from ...turns.table import TurnTable
from .params import Name, PageSize

MAX_EXPORT = 64 << 20
EXPORT_PAGE = 4 << 20


@dataclass(eq=False)
class HistoryMethods:
    """Handles the `session.*` methods that compact, copy, rewind, search or remove a history."""

    _sessions: SessionStore
    _models: SessionModels
    _turns: TurnTable
    _runner: TurnRunner

    async def compact(self, session_id: str) -> protocol.Compacted:
        """Replace the history that the model sees with a summary. The log keeps everything."""
        session = await self._sessions.get(session_id)

        async def compact() -> protocol.Compacted:
            seq = session.log.seq
            route = await self._models.describe(session, prepare=True)
            env = self._runner.call_environment(session, session.scope)
            compaction = Compaction(self._models, env, route)
            await compaction.run(everything=True)
            await session.log.sync()
            usage = cast("protocol.Usage", asdict(compaction.usage))
            return {"compacted": session.log.seq > seq, "usage": usage}

        with self._turns.exclusively(session, "being compacted"):
            return await session.scope.call(compact)

    async def fork(self, session_id: str, before_turn: str | None = None) -> protocol.SessionRef:
        """A new session with this one's history: up to a turn, or all but a running one."""
        session = await self._sessions.get(session_id)
        return {"session_id": (await self._sessions.fork(session, before_turn)).id}

    async def rewind(self, session_id: str, turn_id: str) -> protocol.HistoryChange:
        """Take the conversation back to before a turn. Files stay; rewind.apply does both."""
        return await self._go_back(await self._sessions.get(session_id), "rewind", turn_id)

    async def restore(self, session_id: str, seq: int) -> protocol.HistoryChange:
        """Take the conversation back to before an event. With a rewind's `seq`, that undoes it."""
        session = await self._sessions.get(session_id)
        if not 1 < seq <= session.log.seq:
            raise NotFound(f"The session has no event {seq} to go back to.")
        return await self._go_back(session, "restore", seq)

    async def search(
        self, query: Annotated[str, Field(min_length=1, max_length=1_000)], limit: PageSize = 50
    ) -> protocol.SessionMatches:
        """The newest sessions with all words of `query` in their id, folder, title or a message."""
        running = self._turns.session_ids()
        return {"sessions": await self._sessions.search_index.search(query, limit, running)}

    async def export(
        self,
        session_id: str,
        after: Annotated[int, Field(ge=0)] | None = None,
        embed_images: bool = False,
    ) -> protocol.SessionExport:
        """The whole session as Markdown, or with `after` one page of it. The first has 0.

        Rewound turns are left out. An image is only mentioned, unless `embed_images` is set.
        """
        session = await self._sessions.get(session_id)
        title = None if after else session.state.title or session.id
        size = MAX_EXPORT if after is None else EXPORT_PAGE
        events = session.log.events(after or 0)
        rewound = session.state.endings.keys() - session.state.turns
        page = await session.scope.call(as_markdown, title, events, size, rewound, embed_images)
        if after is None and page["next"]:
            raise HostError(
                f"The Markdown is over {MAX_EXPORT >> 20} MiB. Ask for it in pages, with `after`.",
                kind="too_large",
            )
        return page

    async def import_session(
        self,
        cwd: Name,
        origin: Name,
        items: list[dict[str, Any]],
        session_id: str | None = None,
        title: Name | None = None,
    ) -> protocol.SessionRef:
        """Store another program's conversation: messages, and results with the role `tool`.

        An item `{"compacted": [messages]}` replaces, for the model, all that came before it.
        """
        settings = Settings(cwd, origin=origin)
        session = await self._sessions.import_session(settings, items, session_id, title)
        return {"session_id": session.id}

    async def delete(self, session_id: str) -> protocol.Empty:
        """Remove a session for good, with its sub-agents' and what plugins keep. Audit stays."""
        await self._sessions.delete(session_id)
        return {}

    async def _go_back(
        self, session: Session, reason: str, point: str | int
    ) -> protocol.HistoryChange:
        with self._turns.exclusively(session, "being rewound"):
            event = await history.go_back(session, reason, point)
            await session.log.sync()
        return {"seq": event["seq"], "turns": event["turns"]}
