"""Checks of the Host and Origin headers, which apply before any login."""

import re
from collections.abc import Collection

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::\d{1,5})?")


def refusal(host: str, origin: str | None, allowed_hosts: Collection[str]) -> str | None:
    """Return the reason to refuse these Host and Origin headers, or None.

    An unknown Host means DNS rebinding: someone pointed their own name at loopback. Its port is
    ignored, since a tunnel changes it. A different Origin is another site, even if only the port
    differs.
    """
    host = host.lower()
    if _name(host) not in {*_LOOPBACK, *filter(None, map(_name, allowed_hosts))}:
        return "This host name is not allowed. Add it to allowed_hosts under [plugins.studio]."
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return "Studio does not accept requests from other sites."
    return None


def _name(authority: str) -> str | None:
    parsed = _AUTHORITY.fullmatch(authority.strip().lower())
    return parsed[1] if parsed else None
