"""Results and the notification of `studio.*`."""

from typing_extensions import TypedDict


class StudioLink(TypedDict):
    """A link that logs one browser in, once."""

    url: str
    expires_in: float
    """Seconds."""


class StudioWatch(TypedDict):
    """What a page needs to know of the Host's machine."""

    user_home: str
    last_logout: str
    """Changes with each logout."""


class StudioCallback(TypedDict):
    """The address to which an OAuth login sent the browser back."""

    url: str


class StudioChange(TypedDict):
    """An event happened that may change what a page lists."""

    type: str
    session_id: str | None
    seq: int | None
