"""Chooses the facts that go into a prompt."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from runtime_bridge import repository_root

from .document import Fact

_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|\w{3,}")  # CJK has no spaces between words


def project_of(cwd: Path) -> str:
    """Return the name of a folder's project: the path of its repository, on one line."""
    return " ".join(str(repository_root(cwd)).splitlines())


def applying_to(facts: Sequence[Fact], project: str) -> list[Fact]:
    """Return the facts that apply everywhere or in this project."""
    projects = {fact.project for fact in facts if fact.project}
    same = {name for name in projects if _folder(name) == Path(project)}
    return [fact for fact in facts if fact.project is None or fact.project in same]


def most_relevant(facts: Sequence[Fact], topic: str, budget: int) -> list[Fact]:
    """Return the facts that fit in `budget` characters, in their original order.

    If not all fit, prefer those that share rare words with `topic`, then the user's own, then the
    newest.
    """
    if sum(map(_size, facts)) <= budget:
        return list(facts)
    wanted = _words(topic[:10_000])
    shared = [_words(f"{fact.heading} {fact.text}") & wanted for fact in facts]
    spread = Counter(word for words in shared for word in words)

    def rank(index: int) -> tuple[float, bool, int]:
        score = math.fsum(math.log(len(facts) / spread[word]) for word in shared[index])
        return score, not facts[index].learned, index

    chosen = []
    for index in sorted(range(len(facts)), key=rank, reverse=True):
        if (size := _size(facts[index])) <= budget:
            chosen.append(index)
            budget -= size
    return [facts[index] for index in sorted(chosen)]


def _size(fact: Fact) -> int:
    return len(fact.text) + 3 + (len(fact.heading) + 5 if fact.heading else 0)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _folder(name: str) -> Path:
    return Path.home() / name[2:] if name.startswith("~/") else Path(name)
