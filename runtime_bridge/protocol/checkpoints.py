"""Results of `rewind.*` and `worktree.*`."""

from typing_extensions import TypedDict


class RewindTurn(TypedDict):
    """A turn that a rewind can go back to, with the start of its input."""

    turn_id: str
    time: str
    text: str


class RewindTurns(TypedDict):
    """The turns that a rewind can go back to, oldest first."""

    turns: list[RewindTurn]


class PastRewind(TypedDict):
    """A rewind that can be undone."""

    rewind_id: str
    time: str
    conversation: bool
    """False if it took back only files."""


class Rewinds(TypedDict):
    """The rewinds that no undo has reversed, oldest first."""

    rewinds: list[PastRewind]


class FileChange(TypedDict):
    """How one file changes."""

    path: str
    change: str
    """`added`, `deleted` or `modified`."""


class PathReason(TypedDict):
    """A path that stays as it is, and why."""

    path: str
    reason: str


class FileChanges(TypedDict):
    """Changed files, as a list and as a diff. A path outside the project is absolute."""

    files: list[FileChange]
    diff: str
    """It leaves out the files that git ignores."""
    conflicts: list[PathReason]
    """What somebody else has changed too, or may have. A rewind changes it only if told to."""
    not_covered: list[PathReason]
    """What has changed, and cannot be restored."""


class RewindChanges(FileChanges):
    """What a rewind or an undo changes."""

    turns: int
    """How many turns a rewind takes out of the conversation."""
    notes: list[str]
    """What happens to commits, branches and the stash."""
    revision: str
    """Pass it on, so that only what was shown is changed."""


class Worktree(TypedDict):
    """A new git worktree."""

    path: str
    branch: str
    cwd: str
    """The folder in it that corresponds to the one that was given."""


class WorktreeRemoval(TypedDict):
    """Whether a worktree was removed."""

    removed: bool
    reason: str | None
    """Why it was kept."""
