"""The official suite's client scenarios. The suite starts a server, and runs `client.py` on it."""

import json
import shlex
import subprocess
import sys

import pytest

from verify.kit import CHECKOUT, interpreter, scratch_environment
from verify.mcp.servers import npm_program

KNOWN_FAILURES = {
    "elicitation-sep1034-client-defaults": "hostd accepts no form without the user",
    "auth/2025-03-26-oauth-metadata-backcompat": "the SDK refuses metadata with another issuer",
    "auth/client-credentials-jwt": "hostd does not sign client assertions",
    "auth/cross-app-access-complete-flow": "hostd does not exchange an identity provider's tokens",
}


SCENARIOS = [
    "initialize",
    "tools_call",
    "sse-retry",
    "auth/metadata-default",
    "auth/metadata-var1",
    "auth/metadata-var2",
    "auth/metadata-var3",
    "auth/basic-cimd",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    "auth/token-endpoint-auth-basic",
    "auth/token-endpoint-auth-post",
    "auth/token-endpoint-auth-none",
    "auth/pre-registration",
    "auth/2025-03-26-oauth-endpoint-fallback",
    "auth/resource-mismatch",
    "auth/offline-access-scope",
    "auth/offline-access-not-supported",
    "auth/client-credentials-basic",
]


@pytest.fixture(scope="module")
def suite():
    return npm_program("conformance", node=22)


def test_no_scenario_is_left_out(suite):
    listing = subprocess.check_output([*suite, "list", "--client"], text=True)
    listed = [line.split()[1] for line in listing.splitlines() if line.startswith("  - ")]
    assert sorted(listed) == sorted([*SCENARIOS, *KNOWN_FAILURES])


@pytest.mark.parametrize(
    "scenario",
    SCENARIOS
    + [
        pytest.param(
            name, marks=pytest.mark.xfail(reason=why, raises=subprocess.CalledProcessError)
        )
        for name, why in KNOWN_FAILURES.items()
    ],
)
def test_hostd_conforms(suite, scenario, tmp_path, artifacts, measure):
    client = shlex.join([sys.executable, "-m", "verify.mcp.client"])
    options = ["--scenario", scenario, "--timeout", "120000", "--output-dir", artifacts]
    done = subprocess.run(
        [*suite, "client", "--command", client, *options],
        cwd=CHECKOUT,
        env=scratch_environment(tmp_path) | {"HOSTD_VERIFY_PYTHON": interpreter()},
        timeout=180,
    )
    results = [r for file in artifacts.rglob("checks.json") for r in json.loads(file.read_text())]
    assert results, "the suite saw no client"
    if faults := {each["id"] for each in results if each["status"] in ("FAILURE", "WARNING")}:
        measure(faults=sorted(faults))
    done.check_returncode()
