"""Resume points: which session a harness keeps for each of ours, and what it has seen."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from runtime_bridge import Message, RuntimeBridge, SurfaceItem

from .launch import HarnessLaunch

FORMAT = 1


@dataclass(frozen=True, slots=True)
class ResumePoint:
    """A harness's session id, and how much of the surface that session contains."""

    harness_session: str
    items: int
    digest: str
    """A hash of those items, and of the session's command and folder."""
    instructions: str
    """A hash of the instructions that it was last given."""

    @classmethod
    def at_end(
        cls, surface: Sequence[SurfaceItem], launch: HarnessLaunch, session: str, instructions: str
    ) -> "ResumePoint":
        held = [item for item in surface if _counts(item, launch)]
        return cls(session, len(held), _digest(held, launch), text_digest(instructions))

    def unseen(
        self, history: Sequence[SurfaceItem], launch: HarnessLaunch
    ) -> Sequence[SurfaceItem] | None:
        """Return the items of `history` that the harness lacks, or None if it cannot resume."""
        places = [index for index, item in enumerate(history) if _counts(item, launch)]
        if _digest([history[index] for index in places[: self.items]], launch) != self.digest:
            return None
        if len(places) == self.items:
            return ()
        return history[places[self.items] :] if launch.entry.remote else None


class ResumePoints:
    """The stored resume points: one file for each session and harness."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._bridge = bridge
        bridge.listen("session.deleted", lambda event: self._forget(event["session_id"]))

    def get(self, session_id: str, harness: str) -> ResumePoint | None:
        """Return the resume point, or None if it is missing or damaged."""
        try:
            stored = json.loads(self._file(session_id, harness).read_bytes())
            return ResumePoint(**stored["bookmark"]) if stored["format"] == FORMAT else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, session_id: str, harness: str, resume_point: ResumePoint) -> None:
        file = self._file(session_id, harness)
        try:
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps({"format": FORMAT, "bookmark": asdict(resume_point)}))
        except OSError as error:
            self._bridge.log.warning("resume point not saved", cause=error.strerror)

    def drop(self, session_id: str, harness: str) -> None:
        self._file(session_id, harness).unlink(missing_ok=True)

    def _file(self, session_id: str, harness: str) -> Path:
        return self._bridge.data_dir / session_id / f"{harness}.json"

    def _forget(self, session_id: str) -> None:
        shutil.rmtree(self._bridge.data_dir / session_id, ignore_errors=True)


def text_digest(text: str) -> str:
    """Return the SHA-256 of a text, in hex."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _counts(item: SurfaceItem, launch: HarnessLaunch) -> bool:
    """Whether an item counts. A remote turn's observations do not: they are added later."""
    return not (launch.entry.remote and isinstance(item, Message) and item.source)


def _digest(items: Sequence[SurfaceItem], launch: HarnessLaunch) -> str:
    said = [
        (item.role if isinstance(item, Message) else item.call_id, item.text, len(item.parts))
        for item in items
    ]
    return text_digest(json.dumps([launch.argv, launch.workspace, launch.entry.remote, said]))
