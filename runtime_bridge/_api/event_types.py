"""The types of event that a plugin can listen for."""

from functools import cache
from typing import get_args, get_type_hints

from ..protocol import Event, HostEvent, LoggedEvent
from ..protocol.errors import HostError


def check_event_type(name: str) -> None:
    """Refuse a type that no listener ever gets, since it would wait in silence."""
    if name == "*" or name in (known := _types_in(LoggedEvent | HostEvent)):
        return
    if name in _types_in(Event):
        raise HostError(f"{name} goes only to a session's subscribers: subscribe to the session.")
    raise HostError(f"There is no event {name!r}. Listen for *, or one of: {', '.join(known)}.")


@cache
def _types_in(union: object) -> list[str]:
    return sorted(get_args(get_type_hints(each)["type"])[0] for each in get_args(union))
