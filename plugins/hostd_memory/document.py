"""MEMORY.md as text: reading its facts, and edits that leave every other line as it was."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_BLOCK = re.compile(
    r"""
    (?: [ \t]*<!-- (?:(?!<!--|-->)[\s\S])*+ --> [ \t]*              # a comment
      | ``` [^`\r\n]*+ (?:(?![\r\n]```)[\s\S])*+ [\r\n]``` [^\r\n]*  # fenced code
      | [ \t]*[-*+][ \t] [^\r\n]* (?:(?:\r\n?|\n)[ \t]+\S[^\r\n]*)*  # an item, and what it indents
      | [^\r\n]*
    ) (?:\r\n?|\n|\Z)
    """,
    re.VERBOSE,
)
_NEWLINE = re.compile(r"\r\n?|\n")
_HEADING = re.compile(r"(#{1,6})\s++(.*)")
_PROJECT = re.compile(r"project\s*:\s*+`?(.+?)`?", re.IGNORECASE)
_BULLET = re.compile(r"^[-*+]\s+")
_MARK = re.compile(r" ?<!-- session (\S+) (\w+) -->")
_NO_FACT = re.compile(r"<!--.*-->|[-*_=+\s]*", re.DOTALL)
_EMPTY = "# Memory\n"


@dataclass(frozen=True, slots=True)
class Fact:
    """One remembered item of MEMORY.md."""

    text: str
    project: str | None = None
    session_id: str | None = None
    learned: bool = False
    """True if the text is still as hostd wrote it. A merge may drop only such facts."""
    heading: str = ""
    """The user's heading above the fact. A heading such as "Never" changes its meaning."""

    @property
    def id(self) -> str:
        return _digest(f"{self.project}\n{self.heading}\n{self.text}")[:8]


class _Block(NamedTuple):
    source: str
    project: str | None
    heading: str
    fact: Fact | None


def facts_in(text: str) -> list[Fact]:
    """Parse the facts in the text of MEMORY.md."""
    return [block.fact for block in _blocks(text) if block.fact]


def without(text: str, ids: Collection[str]) -> str:
    """Return the text without the facts that have these ids."""
    return "".join(source for source, *_, fact in _blocks(text) if not (fact and fact.id in ids))


def with_facts(text: str, facts: Iterable[Fact]) -> str:
    """Return the text with each new fact added to its project's section."""
    for fact in facts:
        text = _with_fact(text if text.strip() else _EMPTY, fact)
    return text


def _with_fact(text: str, fact: Fact) -> str:
    newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
    blocks = list(_blocks(text if text.endswith(("\r", "\n")) else text + newline))
    if any(block.fact and block.fact.id == fact.id for block in blocks):
        return text
    added = f"- {fact.text} <!-- session {fact.session_id} {_digest(fact.text)[:4]} -->\n"
    places = [
        index
        for index, block in enumerate(blocks)
        if (block.project, block.heading) == (fact.project, "") and block.source.strip()
    ]
    if not places:
        added = f"\n## {f'Project: {fact.project}' if fact.project else 'Everywhere'}\n\n{added}"
    elif blocks[places[-1]].fact is None:
        added = f"\n{added}"
    parts = [block.source for block in blocks]
    parts.insert(places[-1] + 1 if places else len(parts), added.replace("\n", newline))
    return "".join(parts)


def _blocks(text: str) -> Iterator[_Block]:
    above: dict[int, str] = {}
    project, heading = None, ""
    for source in filter(None, _BLOCK.findall(text)):
        if found := _HEADING.fullmatch(source.strip()):
            level = len(found[1])
            above = {outer: title for outer, title in above.items() if outer < level}
            above[level] = found[2]
            project, heading = _section(list(above.values()))
        yield _Block(source, project, heading, None if found else _fact(source, project, heading))


def _section(titles: Sequence[str]) -> tuple[str | None, str]:
    """Return the project that these nested headings name, and the user's headings within it."""
    project, own = None, list[str]()
    for title in titles:
        named = _PROJECT.fullmatch(title)
        if named or title.lower() == "everywhere":
            project, own = named[1] if named else None, []
        elif title.lower() != "memory":
            own.append(title)
    return project, ": ".join(own)


def _fact(source: str, project: str | None, heading: str) -> Fact | None:
    mark = _MARK.search(source)
    lines = map(str.rstrip, _NEWLINE.split(_MARK.sub("", source).strip()))
    if _NO_FACT.fullmatch(text := _BULLET.sub("", "\n".join(lines))):
        return None
    learned = bool(mark and mark[2] == _digest(text)[:4] and not heading)
    return Fact(text, project, mark[1] if mark else None, learned, heading)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
