"""Plan mode and reviews hold when Codex runs the turn."""

import json
import subprocess

import pytest

from hostd.testing import ScratchHost
from tests.runtimes import codex_harness as harness


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_only_the_accepted_plan_changes_files(tmp_path, model):
    config = f'runtime = "{harness.RUNTIME}"\n{harness.config(model)}'
    model.script(harness.shell("touch planning"), "## Proposed plan\nMake it.")
    model.script(harness.shell("touch made"), "Made.")
    model.script(harness.shell("touch reviewing"), json.dumps({"findings": [], "summary": "Ok."}))
    async with ScratchHost(tmp_path, model, config) as host:
        subprocess.run(["git", "init", "-q"], cwd=host.workspace, check=True)
        session = await host.session(mode="plan")
        await host.run("Plan it.", session)
        started = await host.call("plan.accept", session_id=session)
        await host.call("turn.wait", session_id=session, **started)
        result = await host.call("review.run", session_id=session)
    assert result["review"] == {"findings": [], "summary": "Ok."}
    assert sorted(path.name for path in host.workspace.iterdir()) == [".git", "made"]
