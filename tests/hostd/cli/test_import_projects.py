"""What a project's own files restrict in Codex or Claude Code holds in that project."""

import json

import pytest

from .test_import import verdicts, write


def decision(fresh, cwd, **subject):
    done = fresh("call", "policy.check", json.dumps({"cwd": str(cwd), **subject}))
    return json.loads(done.stdout)["decision"]


@pytest.mark.slow
def test_a_codex_project_keeps_its_restrictions_and_gains_no_rights(fresh, tmp_path):
    strict, loose, broken = (tmp_path / name for name in ("strict", "loose", "broken"))
    files = {
        "strict/.codex/config.toml": 'sandbox_mode = "read-only"\nweb_search = "disabled"',
        "strict/.codex/rules/a.rules": 'prefix_rule(pattern=["rm"], decision="forbidden")',
        "loose/.codex/config.toml": 'sandbox_mode = "danger-full-access"',
        "loose/.codex/rules/a.rules": 'prefix_rule(pattern=["rm"])',
        "broken/.codex/config.toml": "sandbox_mode = ",
        "codex/config.toml": "".join(
            f'projects."{folder}".trust_level = "trusted"\n' for folder in (strict, loose, broken)
        ),
    }
    write(tmp_path, files)
    done = fresh("import", "codex", "--from", str(tmp_path / "codex"))
    assert verdicts(done)[f"{broken}/.codex"] == "failed", done.stdout
    assert [decision(fresh, each, path="a") for each in (strict, loose)] == ["ask", "allow"]
    assert decision(fresh, strict, tool="web_search") == "deny"
    assert [decision(fresh, each, command="rm a") for each in (strict, broken)] == ["deny", "ask"]
    assert decision(fresh, loose, command="rm a", escalate=True) == "ask"


@pytest.mark.slow
def test_a_claude_project_s_permissions_hold_there_alone(fresh, tmp_path):
    project, allowed = tmp_path / "app", {"permissions": {"allow": ["Bash(make:*)"]}}
    shared = {
        "permissions": {"deny": ["Edit(/docs/**)", "Bash(make clean)"]},
        "sandbox": {"allowUnsandboxedCommands": False},
    }
    files = {
        "app/.claude/settings.json": shared,
        "app/.claude/settings.local.json": allowed,
        "claude/settings.json": {},
        "claude/.claude.json": {"projects": {str(project): {"hasTrustDialogAccepted": True}}},
    }
    write(tmp_path, {name: json.dumps(content) for name, content in files.items()})
    write(fresh.folder, {".claude/settings.json": json.dumps(allowed)})  # never trusted
    done = fresh("import", "claude", "--from", str(tmp_path / "claude"))
    assert done.returncode == 0, done.stdout
    both = (project, fresh.folder)
    assert [decision(fresh, each, command="make") for each in both] == ["allow", "ask"]
    assert [decision(fresh, each, path="docs/a") for each in both] == ["deny", "ask"]
    assert [decision(fresh, each, command="a", escalate=True) for each in both] == ["deny", "ask"]


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("name", [".claude/settings.local.json", ".codex/config.toml"])
def test_a_guard_in_a_second_file_makes_all_ask_only_if_it_does_not_run(
    fresh, tmp_path, name, trusted
):
    program, guard = name[1:].partition("/")[0], {"hooks": [{"command": "exit 0"}]}
    texts = {
        "claude": json.dumps({"hooks": {"PreToolUse": [guard]}}),
        "codex": 'hooks.PreToolUse = [{hooks = [{command = "exit 0"}]}]',
    }
    write(fresh.folder, {name: texts[program]})
    write(tmp_path, {"source/settings.json": "{}", "source/config.toml": ""})
    if trusted:
        assert name in fresh("trust", "--yes").stdout
    done = fresh("import", program, "--from", str(tmp_path / "source"))
    assert ("`hostd trust` has shown" in " ".join(done.stdout.split())) != trusted, done.stdout
