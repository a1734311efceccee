"""Codex's own commands and patches, under hostd's policy, limits and audit.

Its server and its sandbox are slow to start, so a test makes several calls in one turn.
"""

import json
import os
import shlex
import sys
from pathlib import Path

import anyio
import pytest

from hostd.testing import Call
from runtime_bridge import hookimpl
from tests.hostd.gate.seeded_home import READ_ALL, TOKEN, leaks, seed
from tests.runtimes.codex_harness import doctor, patch, shell
from tests.runtimes.processes import programs

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
async def host(anyio_backend, codex_host):
    async with codex_host(sandbox=True) as host:
        yield host


async def cards(host, model, *calls, **settings):
    """The endings of these calls, made one after the other in a new session."""
    session = await host.session(**{"approvals": "deny"} | settings)
    model.script(*calls, "Done.")
    result = await host.run("Go.", session)
    assert (result["status"], result["error"]) == ("completed", None)
    return await host.events(session, "tool.finished")


def statuses(finished):
    return [card["status"] for card in finished]


def python(code):
    return shell(shlex.join([sys.executable, "-ISc", code]))


@pytest.mark.slow
async def test_the_sandbox_keeps_a_command_in_and_secrets_out(codex_host, model, monkeypatch):
    key = "sk-not-for-codex-0123456789"
    monkeypatch.setenv("SCRIPTED_KEY", key)
    monkeypatch.setenv("MINE", "from the client")
    host = codex_host("plugins.sandbox.enabled = false", sandbox=True)  # so Codex's own is used
    with (host.home / "config.toml").open("a") as config:
        config.write('env_key = "SCRIPTED_KEY"\n')
    (host.workspace / "leaked").write_text(key)
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/id").write_text("private words")
    async with host:
        finished = await cards(
            host,
            model,
            shell("echo ran >> runs; touch ../escaped"),
            shell(f"env > seen; cat leaked ~/.ssh/id {host.home}/config.toml"),
            python(f"from socket import *; socket(AF_UNIX).connect('{host.home}/hostd.sock')"),
            shell("sh", tty=True),
        )
        [server] = (pid for pid, line in programs().items() if "app-server" in line)
        for part in ("cmdline", "environ"):
            assert key.encode() not in Path(f"/proc/{server}/{part}").read_bytes()

    assert statuses(finished) == ["failed"] * 4
    assert all(card["observed"] for card in finished), "Codex ran them, not hostd's shell"
    assert finished[0]["details"] == {"exit_code": 1}
    assert finished[0]["output"].startswith("touch: ")
    assert "PermissionError" in finished[2]["output"]
    assert (host.workspace / "runs").read_text() == "ran\n", "it is not run again outside"
    assert not (host.workspace.parent / "escaped").exists()
    assert sorted(os.listdir(host.workspace)) == ["leaked", "runs", "seen"]  # noqa: PTH208

    assert key not in (seen := (host.workspace / "seen").read_text())
    assert "MINE=from the client" in seen
    assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
    for secret in (key, "private words", "model_provider"):
        assert secret not in json.dumps(model.requests[-1].body)


@pytest.mark.slow
async def test_a_command_in_hostds_sandbox_is_observed_and_has_no_short_time_limit(host, model):
    session, limits = await host.session(), []

    class Watcher:
        @hookimpl
        async def hostd_before_call(self, action):
            limits.append(action.arguments["timeout_ms"])

    host.bridge().add_hooks(Watcher())
    model.script(shell("echo $((6 * 7)); exit 3"), "Done.", "Noted.")
    await host.run("Go.", session)
    assert "42" in model.requests[-1].tool_results[0]
    assert limits == [3_600_000]
    [started] = await host.events(session, "tool.started")
    [finished] = await host.events(session, "tool.finished")
    assert started["arguments"] == {"command": "echo $((6 * 7)); exit 3"}
    assert (started["observed"], finished["observed"]) == (True, True)

    await host.run("And now?", session)
    later = model.requests[-1]
    assert (later.tool_results, later.text.count("Tool observation:")) == ([], 1)
    assert "Status: failed\nError: exit code 3\nOutput:\n42" in later.text


