"""Each limit that the docs state, tried at its size and just past it, on a daemon of its own."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ...kit import Report
from ..rig import CappedDaemon
from . import acp, checkpoints, clocks, cuts, jobs, knowledge, refusals
from .steps import Trial

SECONDS = 60

_AT_ONCE = 2


def run(report: Report, only: str) -> None:
    """The clocks have the machine to themselves."""
    sizes = checkpoints.TRIALS | refusals.TRIALS | cuts.TRIALS
    sizes |= acp.TRIALS | jobs.TRIALS | knowledge.TRIALS
    for trials in (sizes, clocks.TRIALS):
        chosen = {name: trial for name, trial in trials.items() if only in name}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(partial(_try, report), chosen, chosen.values()))


def _try(report: Report, name: str, trial: Trial) -> None:
    logs = report.logs / "limits" / re.sub(r"\W+", "-", name)
    with report.check(f"limit: {name}") as check, CappedDaemon(logs) as daemon:
        daemon.model.default = "Done."
        with daemon.killed_after(SECONDS):
            trial(check, daemon)
            check.equal(daemon.run("Still there?")["text"], "Done.", "the next turn's answer")
        check.record(peak_rss_mib=daemon.peak_rss_mib())
        check.equal(daemon.logged_errors().most_common(3), [], "the daemon's errors")
