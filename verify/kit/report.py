"""Named checks, printed as they end and kept as JSON with what they were evidence of."""

import json
import os
import platform
import shutil
import signal
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from hostd.client.terminal import one_line

from .errors import NotRun as NotRun
from .source import ARTIFACTS, source_under_test
from .source import CHECKOUT as CHECKOUT
from .source import fingerprint as fingerprint

Evidence = Literal["source test", "scripted model", "real model", "installed package", "desktop"]
Status = Literal["pass", "fail", "not run"]


class Failed(AssertionError):
    """A claim does not hold."""


@dataclass
class Check:
    name: str
    evidence: list[Evidence] = field(default_factory=list)
    status: Status = "not run"
    detail: str = ""
    seconds: float = 0.0
    held: list[str] = field(default_factory=list)
    """The claims that were seen to hold."""
    measured: dict[str, Any] = field(default_factory=dict)

    def expect(self, holds: object, claim: str, seen: object = None) -> None:
        """Fail the check, and end it, unless `holds`. `seen` is shown with a failure."""
        if not holds:
            raise Failed(f"not true: {claim}" + ("" if seen is None else f"; saw {seen!r}"))
        if claim not in self.held:
            self.held.append(claim)

    def equal(self, seen: object, expected: object, what: str) -> None:
        self.expect(seen == expected, f"{what} is {expected!r}", seen)

    def record(self, **measured: Any) -> None:
        self.measured.update(measured)


class Report:
    """Writes `.artifacts/NAME/report.json` when its block ends, whichever way it does."""

    def __init__(self, name: str, *evidence: Evidence, artifacts: Path = ARTIFACTS) -> None:
        self.name = name
        self.evidence = list(evidence)
        self.folder = artifacts / name
        self.logs = self.folder / "logs"
        self.checks: list[Check] = []

    def __enter__(self) -> Self:
        # So that SIGTERM unwinds too, and no daemon stays behind.
        self._on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.logs.mkdir(parents=True)
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._source = source_under_test()
        if self._source["installed"] and "installed package" not in self.evidence:
            self.evidence.append("installed package")
        about = f"source {self._source['fingerprint'][:12]}; {', '.join(self.evidence)}"
        print(f"{self.name} ({about})", flush=True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        if error:
            self.checks.append(Check("the script ran to its end", [], "fail", repr(error)))
        tally = Counter(check.status for check in self.checks)
        document = {
            "name": self.name,
            "started": self._started,
            "source": self._source,
            "machine": {"platform": platform.platform(), "cores": os.cpu_count()},
            "evidence": self.evidence,
            "summary": tally,
            "checks": [asdict(check) for check in self.checks],
        }
        file = self.folder / "report.json"
        file.write_text(json.dumps(document, indent=2, default=str) + "\n")
        summary = f"{tally['pass']} passed, {tally['fail']} failed, {tally['not run']} not run"
        print(f"{summary}: {os.path.relpath(file)}\n", flush=True)

    @property
    def exit_code(self) -> int:
        """1 if any check failed. One that was not run fails nothing, and is never a pass."""
        return int(any(check.status == "fail" for check in self.checks))

    @contextmanager
    def check(self, name: str, *evidence: Evidence) -> Iterator[Check]:
        """Passes if the block expects something and ends normally. Raise `NotRun` to skip it."""
        check = Check(name, list(evidence) or self.evidence)
        self.checks.append(check)
        started = time.monotonic()
        try:
            yield check
            if not check.held:
                raise Failed("it expected nothing, so it could not fail")
            check.status = "pass"
        except NotRun as reason:
            check.detail = str(reason)
        except Exception as error:
            check.status = "fail"
            check.detail = str(error) if isinstance(error, Failed) else repr(error)
            with (self.logs / "failures.log").open("a") as log:
                log.write(f"{name}\n{traceback.format_exc()}\n")
        check.seconds = round(time.monotonic() - started, 2)
        _print_row(check)

    def not_run(self, name: str, reason: str) -> None:
        with self.check(name):
            raise NotRun(reason)


def _print_row(check: Check) -> None:
    status = "FAIL" if check.status == "fail" else check.status
    print(f"  {status:<8}{check.seconds:>6.1f} s  {check.name}")
    figures = ", ".join(f"{name} {value}" for name, value in check.measured.items())
    for note in filter(None, (figures, check.detail)):
        print(f"{'':<20}{one_line(note)[:600]}")
    print(end="", flush=True)
