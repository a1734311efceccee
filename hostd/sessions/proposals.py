"""Tells whether an answer in plan mode proposes a plan. Models mark one in many ways. Pure."""

import re

_TAG = re.compile(r"<(proposed_)?plan>", re.IGNORECASE)
_TITLE = re.compile(r"[#*][#* ]{0,9}([\w-]+ ){0,2}plan\b|(.{0,12}\b(my|the) )?plan:", re.IGNORECASE)
_STEP = re.compile(r"[#* ]{0,9}((step|phase) )?\d{1,2}([.):](?!\d)|、)|[-*+•] ", re.IGNORECASE)
_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")


def proposes_a_plan(answer: str) -> bool:
    """Whether it has a plan's title, or a list of steps that are neither questions nor choices."""
    lines = [line.strip() for line in answer.splitlines() if line.strip()]
    if _TAG.search(answer) or any(_TITLE.match(line) and not _asks(line) for line in lines):
        return True
    steps, choices = 0, False
    for line in lines:
        if not _STEP.match(line):
            choices = _asks(line)
        elif _asks(line):
            choices = True
        elif not choices:
            steps += 1
    return steps > 1


def _asks(line: str) -> bool:
    return line.rstrip("*_ ").endswith(_QUESTION_MARKS)
