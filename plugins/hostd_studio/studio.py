"""Studio's RPC methods. The HTTP route is added only when the first link is made."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import Audit, Caller, Event, InvalidArguments, RuntimeBridge
from runtime_bridge.protocol import Empty, StudioChange, StudioLink, StudioWatch

from .assets import STATIC
from .callbacks import Callbacks
from .logins import LINK_SECONDS, Logins

if TYPE_CHECKING:
    from .web import WebApp

SWEEP_SECONDS = 30

_NOT_FORWARDED = ("message", "tool.", "plan.", "surface.", "approval.")
"""Frequent events that are not forwarded: a page that needs them subscribes to them."""


class Settings(BaseModel):
    """The table `[plugins.studio]`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    login_days: int = Field(30, ge=1, le=365, description="How long a browser stays logged in.")
    allowed_hosts: list[str] = Field(
        [], description="Host names to accept besides loopback, such as that of a reverse proxy."
    )


class Studio:
    """The `studio.*` methods, and the owner of the web app."""

    def __init__(self, bridge: RuntimeBridge, audit: Audit) -> None:
        self.callbacks = Callbacks()
        self._bridge = bridge
        self._audit = audit
        self._settings = bridge.settings(Settings)
        self._logins = Logins(bridge.data_dir / "logins.json", self._settings.login_days)
        self._web: WebApp | None = None

    def resume(self) -> None:
        """Serve the pages that were open before a reload or a restart."""
        if self._logins.any_live():
            self._serve()

    async def open(self, page: Annotated[str, Field(max_length=8_192)] = "") -> StudioLink:
        """A link that logs one browser in, once. `page` is where it leads, such as `agents`."""
        _check_page(page)
        query = {"token": self._logins.new_link()} | ({"page": page} if page else {})
        self._serve()
        base = (await self._bridge.call("http.url"))["url"].rstrip("/")
        return {"url": f"{base}/login?{urlencode(query)}", "expires_in": LINK_SECONDS}

    def logout(self, caller: Caller) -> Empty:
        """End every login and unused link, and disconnect the pages."""
        try:
            self._logins.clear()
        finally:
            if self._web:
                self._web.disconnect_logged_out()
        self._audit.record("login", what="logout", by=caller.name)
        return {}

    def watch(self, caller: Caller) -> StudioWatch:
        """For Studio's pages: send `studio.changed` whenever something that they list changes."""

        async def forward(event: Event) -> None:
            if event["type"] == "host.stopping" and event["restarting"]:
                caller.notify("host.restarting", {})
            elif not event["type"].startswith(_NOT_FORWARDED):
                await caller.drained()
                change = StudioChange(
                    type=event["type"], session_id=event.get("session_id"), seq=event.get("seq")
                )
                caller.notify("studio.changed", dict(change))

        caller.bridge.listen("*", forward)
        return {"user_home": str(Path.home()), "last_logout": self._logins.last_logout()}

    def _serve(self) -> None:
        if self._web is None:
            from .web import WebApp  # Starlette is slow to import

            hosts = self._settings.allowed_hosts
            self._web = WebApp(self._bridge, self._logins, self.callbacks, self._audit, hosts)
            self._bridge.add_route("/", self._web, public=True)  # it has a login of its own
            self._bridge.every(SWEEP_SECONDS, self._web.disconnect_logged_out)


def _check_page(page: str) -> None:
    known = sorted({path.stem for path in (STATIC / "app" / "pages").iterdir()} - {"index"})
    if (name := re.split("[/?]", page.lstrip("/"))[0]) and name not in known:
        raise InvalidArguments(f"Studio has no page {name[:100]!r}. It has: {', '.join(known)}.")
