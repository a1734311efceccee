"""The parts that make up a wire format, and the workarounds that several formats share."""

import json
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic_core import to_json

from runtime_bridge import ModelRequest, ModelRoute

from .history import Item, repaired
from .parser import ResponseParser

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Workaround:
    """A change to the request that is applied only after a server has rejected it.

    Compatible servers differ in what they reject, and change with each release. Reacting to the
    error message works for all of them, where a table of servers would always be out of date.
    """

    name: str
    error_pattern: str
    """A regular expression for the error messages that call for it."""
    persistent: bool = True
    """Whether later requests to this server start with it. False if it fits only one history."""

    def matches(self, message: str) -> bool:
        """Whether a server's error message calls for this workaround."""
        return re.search(self.error_pattern, message, re.IGNORECASE) is not None


NO_REPLAY = Workaround("no earlier reasoning", r"reasoning|thinking|encrypted", persistent=False)
NO_CACHE_KEY = Workaround("no cache key", r"prompt_cache_key")
NO_CACHE = Workaround("no cache marks", r"cache_control")
NO_EFFORT = Workaround(
    "no reasoning effort",
    r"(unsupported|unrecognized|unknown|not support) (request )?(parameter|argument|field|name)"
    r".{0,20}reasoning.?effort|does not support thinking",
)
# Models differ in their levels of effort. One that a model lacks becomes the nearest that it has.
_ABOUT_EFFORT = r"(?s)^(?=.*effort).*\b({})\b"
NO_MAX_EFFORT = Workaround("xhigh for max", _ABOUT_EFFORT.format("max|xhigh"))
NO_XHIGH_EFFORT = Workaround("high for xhigh", _ABOUT_EFFORT.format("xhigh|high"))
NO_LEAST_EFFORT = Workaround("low for less", _ABOUT_EFFORT.format("minimal|low"))
NEAREST_EFFORT = (NO_MAX_EFFORT, NO_XHIGH_EFFORT, NO_LEAST_EFFORT)

CACHED: Json = {"type": "ephemeral"}


@dataclass(frozen=True, slots=True)
class WireFormat:
    """One HTTP API for models: how to build its requests and parse its responses."""

    name: str
    path: Callable[[str], str]
    """The endpoint's path, given that of the base URL without a trailing slash."""
    headers: Callable[[ModelRoute, Set[Workaround]], dict[str, str]]
    body: Callable[[ModelRequest, Sequence[Item], Set[Workaround]], Json]
    """The body of a request, given its repaired history."""
    workarounds: Sequence[Workaround]
    """The workarounds, in the order in which to try them."""
    parser: Callable[[ModelRequest], ResponseParser]
    models_query: str = ""
    """The query that makes the list of models come as one page."""

    def build(self, request: ModelRequest, applied: Set[Workaround]) -> Json:
        """Return the request's body, with the given workarounds applied."""
        history = repaired(request.surface, request.route.origin, replay=NO_REPLAY not in applied)
        return self.body(request, list(history), applied)

    def encode(self, request: ModelRequest, applied: Set[Workaround]) -> bytes:
        """Return that body as JSON."""
        body = self.build(request, applied)
        try:
            return to_json(body)  # several times faster, which a long history needs
        except ValueError:  # a lone surrogate
            text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
            return text.encode(errors="replace")


def effort_of(route: ModelRoute, applied: Set[Workaround]) -> str | None:
    """Return the reasoning effort to send."""
    effort = route.reasoning_effort
    if effort == "max" and NO_MAX_EFFORT in applied:
        effort = "xhigh"
    if effort == "xhigh" and NO_XHIGH_EFFORT in applied:
        effort = "high"
    if effort == "minimal" and NO_LEAST_EFFORT in applied:
        effort = "low"
    return None if NO_EFFORT in applied else effort


def bearer(route: ModelRoute, applied: Set[Workaround] = frozenset()) -> dict[str, str]:
    """Return the `authorization` header for the route's API key, if it has one."""
    return {"authorization": f"Bearer {route.api_key.strip()}"} if route.api_key else {}


def non_empty(**fields: Any) -> Json:
    """Return the fields that have a value. Some servers reject a null or an empty list."""
    return {name: value for name, value in fields.items() if value}
