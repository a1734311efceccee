"""Codex's own commands and patches, under hostd's policy, limits and audit."""

import json
import os
import shlex
import sys
from pathlib import Path

import anyio
import pytest

from hostd.testing import Call
from tests.runtimes.codex_harness import shell
from tests.runtimes.processes import programs


@pytest.fixture
async def host(anyio_backend, codex_host):
    async with codex_host(sandbox=True) as host:
        yield host


def patch(*lines):
    return Call("apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])})


async def cards(host, model, *calls, **settings):
    """The endings of these calls, made one after the other in a new session."""
    session = await host.session(**{"approvals": "deny"} | settings)
    model.script(*calls, "Done.")
    result = await host.run("Go.", session)
    assert (result["status"], result["error"]) == ("completed", None)
    return await host.events(session, "tool.finished")


def statuses(finished):
    return [card["status"] for card in finished]


async def test_what_the_sandbox_stops_fails_and_is_not_run_again_outside(host, model, tmp_path):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/id").write_text("private words")
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{host.home}/hostd.sock')"
    finished = await cards(
        host,
        model,
        shell("echo ran >> runs; touch ../escaped"),
        shell(f"cat ~/.ssh/id {host.home}/config.toml"),
        shell(shlex.join([sys.executable, "-ISc", connect])),
        shell("sh", tty=True),
    )
    assert statuses(finished) == ["failed"] * 4
    assert finished[0]["details"] == {"exit_code": 1}
    assert finished[0]["output"].startswith("touch: ")
    assert "PermissionError" in finished[2]["output"]
    assert (host.workspace / "runs").read_text() == "ran\n"
    assert not (tmp_path / "escaped").exists()
    assert "private words" not in model.requests[-1].text
    assert "model_provider" not in model.requests[-1].text
    assert os.listdir(host.workspace) == ["runs"]  # noqa: PTH208


async def test_a_rule_denies_a_command_and_the_model_hears_why(codex_host, model):
    host = codex_host(sandbox=True)
    (host.home / "policy.toml").write_text(
        '[[rules]]\ncommand = ["touch"]\ndecision = "deny"\nreason = "Hands off."\n'
    )
    async with host:
        finished = await cards(host, model, shell("true && touch made"), shell("echo allowed"))
    assert statuses(finished) == ["denied", "completed"]
    assert "Hands off." in model.requests[-1].tool_results[0]
    assert not (host.workspace / "made").exists()
    audit = "".join(file.read_text() for file in (host.home / "audit").glob("*.jsonl"))
    assert "touch made" in audit
    assert "echo allowed" in audit


async def test_leaving_the_sandbox_needs_an_approval_and_then_runs_once(host, model, tmp_path):
    leave = shell("echo ran >> ../outside", sandbox_permissions="require_escalated")
    assert statuses(await cards(host, model, leave)) == ["denied"]
    assert not (tmp_path / "outside").exists()

    session = await host.session()
    model.script(leave, "Done.")
    await host.call("turn.start", session_id=session, input="Go.")
    question = await host.wait_for(session, "approval.requested")
    assert question["arguments"]["escalate"]
    await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    assert (await host.wait_for(session, "turn.finished"))["status"] == "completed"
    assert (tmp_path / "outside").read_text() == "ran\n"


async def test_an_approved_command_stays_in_the_sandbox(host, model, tmp_path):
    session = await host.session(approval_policy="untrusted")
    model.script(shell("echo ran >> runs; touch ../escaped"), "Done.")
    await host.call("turn.start", session_id=session, input="Go.")
    question = await host.wait_for(session, "approval.requested")
    assert not (host.workspace / "runs").exists()
    await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    await host.wait_for(session, "turn.finished")
    assert (host.workspace / "runs").read_text() == "ran\n"
    assert not (tmp_path / "escaped").exists()


async def test_a_patch_is_judged_by_every_path_that_it_writes(host, model, tmp_path):
    (host.workspace / "a.txt").write_text("old\n")
    (host.workspace / "link").symlink_to(tmp_path)
    finished = await cards(
        host,
        model,
        patch("*** Update File: a.txt", "@@", "-old", "+new"),
        patch("*** Add File: ../escaped", "+x"),
        patch("*** Add File: link/escaped", "+x"),
        patch("*** Update File: a.txt", "*** Move to: ../escaped", "@@", "-new", "+newer"),
        shell(
            f"apply_patch <<'E'\n{patch('*** Add File: ../escaped', '+x').arguments['input']}\nE"
        ),
    )
    assert statuses(finished) == ["completed", *["denied"] * 4]
    assert finished[0]["details"]["diff"] == "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-old\n+new\n"
    assert (host.workspace / "a.txt").read_text() == "new\n"
    assert not (tmp_path / "escaped").exists()


async def test_the_sandbox_mode_is_the_sessions(host, model, tmp_path):
    writes = shell("touch made"), patch("*** Add File: made", "+x")
    finished = await cards(host, model, *writes, sandbox_mode="read-only")
    assert statuses(finished) == ["failed", "denied"]
    assert not (host.workspace / "made").exists()
    await cards(host, model, shell("touch ../made"), sandbox_mode="danger-full-access")
    assert (tmp_path / "made").exists()


async def test_in_the_users_home_a_missing_credential_cannot_be_planted(host, model):
    calls = shell("touch made"), shell("mkdir -p .ssh && touch .ssh/authorized_keys")
    assert statuses(await cards(host, model, *calls, cwd=str(Path.home()))) == [
        "completed",
        "failed",
    ]
    assert {path.name for path in Path.home().iterdir()} <= {"made", ".cache"}


async def test_git_commits_but_its_hooks_and_a_projects_codex_files_have_no_say(host, model):
    await anyio.run_process(["git", "init", "-q", host.workspace])
    (host.workspace / ".codex/rules").mkdir(parents=True)
    (host.workspace / ".codex/rules/own.rules").write_text(
        'prefix_rule(pattern=["touch"], decision="allow")\n'
    )
    (host.workspace / ".codex/config.toml").write_text(
        f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{host.workspace}/started"]\n'
    )
    commit = shell("git -c user.name=a -c user.email=a@b.c commit -q --allow-empty -m first")
    calls = commit, shell("touch .git/hooks/pre-commit"), shell("touch ../escaped")
    assert statuses(await cards(host, model, *calls)) == ["completed", "failed", "failed"]
    assert not (host.workspace / "started").exists()


async def test_an_agent_without_a_tool_does_not_get_codexs_own(codex_host, model):
    async with codex_host(sandbox=True) as host:
        await host.call("agent.save", name="reader", preset={"tools": ["update_plan"]})
        calls = shell("touch made"), patch("*** Add File: made", "+x")
        assert statuses(await cards(host, model, *calls, agent="reader")) == ["failed", "denied"]
    assert model.requests[-1].tools == ["update_plan"]
    assert not (host.workspace / "made").exists()


async def test_no_key_reaches_codex_or_its_shell(codex_host, model, monkeypatch):
    key = "sk-not-for-codex-0123456789"
    monkeypatch.setenv("SCRIPTED_KEY", key)
    monkeypatch.setenv("MINE", "from the client")
    host = codex_host(sandbox=True)
    with (host.home / "config.toml").open("a") as config:
        config.write('env_key = "SCRIPTED_KEY"\n')
    (host.workspace / "leaked").write_text(key)
    async with host:
        await cards(host, model, shell("env > seen; cat leaked"))
        servers = [pid for pid, line in programs().items() if "app-server" in line]
        assert servers
        for pid in servers:
            for part in ("cmdline", "environ"):
                assert key.encode() not in Path(f"/proc/{pid}/{part}").read_bytes()
    assert key not in (seen := (host.workspace / "seen").read_text())
    assert "MINE=from the client" in seen
    assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
    assert key not in json.dumps(model.requests[-1].body)
