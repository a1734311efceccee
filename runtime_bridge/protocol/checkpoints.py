"""Results of `rewind.*`."""

from typing_extensions import TypedDict


class RewindTurn(TypedDict):
    """A turn that a rewind can go back to, with the start of its input."""

    turn_id: str
    time: str
    text: str


class RewindTurns(TypedDict):
    """The turns that a rewind can go back to, oldest first."""

    turns: list[RewindTurn]


class FileChange(TypedDict):
    """How one file changes."""

    path: str
    change: str
    """`added`, `deleted` or `modified`."""


class FileChanges(TypedDict):
    """Changed files, as a list and as a diff."""

    files: list[FileChange]
    diff: str


class RewindChanges(FileChanges):
    """What a rewind changes."""

    turns: int
    """How many turns leave the conversation."""
