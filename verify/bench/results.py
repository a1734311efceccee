"""Samples, what they come to, and whether that meets a goal. Less is better in every row."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .rig import Rig

Trials = Mapping[str, Callable[[], float]]
"""For each contender, a function that takes one sample."""

HEAD = "| work | median (quartiles) | goal | ratio | result |\n|---|---|---|---|---|"

_SETTLE = 0.1  # seconds for what one contender does after its answer, lest the next one pay for it


@dataclass(frozen=True)
class Goal:
    """A bound on a ratio of medians: the least of those `over` the line, to the one `under` it."""

    wording: str
    over: Sequence[str]
    under: str = "hostd"
    at_least: float = 0
    at_most: float = math.inf

    def ratio(self, samples: Mapping[str, Sequence[float]]) -> float:
        best = min(statistics.median(samples[name]) for name in self.over)
        return best / statistics.median(samples[self.under])

    def verdict(self, samples: Mapping[str, Sequence[float]]) -> str:
        return "met" if self.at_least <= self.ratio(samples) <= self.at_most else "missed"


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    unit: str
    rounds: int
    prepare: Callable[[Rig], Trials]
    goals: Sequence[Goal]


@dataclass(frozen=True)
class Result:
    row: Row
    samples: Mapping[str, Sequence[float]] = field(default_factory=dict)
    trouble: str = ""
    """Why there are no samples."""

    def markdown(self) -> str:
        """A line of the table for each goal."""
        row, samples = self.row, self.samples
        figures = (f"{name}: {_summary(taken, row.unit)}" for name, taken in samples.items())
        start = f"`{row.name}`: {row.work} | {self.trouble or '<br>'.join(figures)}"
        lines = []
        for goal in row.goals:
            end = f"{goal.ratio(samples):.2f} | {goal.verdict(samples)}" if samples else "| not run"
            lines.append(f"| {start} | {goal.wording} | {end} |")
            start = "|"
        return "\n".join(lines)


def interleave(trials: Trials, rounds: int, settle: float = _SETTLE) -> dict[str, list[float]]:
    """Each round starts with another contender. One more round comes first, to warm up."""
    names = list(trials)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_ in range(rounds + 1):
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(settle)
            samples[name].append(trials[name]())
    return {name: taken[1:] for name, taken in samples.items()}


def _summary(taken: Sequence[float], unit: str) -> str:
    low, median, high = map(_rounded, statistics.quantiles(taken, n=4, method="inclusive"))
    return f"{median} {unit} ({low} to {high})"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"
