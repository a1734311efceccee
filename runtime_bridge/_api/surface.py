"""What the model sees of a session: messages and tool results, in a form that no vendor owns."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

ToolStatus: TypeAlias = Literal["completed", "failed", "denied", "interrupted", "unknown"]


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    data: str
    """The image's bytes in base64."""


Part: TypeAlias = Text | Image


@dataclass(frozen=True, slots=True)
class ToolCall:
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
    role: Literal["user", "assistant"]
    parts: tuple[Part, ...] = ()
    _: KW_ONLY
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    provider_data: ProviderData | None = None
    source: str | None = None
    """Who wrote a user-role message, where that is not the user."""
    truncated: bool = False
    """The model ran into its output limit."""

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    status: ToolStatus
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return text_of(self.parts)


SurfaceItem: TypeAlias = Message | ToolResult
"""On a surface, each message with calls is followed at once by one result for each call."""


def text_of(parts: tuple[Part, ...]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))
