"""Seeded mutations of valid input, fed to each parser through a real daemon."""

import random
from collections import Counter
from collections.abc import Callable

from ...kit import Check, Report
from ..rig import CappedDaemon
from . import framing, patches, session_logs, shell_lines, streams

Target = Callable[[CappedDaemon, random.Random, Check], Callable[[], str]]
"""Prepares a daemon. What it returns tries one case, and names the outcome or raises."""

TARGETS: dict[str, Target] = {
    "RPC framing": framing.prepare,
    "patches": patches.prepare,
    "model streams": streams.prepare,
    "session logs": session_logs.prepare,
    "shell lines": shell_lines.prepare,
}


def run(report: Report, seed: int, cases: int, only: str) -> None:
    for name, prepare in TARGETS.items():
        if only not in name:
            continue
        with (
            report.check(f"fuzz: {name}, {cases} cases") as check,
            CappedDaemon(report.logs, start=False) as daemon,
        ):
            daemon.add_providers("request_max_retries = 0\nstream_max_retries = 0")
            daemon.start()
            dice = random.Random()
            try_one = prepare(daemon, dice, check)
            outcomes: Counter[str] = Counter()
            failures = []
            for case in range(cases):
                dice.seed(f"{seed} {case}")
                try:
                    outcomes[try_one()] += 1
                except Exception as error:
                    failures.append(f"case {case}: {error!r}")
                daemon.model.requests.clear()
            (report.logs / f"fuzz {name}.log").write_text("".join(f"{f}\n" for f in failures))
            check.record(**outcomes, broken=len(failures), peak_rss_mib=daemon.peak_rss_mib())
            check.equal(failures[:3], [], "what broke")
            check.equal(daemon.logged_errors().most_common(3), [], "the daemon's errors")
            check.expect(len(outcomes) > 1, "cases fall on both sides of the parser")
