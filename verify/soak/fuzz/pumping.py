"""Looks for text on which a regular expression takes more than linear time.

A random match of the pattern is cut short, and the part before the cut is repeated. This finds
repeats that overlap, and scans that start again at each position. It proves nothing.
"""

import random
import re
import signal
import time
from collections.abc import Callable, Iterable
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from string import punctuation
from typing import Any

_SHORT, _LONG = 3_000, 24_000
_SUSPECT_SECONDS = 0.0015  # for the short text
_GIVE_UP_SECONDS = 1
_MAX_GROWTH = 24  # linear is 8, quadratic 64
_COMMON = " \n\ra0A_-./"
_ENDINGS = ["", "\0", "!", "\n!\n!", "x\n\0"]


def slow_input(pattern: re.Pattern[Any], method: str, rng: random.Random, tries: int) -> str | None:
    """Describe a text on which this method of the pattern is superlinear, if one is found."""
    tree = _parser.parse(pattern.pattern, pattern.flags)
    run = getattr(pattern, method if method in ("match", "fullmatch", "search") else "findall")

    def seconds(head: str, unit: str, ending: str, size: int) -> float:
        text = head + unit * (size // len(unit)) + ending
        return _cpu_seconds(run, text if isinstance(pattern.pattern, str) else text.encode())

    for case in dict.fromkeys(_cases(tree, rng, tries)):
        if seconds(*case, _SHORT) > _SUSPECT_SECONDS:
            short, long = (min(seconds(*case, size) for _ in range(2)) for size in (_SHORT, _LONG))
            if long >= _GIVE_UP_SECONDS or long > short * _MAX_GROWTH:
                return "{!r} + {!r} * n + {!r}".format(*case)
    return None


def _cases(tree: Any, rng: random.Random, tries: int) -> Iterable[tuple[str, str, str]]:
    """Each has a start, a part to repeat, and an ending."""
    matching_text = _sampler(tree, rng)
    for _ in range(tries // 10):
        text = matching_text()
        for _ in range(10):
            end = rng.randint(1, len(text))
            start = max(0, rng.choice([0, end - 1, end - 1, end - 2, rng.randrange(end)]))
            yield text[:start], text[start:end], rng.choice(_ENDINGS)


def _sampler(tree: Any, rng: random.Random) -> Callable[[], str]:
    """Makes random matches. Each favours one character, so that neighbouring repeats overlap."""
    alphabet = sorted({*_COMMON, *(each for each in _characters_in(tree) if each in punctuation)})

    @cache
    def members(operator: Any, argument: Any) -> list[str]:
        one = _compiler.compile(_parser.SubPattern(tree.state, [(operator, argument)]))
        return [each for each in alphabet if one.match(each)] or _characters_in(argument) or ["a"]

    def sample(nodes: Any, favourite: str) -> Iterable[str]:
        for operator, argument in nodes:
            match operator.name:
                case "LITERAL":
                    yield chr(argument)
                case "IN" | "ANY" | "NOT_LITERAL":
                    key = tuple(argument) if isinstance(argument, list) else argument
                    allowed = members(operator, key)
                    overlap = favourite in allowed and rng.random() < 0.5
                    yield favourite if overlap else rng.choice(allowed)
                case "BRANCH":
                    yield from sample(rng.choice(argument[1]), favourite)
                case "SUBPATTERN":
                    yield from sample(argument[-1], favourite)
                case "ATOMIC_GROUP":
                    yield from sample(argument, favourite)
                case "ASSERT" if rng.random() < 0.3:
                    yield from sample(argument[1], favourite)
                case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                    least, most, body = argument
                    for _ in range(min(most, least + rng.choice([0, 1, 1, 2]))):
                        yield from sample(body, favourite)

    return lambda: "".join(sample(tree, rng.choice(alphabet))) or "a"


def _characters_in(nodes: Any) -> list[str]:
    """Those that a part of a parsed pattern names, alone or as the start of a range."""
    return [chr(int(code)) for code in re.findall(r"(?:LITERAL|RANGE), \(?(\d+)", repr(nodes))]


def _cpu_seconds(run: Callable[[Any], object], text: str | bytes) -> float:
    def give_up(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _GIVE_UP_SECONDS)
    start = time.thread_time()
    try:
        run(text)
        return time.thread_time() - start
    except TimeoutError:
        return _GIVE_UP_SECONDS
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
