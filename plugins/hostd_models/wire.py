"""The parts that make up a wire format, and the workarounds that several formats share."""

import json
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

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


NO_IMAGES = Workaround("no images", r"image|\bvision|multi-?modal", persistent=False)
NO_REPLAY = Workaround("no earlier reasoning", r"reasoning|thinking|encrypted", persistent=False)
NO_CACHE_KEY = Workaround("no cache key", r"prompt_cache_key")
NO_CACHE = Workaround("no cache marks", r"cache_control")
NO_EFFORT = Workaround(
    "no reasoning effort",
    r"(unsupported|unrecognized|unknown|not support) (request )?(parameter|argument|field|name)"
    r".{0,20}reasoning.?effort|does not support thinking",
)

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

    def encode(self, request: ModelRequest, applied: Set[Workaround]) -> bytes:
        """Return the request's body as JSON, with the given workarounds applied."""
        origin = None if NO_REPLAY in applied else request.route.origin
        history = list(repaired(request.surface, origin, images=NO_IMAGES not in applied))
        body = self.body(request, history, applied)
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def bearer(route: ModelRoute, applied: Set[Workaround] = frozenset()) -> dict[str, str]:
    """Return the `authorization` header for the route's API key, if it has one."""
    return {"authorization": f"Bearer {route.api_key.strip()}"} if route.api_key else {}


def non_empty(**fields: Any) -> Json:
    """Return the fields that have a value. Some servers reject a null or an empty list."""
    return {name: value for name, value in fields.items() if value}
