"""A pytest plugin that writes `.artifacts/SUITE/report.json`, and prints a summary by suite.

A suite is a file `verify/test_SUITE.py` or a folder `verify/SUITE/`.
"""

import json
import os
import platform
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import pytest

from hostd.client.terminal import one_line

from .kit.source import ARTIFACTS, source_under_test

Status = Literal["pass", "fail", "known failure", "not run"]


@dataclass
class Result:
    """One test's entry in a report."""

    name: str
    evidence: list[str]
    status: Status = "not run"
    detail: str = "the run ended before this test did"
    seconds: float = 0.0
    measured: dict[str, Any] = field(default_factory=dict)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--artifacts", type=Path, default=ARTIFACTS, help="the folder for reports")


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("collectonly"):
        config.pluginmanager.register(Reporter(config))


def suite_of(node_id: str) -> str:
    """The name of the suite that holds a test."""
    return re.split(r"/|\.py", node_id)[0].removeprefix("test_")


def artifacts_of(request: pytest.FixtureRequest) -> Path:
    """A folder beside the report, for the files of the test, class or module that asks."""
    name = re.sub(r"[^\w.]+", "-", request.node.nodeid.rpartition("/")[2]).strip("-")
    folder: Path = request.config.getoption("artifacts") / suite_of(request.node.nodeid) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder.absolute()


@pytest.fixture
def artifacts(request: pytest.FixtureRequest) -> Path:
    """A folder beside the report, for this test's logs and pictures."""
    return artifacts_of(request)


@pytest.fixture
def measure(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Puts figures in the report, as in `measure(seconds=1.5)`. They stay if the test fails."""
    return lambda **figures: request.node.user_properties.extend(figures.items())


class Reporter:
    """Collects the results of one run."""

    def __init__(self, config: pytest.Config) -> None:
        self._folder: Path = config.getoption("artifacts")
        self._suites: defaultdict[str, dict[str, Result]] = defaultdict(dict)
        self._source = source_under_test()
        self._conditions = {
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "arguments": config.invocation_params.args,
            "source": self._source,
            "machine": {"platform": platform.platform(), "cores": os.cpu_count()},
        }

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            marker = item.get_closest_marker("evidence")
            evidence = set(marker.args if marker else ["scripted model"])
            if self._source["installed"]:
                evidence.add("installed package")
            self._suites[suite_of(item.nodeid)][item.nodeid] = Result(item.nodeid, sorted(evidence))
        for suite in self._suites:
            shutil.rmtree(self._folder / suite, ignore_errors=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            result = Result(report.nodeid, [], "fail", report.longreprtext)
            self._suites[suite_of(report.nodeid)][report.nodeid] = result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = self._suites[suite_of(report.nodeid)][report.nodeid]
        result.seconds = round(result.seconds + report.duration, 2)
        result.measured = dict(report.user_properties)
        if result.status == "fail":
            return
        if report.failed:
            result.status, result.detail = "fail", report.longreprtext
        elif hasattr(report, "wasxfail"):
            result.status, result.detail = "known failure", report.wasxfail
        elif isinstance(report.longrepr, tuple):
            result.status, result.detail = "not run", report.longrepr[2].removeprefix("Skipped: ")
        elif report.when == "call":
            result.status, result.detail = "pass", ""

    def pytest_sessionfinish(self) -> None:
        for suite, results in self._suites.items():
            document = {
                "name": suite,
                **self._conditions,
                "summary": Counter(result.status for result in results.values()),
                "checks": [asdict(result) for result in results.values()],
            }
            (file := self._file(suite)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(document, indent=2, default=str) + "\n")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section(f"reports for source {self._source['fingerprint'][:12]}")
        for suite, results in self._suites.items():
            tally = Counter(result.status for result in results.values())
            counts = ", ".join(f"{count} {status}" for status, count in tally.items())
            terminalreporter.line(f"{suite}: {counts} ({os.path.relpath(self._file(suite))})")
            for result in results.values():
                notes = [f"{name} {value}" for name, value in result.measured.items()]
                if result.status in ("not run", "known failure"):
                    notes.append(f"{result.status}: {result.detail}")
                if notes:
                    terminalreporter.line(f"  {result.name.partition('::')[2]}")
                    terminalreporter.line(f"      {one_line(', '.join(notes))[:600]}")

    def _file(self, suite: str) -> Path:
        return self._folder / suite / "report.json"
