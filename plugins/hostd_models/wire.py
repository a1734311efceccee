"""What a wire format consists of."""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from runtime_bridge import ModelRequest, ModelRoute

from .assembly import Assembly
from .history import Item

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Concession:
    """A change to the request that is made only once a server has asked for it.

    Compatible servers differ in what they refuse, and change with each release. Listening to
    the refusal works for all of them, where a table of servers would always be out of date.
    """

    name: str
    complaint: str
    """A pattern for the refusals that call for it."""
    lasting: bool = True
    """It is about the server and not about one history, so later requests start with it."""

    def answers(self, refusal: str) -> bool:
        return re.search(self.complaint, refusal, re.IGNORECASE) is not None


NO_IMAGES = Concession("no images", r"image|\bvision|multi-?modal", lasting=False)
NO_REPLAY = Concession("no earlier reasoning", r"reasoning|thinking|encrypted", lasting=False)
NO_CACHE_KEY = Concession("no cache key", r"prompt_cache_key")
NO_CACHE = Concession("no cache marks", r"cache_control")
NO_EFFORT = Concession(
    "no reasoning effort",
    r"(unsupported|unrecognized|unknown|not support) (request )?(parameter|argument|field|name)"
    r".{0,20}reasoning.?effort|does not support thinking",
)

CACHED: Json = {"type": "ephemeral"}


@dataclass(frozen=True, slots=True)
class Wire:
    name: str
    path: Callable[[str], str]
    """The endpoint's path, given that of the base URL without a trailing slash."""
    headers: Callable[[ModelRoute, Set[Concession]], dict[str, str]]
    opening: Callable[[ModelRequest, Set[Concession]], Json]
    """The body without the history. Its last field is the list to which the history is added."""
    messages: Callable[[Sequence[Item], Set[Concession]], list[Json]]
    concessions: Sequence[Concession]
    """In the order in which to try them."""
    assembly: Callable[[ModelRequest], Assembly]
    mark: Callable[[list[Json], Set[Concession]], None] = lambda messages, made: None
    """Adds to the latest messages what this request alone is to carry."""


def bearer(route: ModelRoute, made: Set[Concession] = frozenset()) -> dict[str, str]:
    return {"authorization": f"Bearer {route.api_key.strip()}"} if route.api_key else {}


def present(**fields: Any) -> Json:
    """The fields that have a value: some servers refuse a null or an empty list."""
    return {name: value for name, value in fields.items() if value}