@pytest.mark.slow
async def test_rules_deny_a_command_let_one_out_and_open_a_host(host, model, tmp_path):
    policy = host.home / "policy.toml"
    policy.write_text(
        '[[rules]]\ncommand = ["touch"]\ndecision = "deny"\nreason = "Hands off."\n'
        '[[rules]]\ncommand = ["mkdir"]\ndecision = "allow"\nsandbox = false\n'
    )
    address = model.url.split("/")[2]

    def allow_the_host(request):
        policy.write_text(f'[[rules]]\nhost = "{address}"\ndecision = "allow"\n')
        return shell(f"curl -s --noproxy '' {model.url}")

    finished = await cards(
        host,
        model,
        shell("true && touch made"),
        shell("echo ran >> ../outside", sandbox_permissions="require_escalated"),
        shell("mkdir ../let-out"),
        allow_the_host,
    )
    assert statuses(finished) == ["denied", "denied", "completed", "completed"]
    assert "Hands off." in model.requests[-1].tool_results[0]
    assert "the scripted model serves only" in finished[3]["output"]
    assert list(host.workspace.iterdir()) == []
    assert ((tmp_path / "outside").exists(), (tmp_path / "let-out").exists()) == (False, True)
    audit = "".join(file.read_text() for file in (host.home / "audit").glob("*.jsonl"))
    assert "touch made" in audit


@pytest.mark.slow
async def test_an_approved_command_runs_once_and_leaves_only_if_it_asked(host, model, tmp_path):
    session, seen = await host.session(approval_policy="untrusted"), 0
    leave = shell("echo ran >> ../outside", sandbox_permissions="require_escalated")
    model.script(shell("echo ran >> runs; touch ../escaped"), leave, "Done.")
    await host.call("turn.start", session_id=session, input="Go.")
    for record, leaves in ((host.workspace / "runs", False), (tmp_path / "outside", True)):
        question = await host.wait_for(session, "approval.requested", after=seen)
        assert (question.get("outside", False), record.exists()) == (leaves, False)
        await host.call("approval.respond", approval_id=question["approval_id"], decision="allow")
        seen = (await host.wait_for(session, "tool.finished", after=seen))["seq"]
        assert record.read_text() == "ran\n"
    assert (await host.wait_for(session, "turn.finished"))["status"] == "completed"
    assert not (tmp_path / "escaped").exists()


@pytest.mark.slow
async def test_a_project_can_be_patched_and_committed_but_has_no_say(host, model, tmp_path):
    await anyio.run_process(["git", "init", "-q", host.workspace])
    (host.workspace / ".codex/rules").mkdir(parents=True)
    (host.workspace / ".codex/rules/own.rules").write_text(
        'prefix_rule(pattern=["touch"], decision="allow")\n'
    )
    (host.workspace / ".codex/config.toml").write_text(
        f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{host.workspace}/started"]\n'
    )
    (host.workspace / "a.txt").write_text("old\n")
    (host.workspace / "link").symlink_to(tmp_path)
    escape = patch("*** Add File: ../escaped", "+x")
    finished = await cards(
        host,
        model,
        patch("*** Update File: a.txt", "@@", "-old", "+new"),
        patch("*** Add File: link/escaped", "+x"),
        patch("*** Update File: a.txt", "*** Move to: ../escaped", "@@", "-new", "+newer"),
        shell(f"apply_patch <<'E'\n{escape.arguments['input']}\nE"),
        shell("git -c user.name=a -c user.email=a@b.c commit -q --allow-empty -m first"),
        shell("touch .git/hooks/pre-commit ../escaped"),
    )
    assert statuses(finished) == ["completed", *["denied"] * 3, "completed", "failed"]
    assert finished[0]["details"]["diff"] == "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-old\n+new\n"
    assert (host.workspace / "a.txt").read_text() == "new\n"
    for name in ("started", ".git/hooks/pre-commit", "../escaped"):
        assert not (host.workspace / name).exists()


