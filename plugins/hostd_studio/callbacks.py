"""Passes the end of an OAuth login to the page that began it.

The browser returns to Studio's own port, so that a login also works through a forwarded one.
"""

import asyncio
from typing import Annotated

from pydantic import Field

from runtime_bridge import Conflict
from runtime_bridge.protocol import StudioCallback


class Callbacks:
    """The logins that pages wait for, by their secret `state`."""

    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Future[str]] = {}

    async def wait(
        self, state: Annotated[str, Field(min_length=16, max_length=4_096)]
    ) -> StudioCallback:
        """For Studio's pages: wait until a browser returns from the login with this `state`."""
        if state in self._waiting:
            raise Conflict("Another page waits for this login.")
        arrival = self._waiting[state] = asyncio.get_running_loop().create_future()
        try:
            return {"url": await arrival}
        finally:
            del self._waiting[state]

    def deliver(self, state: str, url: str) -> bool:
        """Pass an address on, and return whether a page was waiting for it."""
        arrival = self._waiting.get(state)
        if arrival is None or arrival.done():
            return False
        arrival.set_result(url)
        return True
