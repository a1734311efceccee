"""Prints a table of promises by back end. Root also runs the sandbox's as an ordinary user."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from hostd.client.terminal import table

from ..kit import ARTIFACTS, Check, NotRun, Report
from ..kit.user import run_as_ordinary_user
from . import approvals, egress, everyday, policy, records, sandbox
from .bench import Bench, Promise

BACKENDS = {
    "bubblewrap": 'backend = "bubblewrap"',
    "landlock": 'backend = "landlock"',
    "ABI 4": 'backend = "landlock"\nlandlock_abi = 4',
    "ABI 1": 'backend = "landlock"\nlandlock_abi = 1',
}
OF_THE_SANDBOX = (*sandbox.PROMISES, *egress.PROMISES, *everyday.PROMISES)
OF_THE_GATE = (*policy.PROMISES, *approvals.PROMISES, *records.PROMISES)


def try_all(report: Report, wanted: str, *, sandbox_only: bool) -> None:
    user = "root" if os.geteuid() == 0 else "user"
    for backend, settings in BACKENDS.items():
        promises = OF_THE_SANDBOX + (() if sandbox_only or "ABI" in backend else OF_THE_GATE)
        names = {f"{_title(promise)} [{backend}, {user}]": promise for promise in promises}
        if not (names := {name: promise for name, promise in names.items() if wanted in name}):
            continue
        with Bench(report.logs, settings) as bench:
            for name, promise in names.items():
                with report.check(name) as check:
                    bench.begin()
                    promise(bench, check)


def as_ordinary_user(report: Report, wanted: str) -> None:
    print("  (as an ordinary user)", flush=True)
    try:
        if report.evidence != ["scripted model"]:
            raise NotRun("as root it takes a checkout; run this as an ordinary user instead")
        result = run_as_ordinary_user("-m", "verify.guard", "--for-root", wanted)
    except NotRun as reason:
        report.not_run("All of the sandbox [each, user]", str(reason))
        return
    if result.returncode:
        raise RuntimeError(f"the ordinary user's run broke off: {result.stderr[-2000:]}")
    _, *rows, checks = result.stdout.splitlines()
    print(*rows, sep="\n")
    report.checks += [Check(**fields) for fields in json.loads(checks)]


def matrix(checks: list[Check]) -> Iterator[list[str]]:
    cells: dict[str, dict[str, str]] = {}
    for check in checks:
        promise, _, column = check.name.removesuffix("]").rpartition(" [")
        cells.setdefault(promise, {})[column] = "FAIL" if check.status == "fail" else check.status
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    for line in (0, 1):
        yield ["", *(column.split(", ")[line] for column in columns)]
    for promise, row in cells.items():
        yield [promise, *(row.get(column, "-") for column in columns)]


def _title(promise: Promise) -> str:
    return promise.__name__.replace("_", " ")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m verify.guard", description=__doc__)
    parser.add_argument("wanted", nargs="?", default="", help="only the checks with this text")
    parser.add_argument("--for-root", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.for_root:
        report = Report("guard", "scripted model", artifacts=Path.home()).__enter__()
        try_all(report, args.wanted, sandbox_only=True)
        print(json.dumps([asdict(check) for check in report.checks]))
        return 0
    with Report("guard", "scripted model", artifacts=ARTIFACTS) as report:
        try_all(report, args.wanted, sandbox_only=False)
        if os.geteuid() == 0:
            as_ordinary_user(report, args.wanted)
        print()
        table(matrix(report.checks))
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
