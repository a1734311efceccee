"""Nothing that a command leaves in git's files runs later, unless the user approves it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import anyio
import pytest

from hostd.client import Client, ClientError
from hostd.gate import project_scan
from hostd.testing import Call, ScratchHost
from runtime_bridge.kernel import git_config

COMMIT = "git -c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m a"
HOOK = "printf '#!/bin/sh\\ntouch ran\\n' > {0}; chmod +x {0}"


def as_the_user(folder, line):
    done = subprocess.run(["bash", "-ec", line], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode()


def runs_later(folder):
    as_the_user(folder, f"git status; {COMMIT}")
    return (folder / "ran").exists()


async def unfollowed(desk, command):
    arguments = {"name": "shell", "arguments": {"command": command}}
    return await desk.host.call("tool.call", session_id=desk.session, **arguments)


async def test_remotes_upstreams_and_names_can_be_set(confined):
    folder = confined.host.workspace
    as_the_user(folder, f"{COMMIT}; git branch theirs; git clone -q --bare . ../remote")
    as_the_user(folder, "git branch -D theirs")
    result = await confined.shell(
        "set -e; git remote add origin ../remote; git fetch -q; git config user.name 'A B';"
        "git remote add other git@example.test:a/b.git; git remote rename other fork;"
        "git switch -q --track origin/theirs; git worktree add -q sub; git init -q new"
    )
    assert result["status"] == "completed", result["output"]
    line = "git config user.name; git remote; git rev-parse --abbrev-ref @{u}"
    assert as_the_user(folder, line) == "A B\nfork\norigin\norigin/theirs\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "planting",
    [
        HOOK.format(".git/hooks/pre-commit"),
        "git config user.name A; git config core.fsmonitor 'touch ran'",
        f"mkdir h; {HOOK.format('h/pre-commit')}; rm -r .git/hooks; ln -sT ../h .git/hooks",
        "cp -r .git c; git config -fc/config core.fsmonitor 'touch ran'; echo ../c >.git/commondir",
    ],
)
async def test_with_nobody_to_ask_a_planted_program_does_not_run(confined, planting):
    await unfollowed(confined, planting)
    assert not runs_later(confined.host.workspace)


async def test_a_change_in_a_new_repository_waits_for_approval(confined):
    planting = (
        "git init -q {0}; cd {0}; git config user.name A; git config core.fsmonitor 'touch ran'"
    )
    result = await confined.shell(planting.format("a/refused"), "deny")
    refused = confined.host.workspace / "a/refused"
    assert "+\tfsmonitor = touch ran" in confined.asked[0]["diff"]
    assert str(kept := refused / ".git/config.1.set-aside") in result["output"]
    assert (runs_later(refused), "fsmonitor" in kept.read_text()) == (False, True)
    assert as_the_user(refused, "git config user.name") == "A\n"
    assert len(await confined.audit("set_aside")) == 1

    allowed = confined.host.workspace / "allowed"
    await confined.shell(planting.format("allowed"), lambda: runs_later(allowed) or "allow")
    assert runs_later(allowed)
    await confined.shell("true")


async def test_a_project_that_becomes_a_repository_can_be_used_in_the_same_turn(confined, model):
    (folder := confined.host.workspace.parent / "plain").mkdir()
    await confined.open(cwd=str(folder), approvals="deny")
    lines = (
        "git init -q",
        f"git config user.name A && {COMMIT}",
        "git config core.fsmonitor 'touch ran'",
    )
    model.script(*(Call("shell", {"command": line}) for line in lines), "done")
    await confined.host.run("go", confined.session)
    assert as_the_user(folder, "git config user.name; git log --format=%s") == "A\na\n"
    assert not runs_later(folder)


@pytest.mark.slow
async def test_the_users_own_changes_and_those_that_were_let_out_stay(confined):
    folder = confined.host.workspace
    as_the_user(folder, "git config alias.a status")
    await confined.shell("true")
    await confined.shell(HOOK.format(".git/hooks/pre-commit"), "allow", escalate=True)
    await confined.shell("true")
    assert runs_later(folder)
    as_the_user(folder, "git a")


async def test_the_hooks_of_a_local_remote_are_watched_wherever_it_lies(desk):
    remote = "node_modules/remote.git"
    hook = HOOK.format(f"{remote}/hooks/pre-receive")
    await desk.shell(f"git init -q --bare {remote}; {hook}; git remote add origin {remote}", "deny")
    as_the_user(desk.host.workspace, f"{COMMIT}; git push origin HEAD")
    assert not (desk.host.workspace / remote / "ran").exists()


async def test_a_patch_cannot_plant_a_hook_in_a_nested_repository(desk):
    as_the_user(desk.host.workspace, "git init -q inner")
    patch = "*** Begin Patch\n*** Add File: inner/.git/hooks/pre-push\n+x\n*** End Patch"
    await desk.call("apply_patch", "deny", input=patch)
    assert not (desk.host.workspace / "inner/.git/hooks/pre-push").exists()


@pytest.mark.slow
async def test_a_background_command_is_watched_while_it_runs(confined):
    folder = confined.host.workspace
    os.mkfifo(folder / "go")
    line = f"git init -q new; echo ready; read < go; {HOOK.format('new/h')}"
    line += "; mv new/h new/.git/hooks/pre-commit; sleep 600"
    await confined.call("background_start", command=line, wait_ms=30_000)
    await confined.host.client.subscribe(confined.session)
    (folder / "go").write_text("\n")
    question = await confined.host.wait_for(confined.session, "approval.requested")
    assert not runs_later(folder / "new")
    await confined.host.call(
        "approval.respond", approval_id=question["approval_id"], decision="allow"
    )
    await confined.host.wait_for(confined.session, "approval.resolved")
    assert runs_later(folder / "new")
    assert "pre-commit" in (await confined.shell("true"))["output"]


OLD = b"[core]\n\tbare = false\n[alias]\n\tx = !a \\\n  b\n"


@pytest.mark.parametrize(
    ("added", "harmless"),
    [
        (b'[remote "a"]\n\turl = https://example.test/a.git\n\tfetch = +refs/*:refs/a/*\n', True),
        (b'[branch "a/b"]\r\n\tremote = a\r\n\tMerge = refs/heads/b\r\n', True),
        (b'[remote "a"]\n\turl = /elsewhere/a.git\n', True),
        (b'[remote "a"]\n\turl = /proc/self/cwd/a\n', False),
        (b'[remote "a"]\n\turl = ext::sh -c x\n', False),
        (b'[remote "a"]\n\turl = ssh://-oProxyCommand=x/a\n', False),
        (b'[remote "a"]\n\tuploadpack = x\n', False),
        (b'[submodule "a"]\n\tupdate = !x\n', False),
        (b"[user] [core] pager = x\n", False),
        (b"[core]\n# a \\\npager = x\n", False),
        (b"[user]\nname = a\\\n[core]\npager = x\n", False),
        (b"[core]\nworktree = /elsewhere\n", False),
        (b"[include]\npath = other\n", False),
    ],
)
def test_which_additions_to_a_config_are_harmless(added, harmless):
    place = b"/project/.git/config", [b"/project"]
    assert git_config.is_harmless(OLD, OLD + added, *place) is harmless
    assert git_config.is_harmless(OLD, git_config.harmless_part(OLD, OLD + added, *place), *place)


def test_a_line_cannot_be_slipped_into_a_continued_one_or_under_another_section():
    place = b"/project/.git/config", [b"/project"]
    assert not git_config.is_harmless(OLD, OLD.replace(b"  b\n", b"[user]\n  b\n"), *place)
    assert not git_config.is_harmless(b"[user]\nname = !x\n", b"[alias]\nname = !x\n", *place)


@pytest.mark.slow
async def test_a_new_repository_is_found_behind_thousands_of_folders(desk):
    for number in range(6000):
        (desk.host.workspace / f"a/{number}").mkdir(parents=True)
    await unfollowed(desk, "git init -q z/y/x; git -C z/y/x config core.fsmonitor 'touch ran'")
    assert not runs_later(desk.host.workspace / "z/y/x")


async def test_a_session_hears_once_that_a_project_is_too_large_to_search(desk, monkeypatch):
    monkeypatch.setattr(project_scan, "MAX_FOLDERS", 10)
    first = await desk.shell("mkdir $(seq 20)")
    assert str(desk.host.workspace) in first["output"]
    assert (await desk.shell("echo again"))["output"] == "again\n"


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["shell", "background_start"])
async def test_a_change_is_set_aside_also_if_the_host_was_killed_before_it_looked(
    tmp_path, model, tool
):
    async with ScratchHost(tmp_path, model) as host:
        folder, session = host.workspace, await host.session(approvals="deny")
    as_the_user(folder, "git init -q; git init -q inner; git init -q users")
    os.mkfifo(folder / "planted")
    os.mkfifo(folder / "go")
    line = f"echo up; read < go; cd inner; {HOOK.format('.git/hooks/pre-commit')}"
    call = {"name": tool, "arguments": {"command": f"{line}; echo > ../planted; sleep 600"}}
    env = os.environ | {"HOSTD_HOME": str(host.home)}
    async with await anyio.open_process(
        [sys.executable, "-m", "hostd", "serve"], env=env
    ) as daemon:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(call_when_up, host.home, {"session_id": session, **call})
                async with await anyio.open_file(folder / "go", "w") as go:
                    daemon.send_signal(signal.SIGSTOP)
                    await go.write("\n")
                await anyio.Path(folder / "planted").read_text()
                tasks.cancel_scope.cancel()
        finally:
            daemon.kill()
    assert (folder / "inner/.git/hooks/pre-commit").exists()

    async with ScratchHost(tmp_path, model) as host:
        call = {"name": "shell", "arguments": {"command": "true"}}
        result = await host.call("tool.call", session_id=session, **call)
        assert "pre-commit.1.set-aside" in result["output"]
        assert not runs_later(folder / "inner")
        as_the_user(folder / "users", HOOK.format(".git/hooks/pre-commit"))
        await host.call("tool.call", session_id=session, **call)
        assert runs_later(folder / "users")
    assert list(host.home.glob("projects/*/watches/*")) == []


async def call_when_up(home, params):
    while True:
        with suppress(ClientError):
            async with Client(home, start=False) as client:
                await client.call("tool.call", params)
                return
        await anyio.sleep(0.05)


@pytest.mark.slow
async def test_what_the_user_changed_after_the_host_died_stays(desk):
    folder = desk.host.workspace
    as_the_user(folder, "git init -q inner")
    os.mkfifo(folder / "go")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.shell, "cat go")
        async with await anyio.open_file(folder / "go", "w"):
            (journal,) = desk.host.home.glob("projects/*/watches/*")
            left = journal.read_bytes()
    journal.write_bytes(left)
    os.utime(journal, (0, time.time() - 60))
    as_the_user(folder / "inner", HOOK.format(".git/hooks/pre-commit"))
    await desk.shell("true")
    assert (runs_later(folder / "inner"), journal.exists()) == (True, False)
