"""Codex's sandbox mounts over a missing path by making it, and a kill would leave that behind."""

import os
import subprocess

import pytest

from tests.runtimes.codex_harness import shell


def tree(folder):
    return {os.path.join(top, n) for top, dirs, files in os.walk(folder) for n in dirs + files}  # noqa: PTH118


@pytest.mark.parametrize(
    ("setup", "cwd", "rule", "by_codex"),
    [
        ("true", ".", "", True),
        pytest.param("git init -q; mkdir sub .codex", "sub", "", True, marks=pytest.mark.slow),
        pytest.param("true", ".", 'path = "a"\naccess = "write"', True, marks=pytest.mark.slow),
        pytest.param(
            "true", ".", 'path = "a/.env"\naccess = "read"', False, marks=pytest.mark.slow
        ),
    ],
    ids=["no repository", "a repository", "a missing read-only path", "a missing hidden path"],
)
async def test_the_sandbox_makes_nothing_in_a_workspace(
    anyio_backend, codex_host, model, setup, cwd, rule, by_codex
):
    own = f"plugins.sandbox.enabled = {str(not by_codex).lower()}"  # without it Codex's is used
    async with codex_host(own, sandbox=True) as host:
        subprocess.run(["sh", "-c", setup], cwd=host.workspace, check=True)
        if rule:
            await host.call("policy.set", text=f'[[rules]]\n{rule}\ndecision = "deny"\n')
        before = tree(host.workspace)
        session = await host.session(cwd=str(host.workspace / cwd), approval_policy="never")
        model.script(shell(f"find {host.workspace}"), "Done.")
        await host.run("Go.", session)
        [card] = await host.events(session, "tool.finished")
    assert set(card["output"].splitlines()) == {str(host.workspace), *before}
    assert (card["status"], card["observed"]) == ("completed", True)
