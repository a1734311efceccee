"""The official suite's client scenarios. The suite starts a server, and runs `client.py` on it."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ..kit import Check, NotRun, Report, interpreter, scratch_environment
from .rig import npm_program

KNOWN_FAILURES = {
    "elicitation-sep1034-client-defaults": "hostd does not let a server ask the user for input",
    "auth/2025-03-26-oauth-metadata-backcompat": "the SDK refuses metadata with another issuer",
    "auth/client-credentials-jwt": "hostd does not sign client assertions",
    "auth/cross-app-access-complete-flow": "hostd does not exchange an identity provider's tokens",
}


def run(report: Report) -> None:
    try:
        suite = npm_program("conformance", node=22)
    except NotRun as missing:
        report.not_run("the conformance suite", str(missing))
        return
    listing = subprocess.check_output([*suite, "list", "--client"], text=True)
    scenarios = [line.split()[1] for line in listing.splitlines() if line.startswith("  - ")]
    with report.check("the conformance suite has scenarios") as check:
        check.expect(scenarios, "it lists some", listing)
    for scenario in scenarios:
        reason = KNOWN_FAILURES.get(scenario)
        verdict = "still FAILS, as the docs say" if reason else "passes"
        with report.check(f"conformance: {scenario} {verdict}") as check:
            passed = _passes(check, suite, scenario, report.logs)
            check.equal(passed, reason is None, "whether the suite passed it")
            check.detail = reason or ""


def _passes(check: Check, suite: list[str], scenario: str, logs: Path) -> bool:
    client = shlex.join([sys.executable, "-m", "verify.mcp.client"])
    with tempfile.TemporaryDirectory(prefix="hostd-conformance-") as scratch:
        options = ["--scenario", scenario, "--timeout", "120000", "--output-dir", scratch]
        done = subprocess.run(
            [*suite, "client", "--command", client, *options],
            cwd=Path(__file__).resolve().parents[2],
            env=scratch_environment(Path(scratch)) | {"HOSTD_VERIFY_PYTHON": interpreter()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        results = [r for f in Path(scratch).rglob("checks.json") for r in json.loads(f.read_text())]
        said = "".join(file.read_text() for file in Path(scratch).rglob("std*.txt"))
    (logs / f"{scenario.replace('/', '-')}.log").write_text(f"{done.stdout}\n{said}")
    check.expect(results, "the suite saw the client", done.stdout[-500:])
    if faults := {r["id"] for r in results if r["status"] in ("FAILURE", "WARNING")}:
        check.record(faults=sorted(faults))
    return done.returncode == 0
