"""Puts a daemon through load and faults, SIGKILLs, fuzzed input and its stated limits."""

import argparse
import sys
from pathlib import Path

from ..codex import program
from ..kit import NotRun, Report
from . import fuzz, kills, limits, load
from .rig import CappedDaemon, adopt_orphans
from .traffic import Traffic

PARTS = ("load", "kills", "fuzz", "limits")


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m verify.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--sessions", type=int, default=500, help="live at once, in each wave")
    parser.add_argument("--waves", type=int, default=5)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--cases", type=int, default=500, help="for each parser")
    parser.add_argument("--only", default="", metavar="TEXT", help="parsers and limits so named")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; there are {', '.join(PARTS)}")
    if given.waves < 2:
        parser.error("it takes two waves to see whether memory is flat")
    given.parts = given.parts or PARTS
    return given


def codex_for(report: Report) -> Path | None:
    try:
        return program()
    except NotRun as reason:
        report.not_run("sessions on Codex", str(reason))
        return None


def main() -> int:
    given = options()
    with Report("soak", "scripted model") as report:
        if sys.platform != "linux":
            report.not_run("the soak", "its caps and its search for orphans need Linux")
            return 0
        adopt_orphans()
        codex = codex_for(report)
        if "load" in given.parts:
            with CappedDaemon(report.logs, start=False) as daemon:
                load.run(report, Traffic(daemon, given.seed, codex), given.sessions, given.waves)
        if "kills" in given.parts:
            with CappedDaemon(report.logs, start=False) as daemon:
                kills.run(report, Traffic(daemon, given.seed, codex), given.kills)
        if "fuzz" in given.parts:
            fuzz.run(report, given.seed, given.cases, given.only)
        if "limits" in given.parts:
            limits.run(report, given.only)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
