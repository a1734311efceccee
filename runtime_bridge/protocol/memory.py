"""Results of `memory.*`."""

from typing import NotRequired

from typing_extensions import TypedDict

from .models import Usage


class MemoryFact(TypedDict):
    """One fact in MEMORY.md."""

    id: str
    text: str
    heading: str
    project: str | None
    session_id: str | None
    """The session that it was learned from."""


class MemoryFile(TypedDict):
    """MEMORY.md, and the facts in it."""

    path: str
    text: str
    revision: str
    facts: list[MemoryFact]


class MemoryStatus(TypedDict):
    """How many sessions wait to be learned from, and the tokens spent on that."""

    waiting: int
    tokens_today: int
    daily_tokens: int
    usage: NotRequired[Usage]
    """What learning from the session that was named has used."""
