"""Windows of time in which an agent could change files, and whose change a scan has found."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .scan import clock_tick
from .versions import UNSAVED_FOLDER, Change, Version, is_within

BACKGROUND = "A background command may have changed it, or you."
OTHER_SESSION = "Another session was working in this folder when it changed."
LATE = "It changed after the agent's call was last known to run, so the change may be yours."

Owned = Iterator[tuple[str, Change]]
"""Changes, each with the name of an action."""


@dataclass(frozen=True, slots=True)
class Window:
    """The time in which one call, background command or rewind could change one folder."""

    actions: Mapping[str, str]
    """For each session that answers for it, the turn or rewind. A sub-agent's parents do too."""
    call_id: str
    root: str
    hidden: Sequence[str] = ()
    """The paths that the session may not read."""
    background: bool = False
    files: Mapping[str, tuple[Version, bool]] | None = None
    """For an edit, which names its paths: each one's version before, and whether it is ignored."""
    pid: int = 0
    started: float = 0.0
    ended: float = math.inf
    id: int = field(default=0, compare=False)

    @property
    def session_id(self) -> str:
        return next(iter(self.actions))

    @property
    def action(self) -> str:
        return self.actions[self.session_id]

    def ended_before(self, change: Change) -> bool:
        return self.ended < change.time


def attribute(
    changes: Sequence[Change], since: float, own: Sequence[Window], recent: Sequence[Window]
) -> Owned:
    """Give each change to the actions that may have made it. Without one, it is the user's.

    The changes happened after `since`. The windows in `own` were open on the scanned folder in that
    time, and those in `recent` on any folder.
    """
    sessions = {session for window in own for session in window.actions}
    for change in changes:
        # A file's time is kept when a folder above it is renamed.
        is_old = change.time < since - clock_tick(change.time)
        for session in sessions:
            windows = [w for w in own if session in w.actions and _reaches(w, change)]
            if not windows:
                continue
            window = min(windows, key=lambda w: (w.ended_before(change), w.background))
            rivals = (w for w in recent if session not in w.actions and _reaches(w, change))
            doubt = _doubt(change, window, rivals, is_old=is_old) or change.doubt
            moment = min(max(change.time, window.started, since), window.ended)
            yield window.actions[session], replace(change, doubt=doubt, time=moment)


def unscanned(folders: Iterable[str], since: float, own: Sequence[Window], now: float) -> Owned:
    """Give each action the folders that a scan left out, and that it could have changed."""
    for folder in folders:
        for window in own:
            moment, start = min(window.ended, now), max(window.started, since)
            change = Change(folder, *UNSAVED_FOLDER, moment, unscanned_since=start)
            if _reaches(window, change):
                yield from ((action, change) for action in window.actions.values())


def _reaches(window: Window, change: Change) -> bool:
    return is_within(change.path, {window.root}) and not is_within(change.path, window.hidden)


def _doubt(change: Change, window: Window, rivals: Iterable[Window], *, is_old: bool) -> str:
    if window.background:
        return BACKGROUND
    if any(is_old or rival.started <= change.time + clock_tick(change.time) for rival in rivals):
        return OTHER_SESSION
    return LATE if window.ended_before(change) else ""
