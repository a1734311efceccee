"""Asks the user on /dev/tty, which is available even when stdin and stderr are pipes.

The command or diff is shown in full. Each of its lines is prefixed with a bar, so that it cannot be
mistaken for part of the question, and invisible characters are escaped.
"""

from __future__ import annotations

import json
import os
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from hostd.cli.describe import Style, abbreviated, command_line, plural, styled_diff
from hostd.cli.screen import Screen
from hostd.client import ClientError
from hostd.client.terminal import visible

if TYPE_CHECKING:
    from hostd.client.types import Approval, Decision, QuestionAsked

_ANSWERS: dict[str, Decision] = {"y": "allow", "yes": "allow", "n": "deny", "no": "deny"}
_LASTING_ANSWERS: dict[str, Decision] = {
    "s": "allow_session",
    "session": "allow_session",
    "a": "allow_always",
    "always": "allow_always",
}


class Terminal:
    """The user's controlling terminal, for asking questions."""

    def __init__(self, device: TextIO) -> None:
        self._device = device
        self.screen = Screen(device)

    def fileno(self) -> int:
        return self._device.fileno()

    def prompt(self, question: str) -> None:
        termios.tcflush(self, termios.TCIFLUSH)  # discard what was typed before the question
        self.screen.end_line()
        self.screen.write(f"{question} ", "yellow")

    def read(self) -> str | None:
        """The line that was typed, or None for Ctrl-D."""
        typed = os.read(self.fileno(), 4096).decode(errors="replace")
        if not typed.endswith("\n"):
            self.screen.end_line()
            return None
        self.screen.line_was_typed()
        return typed.strip()

    def confirm(self, question: str) -> bool:
        self.prompt(f"{question} [y/N]")
        return _ANSWERS.get((self.read() or "").lower()) == "allow"


@contextmanager
def open_terminal() -> Iterator[Terminal | None]:
    """The controlling terminal, or None where there is nobody to ask."""
    try:
        descriptor = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        yield None
        return
    with os.fdopen(descriptor, "w", errors="backslashreplace") as device:
        yield Terminal(device)


def agrees(question: str) -> bool:
    """Ask a yes-or-no question. The commands that ask this have `--yes`."""
    with open_terminal() as terminal:
        if not terminal:
            raise ClientError("Nothing changed: there is no terminal for confirmation. Add --yes.")
        return terminal.confirm(question)


def confirm(question: str) -> None:
    """Return only if the user agrees."""
    if not agrees(question):
        raise ClientError("Nothing changed.")


def concerns(approval: Approval, session_id: str) -> bool:
    """Whether the approval belongs to this session or to one of its sub-agents."""
    return session_id in (approval.get("session_id"), approval.get("parent"))


def how_to_allow(approval_id: str) -> str:
    """Return the command that approves a request, for when there is no terminal."""
    params = json.dumps({"approval_id": approval_id, "decision": "allow"})
    return f"Waiting for approval: hostd call approval.respond '{params}'"


def present(screen: Screen, approval: Approval) -> None:
    """Show an approval request: the reason, the command or diff, and any notes."""
    asker = "A sub-agent needs approval" if approval.get("parent") else "Approval needed"
    screen.line(f"{asker}: {_inline(approval['reason'])}", "yellow")
    for line, style in _subject(approval):
        screen.line(f"  │ {visible(line)}", style)
    unsaid = approval.get("outside") and "outside the sandbox" not in approval["reason"]
    details = {
        "In": abbreviated(approval.get("cwd") or ""),
        "It wants to connect to": approval.get("host"),
        "It runs": "outside the sandbox" if unsaid else None,
        "The model says": approval.get("justification"),
        "`s` and `a` allow": approval.get("saves"),
    }
    for label, text in details.items():
        if text:
            screen.line(f"  {label}: {_inline(text)}")
    if note := approval.get("note"):
        screen.line(f"  Note: {_inline(note)}", "red")


def question(approval: Approval) -> str:
    """Return the prompt that lists the possible answers."""
    lasting = " [s]ession, [a]lways," if approval.get("saves") else ""
    return f"{allow_question(approval)} [y]es,{lasting} [n]o (and say why):"


def allow_question(approval: Approval) -> str:
    """Return the question. A long one states its line count, in case lines scrolled away."""
    lines = len(_subject(approval))
    return f"Allow all {plural(lines, 'line')}?" if lines > 10 else "Allow?"


def parse_answer(approval: Approval, typed: str | None) -> tuple[Decision, str | None] | None:
    """The decision and its reason, or None to ask again. Only a refusal takes further words."""
    if typed is None:
        return "deny", None
    word, _, reason = typed.partition(" ")
    choices = _ANSWERS | _LASTING_ANSWERS if approval.get("saves") else _ANSWERS
    decision = choices.get(word.lower().rstrip(",.:"))
    if decision is None or (reason and decision != "deny"):
        return None
    return decision, reason.strip() or None


def present_question(screen: Screen, asked: QuestionAsked, *, options: bool) -> None:
    """Show a question from the model or an MCP server, and perhaps its numbered options."""
    screen.line("A question for you:", "yellow")
    for line in asked["question"].split("\n"):
        screen.line(f"  │ {visible(line)}", "bold")
    for number, option in enumerate(asked["options"] if options else (), 1):
        screen.line(f"  {number}. {_inline(option)}")


def chosen_answer(asked: QuestionAsked, typed: str | None) -> str | None:
    """The option with the number that was typed, or else the text as it is."""
    numbered = {str(number): option for number, option in enumerate(asked["options"], 1)}
    return typed if typed is None or typed in asked["options"] else numbered.get(typed, typed)


def _subject(approval: Approval) -> list[tuple[str, Style]]:
    lines: list[tuple[str, Style]] = []
    if command := approval.get("command"):
        lines += [(line, "bold") for line in f"$ {command_line(command)}".split("\n")]
    if diff := approval.get("diff"):
        lines += styled_diff(diff)
    if not lines:
        arguments = json.dumps(approval["arguments"], ensure_ascii=False, indent=2)
        lines += [(line, None) for line in f"{approval['tool']} {arguments}".split("\n")]
    return lines


def _inline(text: str) -> str:
    return visible(text).replace("\n", r"\n")
