"""Builds the commit at HEAD, looks into the packages, and installs them as a user would."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..kit import Report
from ..kit.report import CHECKOUT, fingerprint
from . import scenarios, secret_scan, source
from .installation import Installation, find_python, installed
from .source import Build, git

OLDEST, NEWEST = "3.11", "3.15"
NEXT_VERSION = "999.0"

NOT_PROVED = """\
This does not prove:
  - anything about changes that are not committed, except that they hold no secret;
  - that hostd works on another system than this one, with a real model, or with an extra;
  - that the user can install it: whoever runs this does, and the user only runs it;
  - that there is no secret of an unknown shape, such as a plain password;
  - that a busy daemon survives every upgrade: here only the version differs;
  - that an API behaves as before: only its names and types are compared.
"""


def check_installations(report: Report, build: Build, scratch: Path) -> None:
    @contextmanager
    def installation(version: str, *arguments: str | Path) -> Iterator[Installation]:
        python = find_python(version, scratch)
        with installed(scratch / f"check-{len(report.checks)}", python, *arguments) as user:
            yield user

    url = f"git+{build.clone.as_uri()}"
    for version in (OLDEST, NEWEST):
        for origin, package in (("the wheel", build.wheel), ("a git URL", url)):
            name = f"cold start and public API, from {origin}, on Python {version}"
            with report.check(name) as check, installation(version, str(package)) as user:
                scenarios.cold_start(check, user, build)
                scenarios.has_the_pinned_api(check, user, build)
    with (
        report.check("cold start with each dependency at its lower bound") as check,
        installation(OLDEST, build.wheel, *source.at_lower_bounds(build, scratch)) as user,
    ):
        scenarios.cold_start(check, user, build)
    with (
        report.check("a new wheel is installed under a running turn") as check,
        installation(OLDEST, build.wheel) as user,
    ):
        newer = Build.of_head(scratch / "next", NEXT_VERSION)
        scenarios.upgrade_under_a_turn(check, user, build, newer)


def main() -> int:
    with (
        Report("release", "installed package", "scripted model") as report,
        tempfile.TemporaryDirectory(prefix="hostd-release-", dir="/tmp") as folder,
    ):
        scratch = Path(folder)
        scratch.chmod(0o755)
        build = Build.of_head(scratch)
        with report.check("the sdist holds the commit", "source test") as check:
            commit = git(build.clone, "describe", "--always").strip()
            check.record(commit=commit, source=fingerprint(build.clone)[:12])
            source.the_sdist_is_the_commit(check, build)
        with report.check("the wheel holds the product and nothing else", "source test") as check:
            source.the_wheel_is_the_product(check, build)
        with report.check("no secret is in the tree or its history", "source test") as check:
            secret_scan.finds_nothing(check, CHECKOUT)
        with report.check("control: planted secrets are found", "source test") as check:
            secret_scan.finds_what_was_planted(check, scratch / "planted")
        check_installations(report, build, scratch)
    print(NOT_PROVED)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
