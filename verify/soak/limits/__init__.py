"""Each limit that the docs state, tried at its size and just past it, on a daemon of its own."""

from ...kit import Report
from ..rig import CappedDaemon
from . import cuts, refusals

SECONDS = 60


def run(report: Report, only: str) -> None:
    for name, trial in (refusals.TRIALS | cuts.TRIALS).items():
        if only not in name:
            continue
        with report.check(f"limit: {name}") as check, CappedDaemon(report.logs) as daemon:
            daemon.model.default = "Done."
            with daemon.killed_after(SECONDS):
                trial(check, daemon)
                check.equal(daemon.run("Still there?")["text"], "Done.", "the next turn's answer")
            check.record(peak_rss_mib=daemon.peak_rss_mib())
            check.equal(daemon.logged_errors().most_common(3), [], "the daemon's errors")
