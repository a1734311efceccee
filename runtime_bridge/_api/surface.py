"""The surface: a session's messages and tool results as the model sees them, for any vendor."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

ToolStatus: TypeAlias = Literal["completed", "failed", "denied", "interrupted", "unknown"]


@dataclass(frozen=True, slots=True)
class Text:
    """A text part of a message or a tool result."""

    text: str


@dataclass(frozen=True, slots=True)
class Image:
    """An image part of a message or a tool result."""

    media_type: str
    data: str
    """The image's bytes in base64."""


Part: TypeAlias = Text | Image


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool."""

    call_id: str
    name: str
    arguments: str
    """JSON text exactly as the model wrote it, so it may be empty or cut off."""


@dataclass(frozen=True, slots=True)
class ProviderData:
    """Opaque state, such as signed reasoning, that goes back only to the provider that made it."""

    origin: str
    """The `ModelRoute.origin` of the request that produced it."""
    data: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Message:
    """A message from the user or the assistant."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...] = ()
    _: KW_ONLY
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    provider_data: ProviderData | None = None
    source: str | None = None
    """Who wrote a user-role message, where that is not the user."""
    truncated: bool = False
    """Whether the model reached its output limit."""
    message_id: str | None = None
    """The id that a client gave its steering, so that it can send it again."""

    @property
    def text(self) -> str:
        """The text parts, joined by newlines."""
        return text_of(self.parts)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of a `ToolCall`, as the model receives it."""

    call_id: str
    status: ToolStatus
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        """The text parts, joined by newlines."""
        return text_of(self.parts)


SurfaceItem: TypeAlias = Message | ToolResult
"""On a surface, each message with calls is followed at once by one result for each call."""


def text_of(parts: tuple[Part, ...]) -> str:
    """Join the text parts with newlines."""
    return "\n".join(part.text for part in parts if isinstance(part, Text))
