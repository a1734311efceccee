"""The result of `skill.list`."""

from typing_extensions import TypedDict


class SkillSummary(TypedDict):
    """A skill as it is listed."""

    name: str
    description: str
    path: str


class SkillList(TypedDict):
    """The skills that were found, and why any were left out."""

    skills: list[SkillSummary]
    problems: list[str]
