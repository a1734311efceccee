"""One-time links, and the browser logins that they are exchanged for.

Both are stored on disk, so that an open page survives a reload or a restart. Only hashes are
stored, so reading the file does not let anyone log in.

A browser sends a cookie to every port of a host, and so to any other server on loopback that the
user visits. A browser's login therefore has a second part, the key, which the page keeps in storage
that only its own port can read.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runtime_bridge import write_atomically

FORMAT = 1
LINK_SECONDS = 600
MAX_ENTRIES = 200


@dataclass(frozen=True, slots=True)
class StudioLogin:
    """The secrets that a logged-in client presents: a cookie and, from a browser, a key."""

    cookie: str
    key: str = ""


class Logins:
    """The file of valid links and logins, with the time at which each expires."""

    def __init__(self, path: Path, days: int, clock: Callable[[], float] = time.time) -> None:
        self.lifetime = days * 86_400
        self._path = path
        self._last_logout = path.with_name("last-logout")
        self._clock = clock

    def new_link(self) -> str:
        token = secrets.token_urlsafe(32)
        self._write(self._read() | {_digest("link", token): self._clock() + LINK_SECONDS})
        return token

    def redeem(self, token: str, *, with_key: bool) -> StudioLogin | None:
        """Exchange a link for a login. Return None if the link is unknown, used or expired."""
        entries = self._read()
        if entries.pop(_digest("link", token), None) is None:
            return None
        login = StudioLogin(
            secrets.token_urlsafe(32), secrets.token_urlsafe(32) if with_key else ""
        )
        entries[_digest("login", login.cookie, login.key)] = self._clock() + self.lifetime
        self._write(entries)
        return login

    def admits(self, login: StudioLogin) -> bool:
        """Whether the login is valid. For a cookie issued without a key, any key is ignored."""
        entries = self._read()
        return any(_digest("login", login.cookie, key) in entries for key in (login.key, ""))

    def any_live(self) -> bool:
        return bool(self._read())

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        write_atomically(self._last_logout, secrets.token_hex(8))

    def last_logout(self) -> str:
        """A mark that changes with each logout. A page that sees a new one drops its drafts."""
        try:
            return self._last_logout.read_bytes().hex()
        except FileNotFoundError:
            return ""

    def _read(self) -> dict[str, float]:
        """Return each valid entry's expiry time. A damaged or newer file counts as empty."""
        try:
            stored = json.loads(self._path.read_bytes())
            entries = stored["expiries"] if stored["format"] == FORMAT else {}
            return {digest: end for digest, end in entries.items() if end > self._clock()}
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return {}

    def _write(self, entries: dict[str, float]) -> None:
        latest = dict(list(entries.items())[-MAX_ENTRIES:])
        write_atomically(self._path, json.dumps({"format": FORMAT, "expiries": latest}))


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
