"""Types that belong to no one subject."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from typing_extensions import TypedDict

Params: TypeAlias = Mapping[str, Any] | list[Any]


class Notification(TypedDict):
    """A JSON-RPC message from the Host that answers no request."""

    method: str
    params: dict[str, Any]


class Empty(TypedDict):
    """The result of a method that has nothing to report."""


class Cancelled(TypedDict):
    """Whether there was something running to cancel."""

    cancelled: bool
