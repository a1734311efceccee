"""What runtimes, providers and tools report while a turn runs."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

Event: TypeAlias = dict[str, Any]
"""An event as it is logged and sent to clients: a JSON object with a `type`."""


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True, slots=True)
class ToolDelta:
    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Progress:
    """Slow work that comes before an answer, such as a download. `total` is None if unknown."""

    label: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True, slots=True)
class Retrying:
    """A model request failed and is about to be repeated. Its deltas so far are void."""

    kind: str
    message: str
    _: KW_ONLY
    attempt: int
    max_attempts: int
    delay: float


@dataclass(frozen=True, slots=True)
class PlanStep:
    step: str
    status: Literal["pending", "in_progress", "completed"]


@dataclass(frozen=True, slots=True)
class PlanUpdated:
    plan: tuple[PlanStep, ...]
    explanation: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """The tokens of one model request. Cached ones count as input, reasoning ones as output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


ModelDelta: TypeAlias = TextDelta | ReasoningDelta | Progress | Retrying
