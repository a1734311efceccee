"""Runs each scenario at full size against a daemon of its own, and then the controls."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from ..kit import Check, Daemon, Report
from . import controls, scenarios

_CHECKOUT = Path(__file__).resolve().parents[2]

SCENARIOS: dict[str, Callable[[Check, Daemon], None]] = {
    "20 cycles of 3 turns, with late cleanup and late writes": scenarios.late_writes,
    "an unload during a model stream": scenarios.unload_during_a_stream,
    "a resource that finishes starting after the unload": scenarios.late_resource,
    "a child that ignores EOF and SIGTERM": scenarios.stubborn_child,
    "1,000 reloads while 8 clients call": scenarios.reloads_under_traffic,
}

# These look inside one process, so they run from the checkout's tests.
SOURCE_TESTS = {
    "two Hosts in one process, with one session id": "hostd/plugins/test_two_hosts.py",
    "a normal exit leaves no timer on the loop": "hostd/plugins/test_unloading.py",
    "200 seeded orders of load, unload, reload, call and cancel": "hostd/plugins/test_any_order.py",
}


def source_test(check: Check, file: str, logs: Path) -> None:
    argv = [sys.executable, "-m", "pytest", "-q", f"tests/{file}"]
    env = os.environ | {"PYTEST_SEEDS": "200"}
    result = subprocess.run(argv, cwd=_CHECKOUT, env=env, capture_output=True, text=True)
    (logs / f"{Path(file).stem}.log").write_text(result.stdout + result.stderr)
    check.record(pytest=result.stdout.strip().rpartition("\n")[2])
    check.equal(result.returncode, 0, "pytest's exit code")


def main() -> int:
    with Report("lifecycle", "scripted model") as report:
        for name, scenario in SCENARIOS.items():
            with report.check(name) as check, Daemon(report.logs) as daemon:
                scenario(check, daemon)
        for name, file in SOURCE_TESTS.items():
            with report.check(name, "source test") as check:
                source_test(check, file, report.logs)
        for fault in controls.FAULTS:
            name = f"control: a plugin with the fault {fault!r} is caught"
            with report.check(name) as check, Daemon(report.logs) as daemon:
                controls.is_caught(check, daemon, fault)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
