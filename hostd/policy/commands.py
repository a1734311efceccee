"""What the rules say about a command line. Pure.

A rule that allows is matched exactly, and must cover all that the line does. One that forbids or
asks is matched loosely, and needs to fit only one command in it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from .layers import CitedRule, EffectivePolicy
from .patterns import path_matches, path_of
from .schema import Rule
from .shell import Line, Simple, Words, program_of, spelled
from .verdicts import PolicyVerdict, still_applies, strictest

# Given no file, these only shorten what another command printed.
_FILTER = re.compile(r"(head|tail)( -[nc] ?\+?\d+| -\d+)?|wc( -[lwc])?|cat|true")
# With these, git runs a program of the caller's choosing.
_RUNS_A_PROGRAM = ("--exec", "--receive-pack", "--upload-pack")


def command_verdict(
    policy: EffectivePolicy, command: Sequence[str] | str, line: Line, cwd: Path
) -> PolicyVerdict | None:
    rules = [cited for cited in policy.rules if cited.rule.command or cited.rule.line]
    whole = [cited for cited in rules if cited.rule.line == spelled(command)]
    permits = [cited for cited in whole if cited.rule.decision == "allow" and not line.opaque]
    by_prefix = _permits(rules, line, cwd, policy.project)
    each_let_out = bool(by_prefix) and not any(cited.rule.sandbox for cited in by_prefix)
    unsandboxed = each_let_out or any(not cited.rule.sandbox for cited in permits)
    permits += by_prefix

    objections = [PolicyVerdict.of(cited) for cited in whole if cited.rule.decision != "allow"]
    objections += _objections(rules, line)
    if objection := strictest(r for r in objections if r.rule and still_applies(r.rule, permits)):
        return objection
    if not permits:
        return None
    widest = min(permits, key=lambda cited: cited.rule.sandbox)
    return replace(PolicyVerdict.of(widest), unsandboxed=unsandboxed)


def needs_no_rule(command: Simple, cwd: Path | None) -> bool:
    """It is a filter, or changes to the folder that it is in, as models do from habit."""
    words = [word for word in command.words if word]
    if len(words) < len(command.words) or command.variables or command.substitutes:
        return False
    stays = cwd is not None and words in (["cd", "."], ["cd", str(cwd)])
    return stays or (" " not in "".join(words[:1]) and bool(_FILTER.fullmatch(" ".join(words))))


def _permits(
    rules: list[CitedRule], line: Line, cwd: Path, project: Path | None
) -> list[CitedRule]:
    """A rule for each command, or nothing if any part of the line has none."""
    if line.opaque:
        return []
    allowing = [cited for cited in rules if cited.rule.decision == "allow"]
    allowing.sort(key=lambda cited: (cited.rule.sandbox, not cited.rule.saved))
    chosen, named = [], []
    needing = [each for each in line.commands if not needs_no_rule(each, cwd)]
    for command in needing or line.commands:
        covering = [cited for cited in allowing if _covers(cited.rule, command)]
        if not covering:
            return []
        chosen.append(covering[0])
        equals = (cited for cited in covering if cited.rule.sandbox == covering[0].rule.sandbox)
        named += [pattern for cited in equals for pattern in cited.rule.redirects]
    for target in line.redirects:
        if not (target and any(path_matches(p, path_of(cwd, target), project) for p in named)):
            return []
    return chosen


def _covers(rule: Rule, command: Simple) -> bool:
    if not rule.command or command.words[: len(rule.command)] != rule.command:
        return False
    options = ((word or "").partition("=")[0] for word in command.words[len(rule.command) :])
    if program_of(command.words) == "git" and any(
        len(option) > 3 and name.startswith(option)  # git takes abbreviations
        for option in options
        for name in _RUNS_A_PROGRAM
    ):
        return False
    named = set(command.variables) <= set(rule.variables)
    return named and (rule.substitutions or not command.substitutes)


def _objections(rules: list[CitedRule], line: Line) -> Iterator[PolicyVerdict]:
    by_program: dict[str | None, list[Words]] = {}
    for words in dict.fromkeys(line.possible):
        by_program.setdefault(program_of(words), []).append(words)
    for cited in rules:
        wanted = cited.rule.command
        if not wanted or cited.rule.decision == "allow":
            continue
        if wanted[1:] and wanted[-1] == "*":  # further arguments match anyway
            wanted = wanted[:-1]
        program = program_of(wanted) or ""
        names = [n for n in by_program if _matches(program, n)] if "*" in program else [program]
        same = [words for name in names for words in by_program.get(name, [])]
        unknown = by_program.get(None, [])
        if any(_fits(wanted[1:], words[1:], guessing=False) for words in same):
            yield PolicyVerdict.of(cited)
        elif any(_fits(wanted[1:], words[1:], guessing=True) for words in same) or any(
            wanted[1:] and _fits(wanted[1:], words[1:], guessing=False) for words in unknown
        ):
            reason = f"Part of it is known only when it runs. {PolicyVerdict.of(cited).reason}"
            yield PolicyVerdict("ask", reason, cited)


def _fits(wanted: Sequence[str], arguments: Words, *, guessing: bool) -> bool:
    """Options may stand anywhere, and other ones, each perhaps with a value, may lie between."""
    if not all(_has_option(word, arguments) for word in wanted if word.startswith("-")):
        return False
    operands = [word for word in wanted if not word.startswith("-")]
    matched, after_option = {0}, False
    for word in arguments:
        if len(operands) in matched or not matched:
            break
        is_option = word is not None and word.startswith(("-", "+"))
        fits_any = guessing and word is None
        advanced = {n + 1 for n in matched if fits_any or _matches(operands[n], word)}
        matched = advanced | (matched if is_option or after_option or word is None else set())
        after_option = is_option
    return len(operands) in matched


def _has_option(option: str, arguments: Words) -> bool:
    given = [word for word in arguments if word and word.startswith("-")]
    if any(_matches(option, word) or option == word.partition("=")[0] for word in given):
        return True
    letters = "".join(word for word in given if not word.startswith("--"))
    return not option.startswith("--") and set(option) <= set(letters)  # -rf is also -f -r


def _matches(wanted: str, word: str | None) -> bool:
    return word == wanted or (word is not None and "*" in wanted and fnmatchcase(word, wanted))
