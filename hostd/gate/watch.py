"""Remembers a project's git hooks and config as the user last saw them, across restarts.

Not every sandbox can keep an agent from changing these files, and they run with whatever the user
next lets out of it. So that approval names each change, and no saved answer spares it.
"""

import json
from contextlib import suppress
from pathlib import Path

from runtime_bridge import HostError, read_text, write_atomically

from ..home import Home
from ..policy.store import project_file
from .limits import fingerprints
from .terms import Standing

FORMAT = 1


class Watch:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._begun: set[Path] = set()
        self._reach: set[Path] = set()

    def begin(self, standing: Standing) -> None:
        """Before each action. The first in a project takes the files as they are."""
        limits = standing.limits
        self._reach.update(path for path in limits.writable if path != limits.temp)
        if limits.mode == "danger-full-access":
            self._reach.add(standing.project)
        if limits.watched and standing.project not in self._begun:
            if not self._file(standing).exists():
                self.accept(standing)
            self._begun.add(standing.project)

    def in_reach(self, path: Path) -> bool:
        """Whether an agent that acted since the Host's start could write at or below a path."""
        return any(path.is_relative_to(root) or root.is_relative_to(path) for root in self._reach)

    def current(self, standing: Standing) -> dict[str, str]:
        return {str(path): state for path, state in fingerprints(standing.limits).items()}

    def changes(self, standing: Standing) -> list[str]:
        if not (standing.limits.watched and self._file(standing).exists()):
            return []
        accepted: dict[str, str] = {}
        with suppress(HostError, ValueError, KeyError, TypeError):  # then all count as changed
            accepted = dict(json.loads(read_text(self._file(standing)))["files"])
        return sorted({path for path, _ in accepted.items() ^ self.current(standing).items()})

    def accept(self, standing: Standing) -> None:
        document = {"format": FORMAT, "files": self.current(standing)}
        write_atomically(self._file(standing), json.dumps(document))

    def _file(self, standing: Standing) -> Path:
        return project_file(self._home, standing.project, "watched.json")
