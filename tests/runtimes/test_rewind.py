"""A rewind takes back what a real harness did, and nothing of the user's."""

import pytest

from hostd.testing import ScratchHost
from tests.plugins.checkpoints.workspaces import content, git
from tests.runtimes import acp_harness, codex_harness

PATCH = codex_harness.patch("*** Delete File: a.txt", "*** Add File: patched", "+text")


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("harness", "edits"), [(codex_harness, [PATCH]), (acp_harness, [])], ids=["codex", "acp"]
)
async def test_files_and_history_come_back(harness, edits, tmp_path, model):
    config = f'runtime = "{harness.RUNTIME}"\n{harness.config(model)}'
    async with ScratchHost(tmp_path, model, config) as host:
        folder, session = host.workspace, await host.session()
        git(folder, "init", "-q")
        (folder / "a.txt").write_text("committed\n")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", "first")
        (folder / "private").touch(0o600)
        before, turns = content(folder), []
        destroy = harness.shell("rm private; touch made; rm -r .git/objects")
        for calls in ([harness.shell("ls")], [*edits, destroy]):
            model.script(*calls, "Done.")
            turns.append((await host.run("Go.", session))["turn_id"])
        assert "made" in content(folder)
        (folder / "mine").touch()
        before["mine"] = content(folder)["mine"]

        done = await host.call("rewind.apply", session_id=session, turn_id=turns[0])

    assert (done["conflicts"], done["not_covered"], content(folder)) == ([], [], before)
    assert git(folder, "show", "HEAD:a.txt") == "committed"
