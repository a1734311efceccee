"""A skill's `disallowed-tools` and `hooks`."""

import pytest

from hostd.testing import Call
from hostd_skills.restrictions import Restrictions
from runtime_bridge import Action, Effects

HOOKS = "hooks:\n  PreToolUse:\n    - matcher: Edit|Write\n      hooks: [{command: ./check}]"
PUSH = ("shell", Effects("command", command="cd a && git -C . 'push' origin"))
EDIT = ("apply_patch", Effects("patch"))
ISSUE = ("github.create_issue", Effects("external"))


def skill(fields):
    return f"---\ndescription: Audit.\n{fields}\n---\nLook."


def install(host, fields):
    (folder := host.home / "skills/audit").mkdir(parents=True)
    (folder / "SKILL.md").write_text(skill(fields))


def write(name):
    return Call("write_file", {"path": name, "content": ""})


@pytest.mark.parametrize(
    ("fields", "call", "decisions"),
    [
        ("disallowed-tools: Read Bash", PUSH, ["deny"]),
        ("disallowedTools: [Write, 'Bash(git push:*)']", PUSH, ["deny"]),
        ("disallowed-tools:\n  - Bash(git commit *)\n  - Edit", PUSH, []),
        ("disallowed_tools: edit", EDIT, ["deny"]),
        ("disallowed-tools: Edit(src/**)", EDIT, ["ask"]),
        ("disallowed-tools: mcp__github", ISSUE, ["deny"]),
        ("disallowed-tools: mcp__github__create_*", ISSUE, ["deny"]),
        ("disallowed-tools: mcp__gitlab", ISSUE, []),
        ("disallowed-tools: mcp__my_db", ("my-db.drop", Effects("external")), ["deny"]),
        ("Disallowed-Tools: Bash (rm *)", PUSH, []),
        ('hooks: {"pre_tool_use": [{"matcher": "Bash"}]}', PUSH, ["ask"]),
        (HOOKS.replace("\n", "\r\n").replace("hooks", "Hooks", 1), EDIT, ["ask"]),
        (HOOKS, EDIT, ["ask"]),
        (HOOKS, PUSH, []),
        (HOOKS.replace("[", "[["), PUSH, ["ask"]),
        (HOOKS.replace("PreToolUse", "Stop"), EDIT, []),
    ],
)
def test_entries_and_matchers_select_calls_by_the_names_of_claude_code(fields, call, decisions):
    action = Action(session_id="s", call_id="c", tool=call[0], arguments={}, effects=call[1])
    verdicts = Restrictions.of("audit", skill(fields)).verdicts(action)
    assert [verdict.decision for verdict in verdicts] == decisions


async def test_a_disallowed_tool_is_denied_for_that_turn_also_to_sub_agents(host, model):
    install(host, "disallowed-tools: Write")
    model.script(Call("skill", {"name": "audit"}), write("a"))
    model.script(Call("spawn_agents", {"tasks": ["write"]}), write("b"), "No.", "No.")
    model.script(write("c"), "Done.")
    session = await host.session()
    await host.run("audit", session)
    await host.run("now write", session)
    assert [path.name for path in host.workspace.iterdir()] == ["c"]


async def test_what_a_hook_would_check_asks_in_later_turns_and_forks(host, model):
    install(host, HOOKS)
    model.script("Looked.", write("a"), "No.", write("b"), "No.")
    session = await host.session(approvals="deny")
    started = await host.call("command.run", session_id=session, name="audit")
    await host.run(started["prompt"], session)
    fork = (await host.call("session.fork", session_id=session))["session_id"]
    await host.call("plugin.reload", name="skills")
    for each in (session, fork):
        assert len((await host.run("write", each))["denied"]) == 1
    assert list(host.workspace.iterdir()) == []
