"""The result of `review.run`."""

from typing import Literal

from typing_extensions import TypedDict

from .turns import TurnResult


class Finding(TypedDict):
    """One fault that a review found."""

    path: str
    """From the repository's root."""
    line: int
    end_line: int
    priority: Literal[0, 1, 2, 3]
    """0 is the gravest."""
    title: str
    body: str


class Review(TypedDict):
    """What a reviewer found, the gravest first."""

    findings: list[Finding]
    summary: str


class ReviewResult(TurnResult):
    """How a review's turn ended."""

    review: Review | None
    """Null unless it completed. It is the turn's `output`."""
