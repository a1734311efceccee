"""Remembers a project's git hooks and config as the user last saw them, across restarts.

Not every sandbox can keep an agent from changing these files, and they run with whatever the user
next lets out of it. So that approval names each change, and no saved answer spares it, unless the
change is known to be the user's: made since any agent last acted, to a file that none had touched.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from runtime_bridge import HostError, Limits, RuntimeBridge, read_text, write_atomically
from runtime_bridge.kernel import Scope, ensure_format

from ..home import Home
from ..policy.store import project_file
from .activity import Activity
from .call_environment import PolicyContext
from .limits import fingerprints

FORMAT = 1

_BY_AN_AGENT = "agent"


@dataclass(slots=True)
class _Seen:
    """The stored states of a project's watched files."""

    files: dict[str, str] = field(default_factory=dict)
    authors: dict[str, str] = field(default_factory=dict)
    """For a file that has changed since: the state that the user left it in, or `_BY_AN_AGENT`."""


class GitWatch:
    """Tracks changes to a project's git hooks and config, and whether an agent made them."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._activity = Activity(home.path / "projects/acting")
        self._acting: set[tuple[Scope | RuntimeBridge, Limits]] = set()
        self._reach: set[Path] = set()

    def begin(self, context: PolicyContext, during: Scope | RuntimeBridge) -> None:
        """An agent may act from now until that scope has closed."""
        limits = context.limits
        if (key := (during, limits)) in self._acting:
            return
        self._reach.update(path for path in limits.writable if path != limits.temp)
        if limits.mode == "danger-full-access":
            self._reach.add(context.project)
        if limits.watched and not self._file(context).exists():
            self.accept(context)
        elif self._activity.quiet_since():
            self.changes(context)

        def end() -> None:
            self._acting.remove(key)
            try:
                self.changes(context)
            finally:
                self._activity.leave()

        self._acting.add(key)
        self._activity.enter()
        during.defer(end)

    def in_reach(self, path: Path) -> bool:
        """Whether an agent that acted since the Host's start could write at or below a path."""
        return any(path.is_relative_to(root) or root.is_relative_to(path) for root in self._reach)

    def current(self, context: PolicyContext) -> dict[str, str]:
        return {str(path): state for path, state in fingerprints(context.limits).items()}

    def changes(self, context: PolicyContext) -> dict[str, bool]:
        """Each file that has changed, and whether an agent may have done it. That is remembered."""
        if not (context.limits.watched and (file := self._file(context)).exists()):
            return {}
        seen, now, quiet = _read(file), self.current(context), self._activity.quiet_since()
        authors = {}
        for path in sorted({path for path, _ in seen.files.items() ^ now.items()}):
            known, state = seen.authors.get(path), now.get(path, "")
            users = known == state or (known != _BY_AN_AGENT and _changed_after(path, quiet))
            authors[path] = state if users else _BY_AN_AGENT
        if authors != seen.authors:
            with suppress(HostError):
                _write(file, _Seen(seen.files, authors))
        return {path: author == _BY_AN_AGENT for path, author in authors.items()}

    def accept(self, context: PolicyContext) -> None:
        _write(self._file(context), _Seen(self.current(context)))

    def _file(self, context: PolicyContext) -> Path:
        return project_file(self._home, context.project, "watched.json")


def _changed_after(path: str, moment: int | None) -> bool:
    """No process can set a ctime. A removal shows in that of the folder."""
    with suppress(OSError):
        witness = Path(path) if os.path.lexists(path) else Path(path).parent
        return moment is not None and witness.lstat().st_ctime_ns > moment
    return False


def _read(file: Path) -> _Seen:
    stored = {}
    with suppress(HostError, ValueError, TypeError):
        stored = dict(json.loads(read_text(file)))
    ensure_format(file, stored.get("format"), FORMAT)
    with suppress(ValueError, KeyError, TypeError):  # then all count as changed
        return _Seen(dict(stored["files"]), dict(stored.get("authors", {})))
    return _Seen()


def _write(file: Path, seen: _Seen) -> None:
    _read(file)  # which refuses a newer format
    stored = {"format": FORMAT, "files": seen.files, "authors": seen.authors}
    write_atomically(file, json.dumps(stored))
