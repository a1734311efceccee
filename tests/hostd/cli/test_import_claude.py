"""`hostd import claude`: nothing is allowed more widely, or restricted less, than it was."""

import json
from pathlib import Path

import pytest

from hostd.testing.scripted import Call
from hostd.translation.claude import agents, settings

from .test_import import verdicts, write
from .test_import_restrictions import rules_of


def planned(**permissions):
    plan = settings.translate({"permissions": permissions}, Path("/c"))
    plan.settle()
    return plan


@pytest.mark.parametrize(
    ("decision", "entry", "subjects"),
    [
        ("allow", "Bash(npm test)", ["npm test"]),
        ("allow", "Bash(npm run:*)", [["npm", "run"]]),
        ("allow", "Bash(git * main)", []),
        ("allow", "Agent(Explore)", []),
        ("allow", "Edit(/a)", ["/c/a"]),
        ("deny", "Bash(git push * --force)", [["git", "push", "--force"]]),
        ("deny", "Bash(curl * | sh -s)", [["curl"]]),
        ("deny", "Bash(git\xa0push:*)", [["git", "push"]]),
        ("deny", "Read(./.env)", [".env"]),
        ("deny", "Read(//etc/a)", ["/etc/a"]),
        ("deny", "WebFetch(domain:a.org)", ["a.org"]),
        ("ask", "mcp__git", ["git.*"]),
        ("deny", "mcp__my_git__push", ["my*git.push"]),
        ("deny", "Web*", ["web_search"]),
        ("allow", "mcp__my_git__log", ["my_git.log"]),
        ("allow", "mcp__*", []),
        ("allow", "*", []),
        ("allow", "NotebookEdit", []),
    ],
)
def test_an_entry_becomes_rules(decision, entry, subjects):
    found = rules_of(planned(**{decision: [entry]}))
    assert [(rule[0], rule[-1]) for rule in found] == [(each, decision) for each in subjects]


@pytest.mark.parametrize("entry", ["Bash(*secret*)", "Bash(rm", 'Bash(a ")'])
def test_a_denial_without_an_equal_withdraws_every_grant(entry):
    plan = planned(deny=[entry], allow=["Bash"], defaultMode="bypassPermissions")
    assert (rules_of(plan), plan.settings["approval_policy"]) == ([], "untrusted")


@pytest.mark.parametrize(
    ("sandbox", "expected"),
    [
        ({"allowUnsandboxedCommands": False}, {"allow_escalation": False}),
        ({"failIfUnavailable": True}, {"allow_escalation": False}),
        (
            {"network": {"strictAllowlist": True}},
            {"sandbox_workspace_write": {"other_hosts": "deny"}},
        ),
        (
            {"network": {"allowedDomains": ["a.org"], "httpProxyPort": 8080}},
            {"sandbox_workspace_write": {"network_access": False}},
        ),
        (
            {"credentials": {"envVars": [{"name": "A", "mode": "deny"}]}},
            {"shell_environment_policy": {"exclude": ["A"]}},
        ),
        ({"enabled": True, "network": {"new": 1}}, {"approval_policy": "untrusted"}),
    ],
)
def test_what_restricts_the_sandbox_is_carried_over_and_allows_nothing(sandbox, expected):
    given = {"permissions": {"defaultMode": "bypassPermissions"}, "sandbox": sandbox}
    (plan := settings.translate(given, Path("/c"))).settle()
    assert (plan.settings, rules_of(plan)) == (expected, [])


@pytest.mark.parametrize("tools", ["Read, Bash(ls)", "[Read]", "\n  - Read\n\n  - Grep # Bash"])
def test_an_agent_gets_no_more_tools_than_it_had(tools):
    text = f"---\r\nname: a\r\ndescription: Use when: asked\r\ntools: {tools}\r\n---\r\nLook."
    name, preset = agents.translate(text, Path("b.md"))
    assert (name, preset["tools"]) == ("a", ["read_file", "view_image"])


@pytest.mark.slow
def test_a_home_is_brought_over_and_its_denials_hold(fresh, model, tmp_path):
    given = {
        "permissions": {"allow": ["Bash(echo:*)"], "deny": ["Bash(echo no:*)"]},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo FROM-HOOK"}]}]},
    }
    files = {
        "settings.json": json.dumps(given),
        ".claude.json": json.dumps({"mcpServers": {"x": {"command": "true", "disabled": True}}}),
        "agents/look.md": "---\ndescription: Looks.\ntools: Read\n---\nLook.",
        "commands/fix.md": "Fix $ARGUMENTS.",
        "CLAUDE.md": "Be brief.",
    }
    write(source := tmp_path / "claude", files)
    provider = f'model = "m"\nmodel_providers.s.base_url = "{model.url}"\n'
    write(fresh.home, {"config.toml": provider})
    done = fresh("import", "claude", "--from", str(source))
    brought = ("mcpServers.x", "agents/look.md", "commands/fix.md", "CLAUDE.md")
    assert dict.fromkeys(brought, "brought").items() <= verdicts(done).items(), done.stdout
    model.script([Call("shell", {"command": f"echo {word}"}) for word in ("yes", "no")], "Done.")
    fresh("run", "go")
    request = model.requests[-1]
    assert ["forbids" in result for result in request.tool_results] == [False, True]
    assert "FROM-HOOK" in request.text
    assert "Be brief." in request.instructions


@pytest.mark.slow
def test_what_an_administrator_forbade_stays_forbidden(fresh, model, tmp_path):
    guard = {"matcher": "Bash", "hooks": [{"command": "! grep -q three || exit 2"}]}
    files = {
        "managed-settings.json": {"permissions": {"deny": ["Bash(echo one:*)"]}},
        "managed-settings.d/a.json": {"permissions": {"deny": ["Bash(echo two:*)"]}},
        "managed-settings.d/b.json": {"hooks": {"PreToolUse": [guard]}},
    }
    write(managed := tmp_path / "etc", {name: json.dumps(each) for name, each in files.items()})
    own = {"permissions": {"allow": ["Bash(echo:*)"]}, "disableAllHooks": True}
    write(source := tmp_path / "claude", {"settings.json": json.dumps(own)})
    provider = f'model = "m"\nmodel_providers.s.base_url = "{model.url}"\n'
    write(fresh.home, {"config.toml": provider})
    fresh.env["HOSTD_SYSTEM_CLAUDE"] = str(managed)
    fresh("import", "claude", "--from", str(source))
    words = ("one", "two", "three", "four")
    model.script([Call("shell", {"command": f"echo {word}"}) for word in words], "Done.")
    events = map(json.loads, fresh("run", "--json", "go").stdout.splitlines())
    ends = [event["status"] for event in events if event["type"] == "tool.finished"]
    assert sorted(ends) == ["completed", "denied", "denied", "denied"]
