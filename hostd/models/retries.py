"""Decides whether a failed model request is repeated, and when."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from runtime_bridge import ModelError, ModelRoute, Retrying

QUICK_RETRIES = 4
"""They take about four seconds, which is enough for a server that never answered."""
RETRIES, UNATTENDED_RETRIES = 16, 60

_TEMPORARY = frozenset({"rate_limit", "overload", "network"})
_FIRST_DELAY, _MAX_DELAY = 0.25, 15.0
_SECONDS_PER_RETRY, _LEAST_SECONDS = 20.0, 120.0


@dataclass(slots=True)
class Retries:
    """The retries of one request."""

    route: ModelRoute
    has_answered: bool
    """Whether the server has worked before. If not, a network failure is likely a wrong URL."""
    failures: int = 0
    first_failure: float | None = None

    def after(self, error: ModelError, now: float) -> Retrying:
        """Return the next retry, or raise the error with the reason for giving up."""
        self.failures += 1
        if self.first_failure is None:
            self.first_failure = now
        self.has_answered |= error.kind != "network"
        allowed, asked = self._allowed(), error.retry_after
        if error.kind in _TEMPORARY and self.failures <= allowed and asked != math.inf:
            delay = self._delay(asked)
            time_limit = max(allowed * _SECONDS_PER_RETRY, _LEAST_SECONDS)
            spent = now - self.first_failure if self.route.max_retries is None else 0
            if spent + delay <= time_limit:
                counts = {"attempt": self.failures, "max_attempts": allowed + 1}
                return Retrying(error.kind, str(error), delay=delay, **counts)
            if asked:
                error.args = (f"{error} (it asks for a wait of {asked:.0f} s)",)
        if self.failures > 1:
            error.args = (f"{error} (gave up after {self.failures} attempts)",)
        raise error

    def _allowed(self) -> int:
        if self.route.max_retries is not None:
            return self.route.max_retries
        if self.route.unattended and (self.has_answered or _is_hosted(self.route.base_url)):
            return UNATTENDED_RETRIES
        return RETRIES if self.has_answered else QUICK_RETRIES

    def _delay(self, asked: float | None) -> float:
        if asked is not None and self.failures <= QUICK_RETRIES:
            return asked
        # A server that keeps asking for a short wait must not use up the retries within seconds.
        backoff = min(_FIRST_DELAY * 2.0 ** (self.failures - 1), _MAX_DELAY)
        return max(backoff * random.uniform(0.9, 1.1), asked or 0)


def _is_hosted(url: str) -> bool:
    """Whether a URL names another machine, so that the network may be down only for a while."""
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    with suppress(ValueError):
        address = ip_address(host)
        return not (address.is_loopback or address.is_unspecified)
    return host.rstrip(".").rpartition(".")[2] not in ("", "localhost")
