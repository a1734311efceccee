"""What a daemon held before a scenario, by its own census and by the system's account."""

from dataclasses import asdict
from pathlib import Path

from ..kit import Check, Daemon, wait_until

_SUBJECTS = Path(__file__).with_name("subjects")


def load(daemon: Daemon, subject: str) -> int:
    """Load one of the subjects, and return its generation."""
    return int(daemon.call("plugin.load", path=str(_SUBJECTS / f"{subject}.py"))["generation"])


class Baseline:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.counts = daemon.counts()
        self.footprint = daemon.footprint()

    def expect_again(self, check: Check, *, rss_mib: float | None = None, settle: float) -> None:
        """What is on its way out gets `settle` seconds to go."""
        wait_until(lambda: not self._grown() and self._daemon.counts() == self.counts, settle)
        before, after = self.footprint, self._daemon.footprint()
        check.record(**{k: f"{v} to {getattr(after, k)}" for k, v in asdict(before).items()})
        grown = self._grown()
        for what in ("descriptors", "threads", "descendants"):
            check.expect(what not in grown, f"the system shows no more {what} than before")
        counts = self._daemon.counts()
        check.expect(counts == self.counts, "the census is as before", (self.counts, counts))
        if rss_mib is not None:
            growth = round(after.rss_mib - before.rss_mib, 2)
            check.expect(growth <= rss_mib, f"RSS grew by at most {rss_mib:g} MiB", growth)

    def _grown(self) -> list[str]:
        before, after = asdict(self.footprint), asdict(self._daemon.footprint())
        return [what for what in before if what != "rss_mib" and after[what] > before[what]]
