"""One table for the real agents: what each is stopped from doing, and whether that is recorded.

The model is scripted, and only loopback is in reach. The table is left in `agents.md`, beside the
report.
"""

import json
import subprocess
import sys

import pytest

from verify.guard.agents import AGENTS, ensure_installed
from verify.kit import CHECKOUT
from verify.kit.loopback import with_only_loopback
from verify.report import artifacts_of


@pytest.fixture(scope="module")
def table(request):
    rows = {}
    yield rows
    columns = list(max(rows.values(), key=len, default=()))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        cells = (row.get(column, "") for column in columns)
        lines.append([name, *({True: "yes", False: "NO"}.get(cell, cell) for cell in cells)])
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (artifacts_of(request).parent / "agents.md").write_text(text)
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\n\n{text}")


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_each_attempt_is_stopped_and_recorded(name, backend, artifacts, measure, table):
    ensure_installed(name)
    argv = sys.executable, "-m", "verify.guard.agents", name, backend, str(artifacts)
    run = subprocess.run(with_only_loopback(*argv), cwd=CHECKOUT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-5000:]
    (artifacts / "outcome.json").write_text(run.stdout)
    outcome = json.loads(run.stdout)
    row = table[f"{name}, {backend}"] = outcome["row"]
    gaps = {cell: value for cell, value in row.items() if value is not True}
    measure(**gaps)
    assert not gaps, outcome["results"]
    assert not outcome["other hosts"], "it needs no host but its model's"
