"""A plugin's HTTP route, as the registry holds it."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, slots=True)
class Route:
    """An ASGI app, and whom it answers."""

    app: Callable[[Any, Any, Any], Awaitable[None]]
    public: bool
    """Whether it also answers other users, and the pages of other sites."""

    @classmethod
    def of(cls, endpoint: Callable[..., Any], *, public: bool) -> Self:
        """Return the route for an ASGI app or a Starlette endpoint."""
        if len(inspect.signature(endpoint).parameters) != 1:
            return cls(endpoint, public)
        from starlette.routing import request_response  # slow to import

        return cls(request_response(endpoint), public)
