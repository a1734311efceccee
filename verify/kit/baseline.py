"""Finds leaks by comparing what a daemon holds now with what it held earlier."""

from dataclasses import asdict

from .daemon import Daemon
from .outside import wait_until


class Baseline:
    """What a daemon holds at one moment, by its own census and as the system sees it."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._counts = daemon.counts()
        self._footprint = asdict(daemon.footprint())

    def leaks(self, *, rss_mib: float = float("inf"), seconds: float = 10) -> dict[str, object]:
        """What has grown since, after up to `seconds` for things that are still closing.

        The keys are `census` and the fields of `Footprint`. Memory may grow by `rss_mib`.
        """
        wait_until(lambda: not self._grown(float("inf")), seconds)
        return self._grown(rss_mib)

    def growth(self) -> dict[str, float]:
        """The change in each field of `Footprint`, for a report."""
        now = asdict(self._daemon.footprint())
        return {name: round(now[name] - old, 2) for name, old in self._footprint.items()}

    def _grown(self, rss_mib: float) -> dict[str, object]:
        allowed = {"rss_mib": rss_mib}
        grown: dict[str, object] = {
            name: change for name, change in self.growth().items() if change > allowed.get(name, 0)
        }
        if (counts := self._daemon.counts()) != self._counts:
            grown["census"] = (self._counts, counts)
        return grown
