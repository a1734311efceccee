"""MEMORY.md as text: reading its facts, and edits that leave every other line as it was."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

_HEADING = re.compile(r"(#{1,6})\s+(.*?)\s*")
_PROJECT = re.compile(r"project\s*:\s*`?(.+?)`?", re.IGNORECASE)
_BULLET = re.compile(r"^\s*[-*+]\s+")
_MARK = re.compile(r"<!-- session (\S+) (\w+) -->\s*$")
_EMPTY = "# Memory\n"


@dataclass(frozen=True, slots=True)
class Fact:
    text: str
    project: str | None = None
    session_id: str | None = None
    learned: bool = False
    """It stands as hostd wrote it. Only such a fact may be dropped in a merge."""

    @property
    def id(self) -> str:
        return _digest(f"{self.project}\n{self.text}")[:8]


def facts_in(text: str) -> list[Fact]:
    return [fact for _, _, fact in _lines(text) if fact]


def without(text: str, ids: Collection[str]) -> str:
    return "".join(line for line, _, fact in _lines(text) if not (fact and fact.id in ids))


def with_facts(text: str, facts: Iterable[Fact]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    for fact in facts:
        text = text if text.strip() else _EMPTY
        lines = list(_lines(text if text.endswith("\n") else text + newline))
        if any(known and known.id == fact.id for _, _, known in lines):
            continue
        added = f"- {fact.text} <!-- session {fact.session_id} {_digest(fact.text)[:4]} -->\n"
        places = [i for i, (line, at, _) in enumerate(lines) if at == fact.project and line.strip()]
        if not places:
            added = (
                f"\n## {f'Project: {fact.project}' if fact.project else 'Everywhere'}\n\n{added}"
            )
        elif lines[places[-1]][2] is None:
            added = f"\n{added}"
        parts = [line for line, _, _ in lines]
        parts.insert(places[-1] + 1 if places else len(parts), added.replace("\n", newline))
        text = "".join(parts)
    return text


def _lines(text: str) -> Iterator[tuple[str, str | None, Fact | None]]:
    """Each line, the project whose section it is in, and its fact."""
    project, level = None, 0
    for line in re.findall(r".*\n|.+", text):
        said = " ".join(line.split())
        if heading := _HEADING.fullmatch(said):
            if named := _PROJECT.fullmatch(line.strip().lstrip("#").strip()):
                project, level = named[1], len(heading[1])
            elif len(heading[1]) <= level:
                project = None
            yield line, project, None
        else:
            yield line, project, _fact(said, project)


def _fact(line: str, project: str | None) -> Fact | None:
    mark = _MARK.search(line)
    text = _BULLET.sub("", line[: mark.start()] if mark else line).strip()
    if not text or (text.startswith("<!--") and text.endswith("-->")):
        return None
    if not mark:
        return Fact(text, project)
    return Fact(text, project, mark[1], learned=mark[2] == _digest(text)[:4])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
