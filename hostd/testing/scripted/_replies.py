"""The replies that a script consists of. They work with every wire format."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ._requests import Request


@dataclass(frozen=True)
class Say:
    """A reply that streams text: a string as one delta, a list as one delta for each item."""

    text: str | Sequence[str] = ""
    _: KW_ONLY
    reasoning: str = ""
    truncated: bool = False
    """End as if the output limit was reached."""
    input_tokens: int | None = None
    """The count to report. By default, one for every four bytes of the request."""

    @property
    def chunks(self) -> list[str]:
        """The non-empty pieces of text, one for each delta."""
        return list(filter(None, [self.text] if isinstance(self.text, str) else self.text))


@dataclass(frozen=True)
class Call:
    """A reply that calls a tool. String arguments are sent unchanged, even if they are not JSON."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    call_id: str | None = None

    @property
    def arguments_text(self) -> str:
        """The arguments as they are sent."""
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


Content: TypeAlias = str | Say | Call | Sequence[str | Say | Call]
"""One message from the model: a list makes a message with text and several calls."""


@dataclass(frozen=True)
class Fail:
    """A reply that is an HTTP error, in the format that the real provider uses."""

    status: int = 500
    message: str = "scripted failure"
    _: KW_ONLY
    retry_after: float | str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Cut:
    """A reply that drops the connection after the text, or within the last call's arguments."""

    content: Content = ""


@dataclass(frozen=True)
class Hold:
    """A reply that streams `text`, then pauses until `release()` or until the client leaves."""

    text: str | Sequence[str] = ""
    then: Content = ""
    """The rest of the message, sent on release."""
    started: threading.Event = field(default_factory=threading.Event, init=False)
    disconnected: threading.Event = field(default_factory=threading.Event, init=False)
    released: threading.Event = field(default_factory=threading.Event, init=False)

    def release(self) -> None:
        """Send the rest of the message. Any thread may call this."""
        self.released.set()


@dataclass(frozen=True)
class Raw:
    """A reply with exactly this HTTP body."""

    body: bytes
    _: KW_ONLY
    status: int = 200
    content_type: str = "text/event-stream"
    headers: Mapping[str, str] = field(default_factory=dict)


Reply: TypeAlias = Content | Fail | Cut | Hold | Raw | Callable[["Request"], "Reply"]


def flatten(content: Content) -> list[Say | Call]:
    """Return a message's content as a list of `Say` and `Call`."""
    items = [content] if isinstance(content, str | Say | Call) else content
    for item in items:
        if not isinstance(item, str | Say | Call):
            raise TypeError(f"a message is made of str, Say and Call, not {item!r}")
    return [Say(item) if isinstance(item, str) else item for item in items]
