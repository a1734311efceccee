"""Where hostd has a value already, an import leaves the stricter one."""

import tomllib

import pytest

from hostd.config.overrides import as_tables, merged
from hostd.translation.strictness import tightenings

from .test_import import verdicts, write

SAFE, OPEN = 'sandbox_mode = "read-only"', 'sandbox_mode = "danger-full-access"'
NETWORK, VARIABLES = "sandbox_workspace_write.network_access", "shell_environment_policy"


@pytest.mark.parametrize(
    ("ours", "theirs", "changes"),
    [
        (OPEN, SAFE, {"sandbox_mode": "read-only"}),
        (SAFE, OPEN, {}),
        (OPEN, "", {}),
        (f"{NETWORK} = true", f"{NETWORK} = false", {NETWORK: False}),
        (
            "plugins.subagents.max_depth = 3",
            "plugins.subagents.max_depth = 0",
            {"plugins.subagents.max_depth": 0},
        ),
        (
            f'{VARIABLES}.include_only = ["A"]',
            f'{VARIABLES}.include_only = ["B"]',
            {f"{VARIABLES}.inherit": "none"},
        ),
        (
            f'profile = "mine"\nprofiles.mine.{OPEN}',
            SAFE,
            {"sandbox_mode": "read-only", "profiles.mine.sandbox_mode": "read-only"},
        ),
        (
            'model = "mine"',
            f'profile = "safe"\nprofiles.safe.{SAFE}',
            {"sandbox_mode": "read-only"},
        ),
        ('profiles.a.model = "m"', f"profiles.a.{SAFE}", {"profiles.a.sandbox_mode": "read-only"}),
        (
            f'projects."/a.b".settings.{OPEN}',
            f'projects."/a.b".settings.{SAFE}',
            {'projects."/a.b".settings.sandbox_mode': "read-only"},
        ),
        (
            'mcp_servers.a = {command = "a", enabled_tools = ["x", "y"]}',
            'mcp_servers.a = {command = "a", enabled_tools = ["y"], enabled = false}',
            {"mcp_servers.a.enabled": False, "mcp_servers.a.enabled_tools": ["y"]},
        ),
    ],
)
def test_only_what_is_stricter_replaces_a_value_and_only_once(ours, theirs, changes):
    ours, theirs = tomllib.loads(ours), tomllib.loads(theirs)
    assert tightenings(ours, theirs) == changes
    assert tightenings(merged(ours, as_tables(changes)), theirs) == {}


@pytest.mark.slow
def test_never_runs_only_the_mcp_tools_that_codex_would(hostd, tmp_path):
    server = '{{command = "{}", enabled = false, default_tools_approval_mode = "approve"}}'.format
    with (hostd.home / "config.toml").open("a") as ours:
        ours.write('\n[mcp_servers.taken]\ncommand = "ours"\nenabled = false\n')
    codex = f'approval_policy = "never"\n[mcp_servers]\nnew = {server("a")}\ntaken = {server("b")}'
    write(tmp_path, {"codex/config.toml": codex})
    hostd("import", "codex", "--from", str(tmp_path / "codex"))
    rules = tomllib.loads((hostd.home / "policy.toml").read_text())["rules"]
    assert rules == [{"tool": "new.*", "decision": "allow"}]


@pytest.mark.slow
def test_an_import_tightens_a_home_in_use_and_says_so(hostd, tmp_path):
    settings = '{"permissions": {"defaultMode": "dontAsk", "allow": ["Bash(make *)"]}}'
    write(tmp_path, {"codex/config.toml": SAFE, "claude/settings.json": settings})
    done = hostd("import", "codex", "--from", str(tmp_path / "codex"))
    assert verdicts(done)["sandbox_mode"] == "tightened"
    assert tomllib.loads((hostd.home / "config.toml").read_text())["sandbox_mode"] == "read-only"
    hostd("import", "claude", "--from", str(tmp_path / "claude"))
    with hostd.client() as client:
        checks = ({"cwd": str(hostd.folder), "command": line} for line in ("make a", "touch a"))
        decisions = [client.call("policy.check", check)["decision"] for check in checks]
    assert decisions == ["allow", "deny"]
