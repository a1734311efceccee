"""Which requests may be answered at all, whatever their cookie."""

import re
from collections.abc import Collection

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::\d{1,5})?")


def refusal(host: str, origin: str | None, allowed_hosts: Collection[str]) -> str | None:
    """Why these Host and Origin headers are refused, if they are.

    A foreign Host is a name that somebody pointed at loopback. Any port will do, since a tunnel
    changes it. A foreign Origin is another site's page, be it only on another port.
    """
    host = host.lower()
    if _name(host) not in {*_LOOPBACK, *filter(None, map(_name, allowed_hosts))}:
        return "Studio does not go by this name. Add it to allowed_hosts under [plugins.studio]."
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return "Studio answers only its own pages."
    return None


def _name(authority: str) -> str | None:
    parsed = _AUTHORITY.fullmatch(authority.strip().lower())
    return parsed[1] if parsed else None
