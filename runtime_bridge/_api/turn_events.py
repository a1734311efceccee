"""What runtimes, providers and tools report to the Host while a turn runs.

The Host turns these into the events that it logs and sends, which `protocol` defines.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class TextDelta:
    """The next piece of the assistant's answer."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """The next piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolDelta:
    """The next piece of a running tool's output."""

    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Progress:
    """Progress of slow work before an answer, such as a download. `total` is None if unknown."""

    label: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True, slots=True)
class Retrying:
    """A notice that a failed model request will be repeated. Discard its deltas so far."""

    kind: str
    message: str
    _: KW_ONLY
    attempt: int
    max_attempts: int
    delay: float


@dataclass(frozen=True, slots=True)
class PlanStep:
    """One step of the agent's plan."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


@dataclass(frozen=True, slots=True)
class PlanUpdated:
    """The agent's whole plan, which replaces the previous one."""

    plan: tuple[PlanStep, ...]
    explanation: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What one model request used. Cached tokens count as input, reasoning ones as output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In US dollars. None if the price is unknown, which makes a sum's unknown too."""

    def __add__(self, other: "Usage") -> "Usage":
        if Usage() in (self, other):
            return other if self == Usage() else self
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


ModelDelta: TypeAlias = TextDelta | ReasoningDelta | Progress | Retrying
