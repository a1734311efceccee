"""Samples, what they come to, and whether that meets a goal. Less is better in every row."""

import itertools
import math
import statistics
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..kit import NotRun
from .rig import Rig

Trial = Callable[[], Sequence[float]]
"""Takes one sample, which has a value for each figure of its row."""

HEAD = "| work | median (quartiles) | goal | ratio | result |\n|---|---|---|---|---|"

_SETTLE = 0.1  # seconds for what one contender does after its answer, lest the next one pay for it


@dataclass(frozen=True)
class Goal:
    """A bound on a ratio of medians: the least of those `over` the line, to the one `under` it."""

    wording: str
    over: Sequence[str]
    under: str | float = "hostd"
    at_least: float = 0
    at_most: float = math.inf

    def judge(self, medians: Mapping[str, float]) -> str:
        """The ratio and the result. A goal is not met while one of its contenders is missing."""
        over = [medians[name] for name in self.over if name in medians]
        under = medians.get(self.under) if isinstance(self.under, str) else self.under
        if not over or under is None:
            return "| not run"
        ratio = min(over) / under
        if not self.at_least <= ratio <= self.at_most:
            return f"{ratio:.2f} | missed"
        return f"{ratio:.2f} | {'met' if len(over) == len(self.over) else 'not run in full'}"


@dataclass(frozen=True)
class Figure:
    work: str
    unit: str
    goals: Sequence[Goal]


@dataclass(frozen=True)
class Row:
    name: str
    seconds: float
    """How long the row may take."""
    contenders: Mapping[str, Callable[[Rig], Trial]]
    """For each, a function that prepares it."""
    figures: Sequence[Figure]
    warm_up: bool = True
    """Whether a round comes first that is not counted. False if each sample warms itself up."""


@dataclass
class Result:
    row: Row
    samples: dict[str, list[Sequence[float]]] = field(default_factory=dict)
    troubles: dict[str, str] = field(default_factory=dict)
    """Why a contender has no samples."""

    def markdown(self) -> str:
        """A line of the table for each goal."""
        return "\n".join(line for n in range(len(self.row.figures)) for line in self._lines(n))

    def _lines(self, index: int) -> Iterator[str]:
        figure = self.row.figures[index]
        values = {name: [each[index] for each in taken] for name, taken in self.samples.items()}
        medians = {name: statistics.median(taken) for name, taken in values.items()}
        cells = [f"{name}: {_summary(taken, figure.unit)}" for name, taken in values.items()]
        cells += [f"{name}: not run ({why})" for name, why in self.troubles.items()]
        rounds = max(map(len, values.values()), default=0)
        start = f"`{self.row.name}`: {figure.work} (n={rounds}) | {'<br>'.join(cells)}"
        for goal in figure.goals:
            yield f"| {start} | {goal.wording} | {goal.judge(medians)} |"
            start = "|"


def interleave(row: Row, rig: Rig, rounds: int | None = None, settle: float = _SETTLE) -> Result:
    """Take `rounds` rounds, or else as many as fit in the row's time, and at least one.

    Each round starts with another contender. One that fails loses its samples and leaves the row.
    """
    deadline = time.monotonic() + row.seconds
    result = Result(row, {name: [] for name in row.contenders})
    waiting, trials = deque(row.contenders), dict[str, Trial]()
    for round_ in itertools.count(0 if row.warm_up else 1):
        started = time.monotonic()
        for name in list(waiting):
            try:
                trials[name] = trials.get(name) or row.contenders[name](rig)
                time.sleep(settle)
                sample = trials[name]()
                result.samples[name] += [sample] if round_ else []
            except Exception as error:
                if not isinstance(error, NotRun):
                    traceback.print_exc()
                waiting.remove(name)
                del result.samples[name]
                result.troubles[name] = " ".join(str(error).replace("|", " ").split())[:120]
        waiting.rotate(-1)
        another_fits = 2 * time.monotonic() - started < deadline
        if not waiting or (round_ == rounds if rounds else round_ and not another_fits):
            break
    return result


def _summary(taken: Sequence[float], unit: str) -> str:
    if len(taken) == 1:
        return f"{_rounded(taken[0])} {unit}"
    low, median, high = map(_rounded, statistics.quantiles(taken, n=4, method="inclusive"))
    return f"{median} {unit} ({low} to {high})"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"