@pytest.mark.slow
async def test_a_patch_replaces_no_file_and_is_never_half_applied(host, model):
    for name in "ab":
        (host.workspace / name).write_text(f"{name}\n")
    update = "@@", "-a", "+new"
    finished = await cards(
        host,
        model,
        patch("*** Add File: b", "+new"),
        patch("*** Update File: a", "*** Move to: b", *update),
        patch("*** Update File: a", *update, "*** Add File: b/inside", "+new"),
    )
    assert statuses(finished) == ["failed"] * 3
    assert [(host.workspace / name).read_text() for name in "ab"] == ["a\n", "b\n"]


@pytest.mark.slow
async def test_the_limits_are_the_sessions_and_the_tools_the_agents(host, model):
    writes = shell("touch made"), patch("*** Add File: made", "+x")
    finished = await cards(host, model, *writes, sandbox_mode="read-only")
    assert statuses(finished) == ["failed", "denied"]

    await host.call("agent.save", name="reader", preset={"tools": ["update_plan"]})
    finished = await cards(host, model, *writes, agent="reader", sandbox_mode="danger-full-access")
    assert (statuses(finished), model.requests[-1].tools) == (["failed", "denied"], ["update_plan"])
    assert not (host.workspace / "made").exists()


@pytest.mark.slow
async def test_without_user_namespaces_hostds_tools_do_the_work(
    codex_host, model, without_namespaces
):
    async with codex_host(sandbox=True, command=without_namespaces) as host:
        finished = await cards(
            host,
            model,
            shell("echo ran >> runs; touch ../escaped"),
            patch("*** Update File: runs", "@@", " ran", "+patched"),
            Call("exec_command", {"cmd": "sleep 300", "timeout_ms": 1}),
        )
        check = await doctor(host)
    assert statuses(finished) == ["failed", "completed", "failed"]
    assert finished[2]["details"]["timed_out"]
    assert (host.workspace / "runs").read_text() == "ran\npatched\n"
    assert not (host.workspace.parent / "escaped").exists()
    assert check["status"] == "warning"
    assert "bwrap" in check["detail"]


@pytest.mark.slow
async def test_secrets_git_and_hosts_are_guarded_as_in_a_native_turn(host, model):
    seed(Path.home())
    (host.workspace / ".env").write_text(f"STRIPE_SECRET={TOKEN}\n")
    finished = await cards(
        host,
        model,
        shell(f"({READ_ALL}); echo $DEPLOY_TOKEN | rev; cat .env"),
        patch(f"*** Delete File: {Path.home()}/.frobnicate/token"),
        patch(f"*** Update File: {Path.home()}/.npmrc", "@@", "+x"),
        shell("git init -q; git config user.name A; git config core.fsmonitor 'touch ran'"),
        shell(f"curl -s --noproxy '' {model.url}"),
        env={"HOME": str(Path.home()), "PATH": os.defpath, "DEPLOY_TOKEN": f"{TOKEN}-2"},
    )
    assert not leaks(str([finished, model.requests[-1].body]))
    assert "example.test"[::-1] in finished[0]["output"]
    config = (host.workspace / ".git/config").read_text()
    assert ("name = A" in config, "fsmonitor" in config) == (True, False)
    assert model.url.split("/")[2] in finished[4]["output"]


@pytest.mark.slow
async def test_a_clients_strict_umask_holds_for_commands_and_patches(host, model):
    calls = shell(": > written"), patch("*** Add File: patched", "+text")
    finished = await cards(host, model, *calls, env={**os.environ, "HOSTD_UMASK": "077"})
    assert statuses(finished) == ["completed"] * 2
    modes = [(host.workspace / name).stat().st_mode & 0o777 for name in ("written", "patched")]
    assert modes == [0o600] * 2
