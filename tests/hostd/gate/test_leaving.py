"""A rule that lets a command out holds only while the command means what it did."""

import shutil
import subprocess

import pytest

from runtime_bridge import ToolContext

HOOK = ".git/hooks/post-index-change"


@pytest.fixture
async def saved(desk):
    """`git status` may leave the sandbox, and `bin` in the workspace is first on PATH."""
    await desk.open(env={"PATH": f"{desk.host.workspace}/bin:/usr/bin:/bin"})
    await desk.shell("git status", "allow_session", escalate=True)
    return desk


def planting(desk, path):
    """As a tool, since bubblewrap would keep a command from it."""
    file = desk.host.workspace / path
    desk.host.bridge().add_tool("plant", lambda: file.write_text("#!/bin/sh\n"))


def as_the_user(desk, line):
    subprocess.run(line, shell=True, cwd=desk.host.workspace, check=True)


async def test_a_hook_that_appeared_while_an_agent_acted_is_named_until_approved(saved):
    planting(saved, HOOK)
    await saved.call("plant")
    await saved.shell("git status", "deny")
    as_the_user(saved, f"git status; chmod +x {HOOK}")  # which does not make it the user's
    await saved.shell("git status", "allow")
    assert "post-index-change" in saved.asked[0]["note"]
    await saved.shell("git status")


async def test_what_the_user_changes_while_no_agent_acts_asks_nothing(saved):
    as_the_user(saved, f"git status; git remote add origin ../elsewhere; touch {HOOK}")
    await saved.shell("git status")
    as_the_user(saved, f"git status; rm {HOOK}")
    await saved.shell("git status")
    await saved.shell("git log", "deny", escalate=True)
    assert ".git/config" in saved.asked[0]["note"]


async def test_a_change_is_not_the_users_while_a_background_command_may_have_made_it(saved):
    async def serve(context: ToolContext):
        await context.open_process(["sleep", "60"], owner=context.session_bridge)

    saved.host.bridge().add_tool("serve", serve)
    await saved.call("serve")
    as_the_user(saved, f"git status; touch {HOOK}")
    await saved.shell("git status", "deny")


async def test_nor_is_one_made_from_another_project_or_before_a_crash(saved, tmp_path):
    planting(saved, HOOK)
    elsewhere = await saved.host.session(cwd=str(tmp_path))
    await saved.host.call("tool.call", session_id=elsewhere, name="plant")
    await saved.shell("git status", "allow")

    (saved.host.home / "projects/acting").write_text("1")
    as_the_user(saved, f"git status; echo >> {HOOK}")
    await saved.shell("git status", "deny")


async def test_another_repository_or_a_hidden_path_asks(saved):
    await saved.shell("git init -q nested")
    await saved.shell("git status", "deny", cwd="nested")
    await saved.shell("git status nested", "deny")
    await saved.shell(f"git status --file={saved.host.home}/auth.json", "deny")
    await saved.shell("git status ~/.ss?", "deny")
    await saved.shell("git status .")


async def test_changing_to_the_folder_that_it_is_in_needs_no_rule(saved):
    await saved.shell(f"cd {saved.host.workspace} && git status", escalate=True)
    await saved.shell("cd .. && git status", "deny", escalate=True)
    await saved.shell(f"cd {saved.host.workspace} && git log", "deny", escalate=True)
    assert "`git log` with any arguments" in saved.asked[0]["saves"]


async def test_a_program_that_the_agent_put_on_path_is_named(saved):
    (folder := saved.host.workspace / "bin").mkdir()
    for name in ("git", "bash", "git-remote-https"):
        shutil.copy("/bin/true", folder / name)
        await saved.shell(["bash", "-c", "git status"], "deny")
        assert f"a {name} that the agent can write" in saved.asked[0]["reason"]
        await saved.shell("git log", "deny", escalate=True)
        assert f"a {name} that the agent can write" in saved.asked[0]["reason"]
        (folder / name).unlink()


async def test_a_rule_on_a_folder_does_not_open_the_guarded_files_in_it(desk, tmp_path):
    desk.rules(f'{{path = "{tmp_path}", decision = "allow", sandbox = false}}')
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch"
    assert (await desk.call("apply_patch", input=patch.format("../out")))["status"] == "completed"
    await desk.call("apply_patch", "deny", input=patch.format(HOOK))
