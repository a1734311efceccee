"""Which session of its own a harness has for one of ours, and how much of the surface it holds."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from runtime_bridge import Message, RuntimeBridge, SurfaceItem

from .launch import Launch

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Bookmark:
    harness_session: str
    items: int
    digest: str
    """Of those items, and of the command and folder that the session belongs to."""
    instructions: str
    """A digest of those that it was last given."""

    @classmethod
    def at_end(
        cls, surface: Sequence[SurfaceItem], launch: Launch, session: str, instructions: str
    ) -> "Bookmark":
        held = [item for item in surface if _counts(item, launch)]
        return cls(session, len(held), _digest(held, launch), text_digest(instructions))

    def unseen(
        self, history: Sequence[SurfaceItem], launch: Launch
    ) -> Sequence[SurfaceItem] | None:
        """What the harness's session lacks of `history`, or None if it must not go on."""
        places = [index for index, item in enumerate(history) if _counts(item, launch)]
        if _digest([history[index] for index in places[: self.items]], launch) != self.digest:
            return None
        if len(places) == self.items:
            return ()
        return history[places[self.items] :] if launch.entry.remote else None


class Bookmarks:
    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        bridge.listen("session.deleted", lambda event: self._forget(event["session_id"]))

    def get(self, session_id: str, harness: str) -> Bookmark | None:
        """None for a damaged file too: the log has all that a new session needs."""
        try:
            stored = json.loads(self._file(session_id, harness).read_bytes())
            return Bookmark(**stored["bookmark"]) if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, session_id: str, harness: str, bookmark: Bookmark) -> None:
        file = self._file(session_id, harness)
        try:
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps({"format": FORMAT, "bookmark": asdict(bookmark)}))
        except OSError as error:
            self._bridge.log.warning("bookmark not saved", cause=error.strerror)

    def drop(self, session_id: str, harness: str) -> None:
        self._file(session_id, harness).unlink(missing_ok=True)

    def _file(self, session_id: str, harness: str) -> Path:
        return self._bridge.data_dir / session_id / f"{harness}.json"

    def _forget(self, session_id: str) -> None:
        shutil.rmtree(self._bridge.data_dir / session_id, ignore_errors=True)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _counts(item: SurfaceItem, launch: Launch) -> bool:
    """A remote turn gains observations when a local one follows, and is still the same turn."""
    return not (launch.entry.remote and isinstance(item, Message) and item.source)


def _digest(items: Sequence[SurfaceItem], launch: Launch) -> str:
    said = [
        (item.role if isinstance(item, Message) else item.call_id, item.text, len(item.parts))
        for item in items
    ]
    return text_digest(json.dumps([launch.argv, launch.workspace, launch.entry.remote, said]))
