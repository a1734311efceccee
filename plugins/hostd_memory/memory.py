"""The file MEMORY.md, its RPC methods, and its part of the prompt."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from runtime_bridge import (
    Conflict,
    HostError,
    Message,
    NotFound,
    TurnInfo,
    hookimpl,
    read_text,
    write_atomically,
)
from runtime_bridge.protocol import MemoryFact, MemoryFile

from .document import Fact, facts_in, without
from .recall import applying_to, most_relevant, project_of

MAX_CHARACTERS = 1_000_000
SMALL_WINDOW_CHARACTERS = 600


def prompt(name: str) -> str:
    """Return the text of one of this plugin's prompts."""
    return read_text(Path(__file__).parent / "prompts" / f"{name}.md").strip()


class Memory:
    """MEMORY.md: reads and edits the file, and adds its facts to each turn's instructions."""

    def __init__(self, path: Path, prompt_characters: int) -> None:
        self._path = path
        self._budget = prompt_characters
        self._parse = lru_cache(maxsize=1)(facts_in)

    def facts(self) -> list[Fact]:
        return self._parse(read_text(self._path))

    def edit(self, change: Callable[[str], str]) -> None:
        """Apply `change` to the file. Nothing is awaited in between, so no other edit is lost."""
        text = read_text(self._path)
        if len(changed := change(text)) > max(len(text), MAX_CHARACTERS):
            raise HostError(f"{self._path} is full. Shorten it with `hostd memory edit`.")
        if changed != text:
            write_atomically(self._path, changed)

    def get(self) -> MemoryFile:
        """MEMORY.md, and the facts in it."""
        text = read_text(self._path)
        facts = [
            MemoryFact(
                id=fact.id,
                text=fact.text,
                heading=fact.heading,
                project=fact.project,
                session_id=fact.session_id,
            )
            for fact in self._parse(text)
        ]
        return {"path": str(self._path), "text": text, "revision": _revision(text), "facts": facts}

    def set(
        self, text: Annotated[str, Field(max_length=MAX_CHARACTERS)], revision: str | None = None
    ) -> MemoryFile:
        """Replace MEMORY.md; with a `revision`, only if it has not changed since that was read."""
        self._ensure_current(revision)
        write_atomically(self._path, text)
        return self.get()

    def forget(self, ids: list[str], revision: str | None = None) -> MemoryFile:
        """Remove facts; with a `revision`, only if the file has not changed since that was read."""
        self._ensure_current(revision)
        if unknown := sorted({*ids} - {fact.id for fact in self.facts()}):
            raise NotFound(f"There is no fact {unknown[0][:100]}. `hostd memory` lists them.")
        self.edit(lambda text: without(text, frozenset(ids)))
        return self.get()

    def forget_session(self, session_id: str) -> None:
        self.forget([f.id for f in self.facts() if f.learned and f.session_id == session_id])

    def _ensure_current(self, revision: str | None) -> None:
        if revision not in (None, _revision(read_text(self._path))):
            raise Conflict("The memory has changed since you read it. Read it again, then edit.")

    @hookimpl
    def hostd_instructions(self, turn: TurnInfo) -> str | None:
        if not (facts := self.facts()):
            return None
        # The session's first message, not this turn's: the prompt must stay the same.
        first = next((item for item in turn.surface if isinstance(item, Message)), turn.input)
        budget = min(self._budget, SMALL_WINDOW_CHARACTERS) if turn.compact else self._budget
        chosen = most_relevant(applying_to(facts, project_of(turn.cwd)), first.text, budget)
        return "\n\n".join([prompt("recall"), *_sections(chosen)]) if chosen else None


def _sections(facts: Sequence[Fact]) -> Iterator[str]:
    by_heading: dict[str, list[str]] = {"": []}
    for fact in facts:
        by_heading.setdefault(fact.heading, [f"## {fact.heading}"]).append(f"- {fact.text}")
    return ("\n".join(lines) for lines in by_heading.values() if lines)


def _revision(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
