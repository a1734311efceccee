"""What the gate says to an action, given what the rules and the plugins say. It asks nobody."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runtime_bridge import ApprovalPolicy, Effects, Limits

from ..policy import answers, pins, shell
from ..policy.actions import action_ruling
from ..policy.layers import Rulebook
from ..policy.patterns import resolved
from ..policy.rulings import Ruling, strictest
from ..policy.schema import Rule
from .terms import Standing

_OPTION = re.compile(r"^(--[\w-]+=|-\w=?)?(file://)?")  # what may stand before a path in one word


@dataclass(frozen=True, slots=True)
class Case:
    standing: Standing
    tool: str
    effects: Effects
    sandbox_usable: bool = True
    spoken: Sequence[Ruling] = ()
    """By plugins."""
    planted: Sequence[str] = ()
    """Files that run outside the sandbox, and changed since the user last let anything out."""


def decide(case: Case, book: Rulebook) -> Ruling:
    """The strictest of all that speak, or else the default.

    `lifts` says that the action leaves the sandbox, if it goes ahead.
    """
    policy, limits = case.standing.approval_policy, case.standing.limits
    ruled = action_ruling(book, case.tool, case.effects)
    needs = why_outside(case.effects, limits, sandbox_usable=case.sandbox_usable)
    lifted = bool(ruled and ruled.lifts) and limits.mode != "danger-full-access"
    leaving = None
    if source := pins.escalation_forbidden_by(book):
        lifted = False
        if needs:
            leaving = Ruling("deny", f"{needs} The administrator forbids that ({source}).")
    elif lifted and case.effects.command is not None:
        leaving = next((Ruling("ask", doubt) for doubt in _doubts(case, ruled)), None)
    elif needs and not lifted:
        leaving = Ruling("ask", needs)
    ruling = strictest(filter(None, [ruled, *case.spoken, leaving]))
    ruling = ruling or _default(case.effects, policy)
    if ruling.decision == "ask" and policy == "never":
        reason = f"{ruling.reason} The approval policy is never, so nobody is asked."
        ruling = Ruling("deny", reason, ruling.rule)
    return replace(ruling, lifts=bool(needs) or lifted)


def lasting_answer(case: Case, book: Rulebook, *, outside: bool) -> list[Rule]:
    """Rules that would spare this question next time, if there are such."""
    limits = case.standing.limits
    guarded = (*limits.read_only, *limits.unreadable)
    if any(path.is_relative_to(root) for path in case.effects.writes for root in guarded):
        return []
    settled = replace(case, planted=())
    for rules in answers.candidates(case.tool, case.effects, outside=outside):
        if decide(settled, book.with_answers(rules)).decision == "allow":
            return rules
    return []


def why_outside(effects: Effects, limits: Limits, *, sandbox_usable: bool) -> str | None:
    """Why the action would leave the sandbox, if it would."""
    if limits.mode == "danger-full-access":
        return None
    if effects.escalate:
        return "It asks to run outside the sandbox."
    if effects.kind == "command" and not sandbox_usable:
        return "No sandbox is available, so it would run unconfined."
    if outside := [path for path in effects.writes if not limits.can_write(path)]:
        return f"It writes to {outside[0]}, which the {limits.mode} sandbox does not allow."
    return None


def _doubts(case: Case, ruled: Ruling | None) -> Iterator[str]:
    """Why a rule that lets a command out may not mean what it did when it was written."""
    standing, effects = case.standing, case.effects
    if case.planted:
        yield f"It would run outside the sandbox, and {case.planted[0]} changed unapproved."
    cwd = effects.cwd or standing.project
    for folder in (cwd, *cwd.parents):
        if folder == standing.project or not standing.limits.can_write(folder):
            break
        if _is_repository(folder):
            yield f"It would run outside the sandbox, with the git hooks and config of {folder}."
    folders = [str(cwd / folder) for folder in os.get_exec_path(standing.env)]
    rule = ruled.rule.rule if ruled and ruled.rule else None
    for command in shell.read(effects.command or ()).commands:
        if rule and rule.saved and rule.command:  # nobody has seen these arguments
            yield from _odd_arguments(command.words[1:], cwd, standing)
        if (name := next(iter(command.words), None)) and "/" not in name:
            found = filter(None, (shutil.which(name, path=folder) for folder in folders))
            ours = [standing.limits.can_write(Path(file).parent) for file in found]
            if ours and ours[0] and not all(ours):
                yield f"It would run outside the sandbox, with a {name} that the agent can write."


def _odd_arguments(words: shell.Words, cwd: Path, standing: Standing) -> Iterator[str]:
    own = standing.project, standing.project / ".git"
    for word in words:
        if word is None:
            yield "It would run outside the sandbox, on files that a wildcard picks."
            continue
        value = _OPTION.sub("", word)
        for path in {resolved(cwd, value), resolved(cwd, f"{value}.git")}:
            if not standing.limits.can_read(path):
                yield f"It would run outside the sandbox, and names {path}, which is hidden in it."
            elif path not in own and _is_repository(path) and standing.limits.can_write(path):
                yield f"It would run outside the sandbox, with the git hooks of {path}."


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") or os.path.lexists(folder / "HEAD")


def _default(effects: Effects, policy: ApprovalPolicy) -> Ruling:
    if effects.kind == "external" and policy != "never":
        return Ruling("ask", "It sends data outside this machine.")
    if effects.kind in ("command", "patch") and policy == "untrusted":
        return Ruling("ask", f"The approval policy is untrusted, so each {effects.kind} asks.")
    return Ruling("allow")
