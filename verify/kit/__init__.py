"""What the acceptance scripts share: a scratch daemon, measurement from outside, and a report.

def main() -> int:
    with Report("example", "scripted model") as report:
        with report.check("a turn leaves nothing") as check, Daemon(report.logs) as daemon:
            daemon.model.script("Hello.")
            before = daemon.footprint()
            check.equal(daemon.run("hi")["status"], "completed", "the turn's status")
            check.record(rss_mib=daemon.footprint().rss_mib - before.rss_mib)
    return report.exit_code
"""

from .daemon import Daemon, interpreter, scratch_environment
from .outside import Footprint, alive, descendants, footprint, wait_until
from .report import ARTIFACTS, Check, Evidence, Failed, NotRun, Report

__all__ = [
    "ARTIFACTS",
    "Check",
    "Daemon",
    "Evidence",
    "Failed",
    "Footprint",
    "NotRun",
    "Report",
    "alive",
    "descendants",
    "footprint",
    "interpreter",
    "scratch_environment",
    "wait_until",
]
