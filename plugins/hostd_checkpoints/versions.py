"""What a path holds at one moment, and a change from one such version to another."""

import os
import stat
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple, Self

REF = 0o160000
"""The mode of a git ref, whether git keeps it in a file of its own or in `packed-refs`."""


class Version(NamedTuple):
    """The state of one path."""

    mode: int
    """Its type and permissions, or 0 if it does not exist."""
    content: str = ""
    """A blob's id, the name of a borrowed file of git's, or a ref's value. A folder has none.

    If no copy was saved, it starts with `?`, and only tells one version from another.
    """

    @classmethod
    def unsaved(cls, status: os.stat_result) -> Self:
        return cls(status.st_mode, f"?{status.st_size} {status.st_ctime_ns}")

    @property
    def exists(self) -> bool:
        return self.mode != 0

    @property
    def saved(self) -> bool:
        return not self.content.startswith("?")

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_borrowed(self) -> bool:
        return self.is_file and "/" in self.content

    @property
    def blob(self) -> str | None:
        """The id of the blob that holds its content, if one does."""
        stored = self.mode != REF and self.saved and not self.is_borrowed
        return self.content if stored and self.content else None


ABSENT = Version(0)
UNSAVED_FOLDER = Version(stat.S_IFDIR, "?before"), Version(stat.S_IFDIR, "?after")
"""The two sides of a change to a folder whose content has no copy."""


@dataclass(frozen=True, slots=True)
class Change:
    """One absolute path going from one version to another."""

    path: str
    before: Version
    after: Version
    time: float
    """When it happened, as nearly as the file system tells."""
    ignored: bool = False
    """Whether git ignores the path. Its content then enters no diff."""
    git_dir: str = ""
    """The git folder that the path is part of, if any."""
    exact: bool = False
    """Whether an edit tool or a rewind made it, which name their files beforehand."""
    doubt: str = ""
    """Why somebody other than the agent may have made it."""
    head: str = ""
    """The content of the project's HEAD afterwards, which shows a later switch of branch."""
    unscanned_since: float = 0.0
    """If set, it is only a folder that scans leave out, which may have changed after this time."""


def is_within(path: str, places: Container[str]) -> bool:
    """Return whether a path is one of these places, or inside one."""
    while path and path not in places:
        path = parent_of(path)
    return bool(path)


def parent_of(path: str) -> str:
    """Return the folder of a path. That of `/name` is empty."""
    return path.rpartition("/")[0]
