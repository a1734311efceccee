"""`hostd import codex`, on a home that the real Codex wrote while talking to a scripted model."""

import base64
import json
import os
import subprocess
import tomllib
from pathlib import Path

import codex_cli_bin
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.sessions.importing import as_events
from hostd.testing.scripted import Call, Say
from hostd.translation.codex import config, rules
from hostd.translation.codex.rollouts import Rollout

CODEX = Path(codex_cli_bin.__file__).parent / "bin" / "codex"
KEY = "sk-test-0123456789abcdef"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg"
)
CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
model_auto_compact_token_limit = 50000
sandbox_mode = "danger-full-access"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
[features]
plugins = false
apps = false
shell_snapshot = false
unbounded_connection_retries = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}"
supports_websockets = false
"""
RULES = """
VERBS = ["push", "fetch"]
prefix_rule(pattern=["git", VERBS], decision="forbidden", justification="Use CI.")
prefix_rule(pattern=["gh", "run"])
host_executable(name="git", paths=["/usr/bin/git"])
"""


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rollout_ids(home):
    return [file.stem[-36:] for file in sorted(home.rglob("rollout-*.jsonl"))]


def verdicts(done):
    lines = (line.split(maxsplit=1) for line in done.stdout.splitlines() if line)
    return {rest.partition(":")[0]: verdict for verdict, rest in lines}


@pytest.mark.slow
def test_a_real_home_is_brought_over_untouched_and_its_sessions_go_on(fresh, model, tmp_path):
    source = tmp_path / "codex"
    write(source, {"config.toml": CONFIG.format(url=model.url), "AGENTS.md": "Be brief."})
    (fresh.folder / "p.png").write_bytes(base64.b64decode(f"{PIXEL}=="))

    def codex(*args, input=""):
        env = {"PATH": os.defpath, "HOME": str(tmp_path), "CODEX_HOME": str(source)}
        done = subprocess.run(
            [CODEX, *args], input=input, cwd=fresh.folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    patch = "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch"
    model.script(
        ["Looking.", Call("exec_command", {"cmd": "echo pr''inted; exit 3"})],
        Call("apply_patch", {"input": patch}),
        Say("Patched.", reasoning="Hm."),
        Say("A long answer.", input_tokens=90_000),
        "The gist.",
        "After compacting.",
        "In the fork.",
    )
    run = ("exec", "--skip-git-repo-check")
    codex(*run, "use tools", "-i", "p.png")
    codex(*run, "talk at length")
    codex(*run, "resume", "--last", "go on")
    with_tools, compacted = rollout_ids(source)
    codex(*run, "fork", with_tools, "another way")
    codex("login", "--with-api-key", input=KEY)
    write(source, {"rules/default.rules": RULES, "memories/MEMORY.md": "- Prefers tabs.\n"})
    write(source, {"skills/ship/SKILL.md": "---\nname: ship\ndescription: Ships.\n---\nGo."})
    before = contents(source)

    done = fresh("import", "codex", env={"CODEX_HOME": str(source)})
    assert done.returncode == 0, done.stdout + done.stderr
    brought = ("model", "OPENAI_API_KEY", "AGENTS.md", "skills/ship", "web_search", "3 sessions")
    dropped = ("in features", "analytics", "in model_providers.scripted")
    expected = dict.fromkeys(brought, "brought") | dict.fromkeys(dropped, "dropped")
    assert expected.items() <= verdicts(done).items()
    assert "dropped  rules/default.rules:5: host_executable" in done.stdout
    assert KEY not in done.stdout
    assert contents(source) == before
    assert "brought" not in fresh("import", "codex", "--from", str(source)).stdout

    model.script(Call("shell", {"command": "git fetch"}), "Welcome back.", "Again.")
    resumed = fresh("resume", with_tools, "what happened?")
    assert resumed.stdout == "Welcome back.\n", resumed.stderr
    assert "> use tools\nLooking.\n$ echo pr''inted; exit 3\n" in resumed.stderr
    request = model.requests[-1]
    assert all(text in request.instructions for text in ("Be brief.", "Prefers tabs."))
    assert "Patched." in request.text
    assert "printed" in request.tool_results[0]
    assert "Use CI." in request.tool_results[-1]
    assert "image/png;base64" in json.dumps(request.body)
    assert "<environment_context>" not in request.text

    assert "A long answer." in fresh("resume", compacted, "and now?").stderr
    seen = model.requests[-1].text
    assert all(seen.count(text) == 1 for text in ("talk at length", "The gist.", "After compact"))
    assert "A long answer." not in seen
    forked = fresh("sessions", "export", rollout_ids(source)[-1]).stdout
    assert forked.index("Patched.") < forked.index("In the fork.")


@pytest.mark.slow
def test_a_chatgpt_login_chooses_the_codex_runtime_and_a_broken_part_stops_no_other(
    fresh, tmp_path
):
    write(fresh.home, {"config.toml": '# mine\napproval_policy = "untrusted"\n'})
    files = {
        "config.toml": '\ufeffapproval_policy = "never"\r\nsandbox_mode = 3\r\n'
        '[mcp_servers.x]\r\ncommand = "true"\r\nenabled = false\r\nodd_key = 1',
        "auth.json": '{"OPENAI_API_KEY": null, "tokens": {"access_token": "made-up"}}',
        "sessions/rollout-torn.jsonl": '{"type": "session_me',
        "rules/default.rules": 'network_rule(host="a/b", protocol="https", decision="deny")',
        "AGENTS.md": "Be brief.",
    }
    write(source := tmp_path / "codex", files)
    (source / "memories" / "MEMORY.md").mkdir(parents=True)
    done = fresh("import", "codex", "--from", str(source))
    assert done.returncode == 1
    assert {
        "approval_policy": "kept",
        "sandbox_mode": "tightened",
        "ChatGPT login": "brought",
        "mcp_servers.x": "brought",
        "in mcp_servers.x": "dropped",
        "rules/default.rules": "tightened",
        "memory": "failed",
        "AGENTS.md": "brought",
        "rollout-torn.jsonl": "dropped",
    }.items() <= verdicts(done).items()
    settings = (fresh.home / "config.toml").read_text()
    assert settings.startswith("# mine")
    assert {"approval_policy": "untrusted", "runtime": "codex"}.items() <= tomllib.loads(
        settings
    ).items()
    assert not (fresh.home / "auth.json").exists()


def test_the_key_keeps_going_to_the_address_that_codex_sent_it_to():
    moved = {"openai_base_url": "http://127.0.0.1:1/v1"}
    assert config.translate(moved).settings == {"model_provider": "openai", **moved}


def test_rules_keep_their_meaning():
    denied = {"decision": "deny", "reason": "Use CI."}
    assert rules.translate(RULES)[0] == [
        {"command": ["git", "push"], **denied},
        {"command": ["git", "fetch"], **denied},
        {"command": ["gh", "run"], "decision": "allow", "sandbox": False},
    ]


@pytest.mark.parametrize(
    "source",
    [
        'for name in ["a"]:\n  prefix_rule(pattern=[name])',
        'prefix_rule(pattern="git")',
        'prefix_rule(pattern=["git"], decision="maybe")',
        'prefix_rule(pattern=["git"], **{"decision": "forbidden"})',
        "prefix_rule(",
    ],
)
def test_a_rule_that_is_not_understood_is_named_and_allows_nothing(source):
    found, dropped = rules.translate(source)
    assert (found, list(dropped)) == ([], [1])


def item(kind, **fields):
    return json.dumps({"type": "response_item", "payload": {"type": kind, **fields}}).encode()


def said(role, text):
    return item("message", role=role, content=[{"text": text}])


ROLLED_BACK = b'{"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}'
LINES = (
    said("user", "hi"),
    said("user", "<environment_context>"),
    said("assistant", "hello"),
    item("function_call", call_id="a", name="exec_command", arguments="{"),
    item("function_call_output", call_id="a", output="out"),
    item("web_search_call"),
    item("custom_tool_call", call_id="b", name="exec", input="tools.x()"),
    item("custom_tool_call_output", call_id="b", output="done"),
    b'{"type": "compacted", "payload": {"message": "in short"}}',
    ROLLED_BACK,
    b'{"type": "response_item", "payload": 3}',
    b"\0\xff",
)


@given(st.lists(st.sampled_from(LINES)))
def test_any_mix_of_lines_gives_items_that_the_host_takes(lines):
    types = [event["type"] for event in as_events(Rollout(lines).items)]
    assert types.count("turn.started") == types.count("turn.finished")


def test_a_turn_that_was_rolled_back_stays_out():
    lines = said("user", "one"), said("user", "two"), said("assistant", "2"), ROLLED_BACK
    assert [each["text"] for each in Rollout(lines).items] == ["one"]


def test_a_script_of_codex_becomes_an_observation_after_the_results_of_open_calls():
    items = Rollout([LINES[n] for n in (0, 3, 6, 7, 4)]).items
    assert [each["role"] for each in items] == ["user", "assistant", "tool", "user"]
    assert [call["call_id"] for call in items[1]["calls"]] == ["a"]
    assert items[3]["source"]
    assert items[3]["text"].endswith("tools.x()\n\nOutput:\ndone")
