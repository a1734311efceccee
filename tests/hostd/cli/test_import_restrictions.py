"""An import never loosens: what restricted Codex holds here, or something stricter does."""

import json
import mmap
import subprocess
import tomllib
from pathlib import Path

import pytest

from hostd.config.schema import Config
from hostd.testing.scripted import Call
from hostd.translation.codex import config, keys, rules
from hostd.translation.plan import ImportPlan
from hostd_mcp.entry import read_entry

from .test_import import CODEX, write

ONLINE = "sandbox_workspace_write.network_access = true\n"


def planned(text):
    return config.translate(tomllib.loads(text))


def rules_of(plan):
    return [tuple(rule.values()) for group in plan.rules.values() for rule in group]


# Codex reports the keys that are not set too, but only of the tables that exist.
EVERY_TABLE = """
analytics.enabled = false
features = {plugins = false, apps = false, network_proxy = {}, multi_agent_v2 = {}}
approval_policy.granular = {sandbox_approval = true, rules = true, mcp_elicitations = true}
sandbox_workspace_write = {}
shell_environment_policy = {}
history = {}
agents.a.description = "A role."
memories = {}
skills = {config = [{name = "a", enabled = false}], bundled = {}}
tools.web_search = {}
hooks = {}
projects."/a" = {}
profiles.a = {}
model_providers.a.name = "a"
mcp_servers.a = {command = "true", enabled = false, tools.a = {}}
default_permissions = "a"
permissions.a = {extends = ":workspace", filesystem = {}, network = {}}
"""
# Of these tables it reports only what is set, but its error messages give their number of keys.
SIZES = {"RawMcpServerConfig": 30, "NetworkProxyConfigToml": 15, "MultiAgentV2ConfigToml": 22}
SIZES |= {"ToolsToml": 3, "SkillConfig": 3}


def unclassified(codex):
    return [".".join(path) for path, _, harmless in keys.not_carried(codex) if not harmless]


@pytest.mark.parametrize(
    "key",
    [
        *("new", "history.new", "agents.new", "agents.a.new", "features.new", "profiles.a.new"),
        *("features.network_proxy.new", "permissions.a.network.new", "mcp_servers.a.tools.b.new"),
    ],
)
def test_a_new_key_is_unclassified_at_any_depth(key):
    assert unclassified(tomllib.loads(f"{key} = 1")) == [key]


@pytest.mark.slow
def test_every_key_of_the_real_codex_is_classified(tmp_path):
    write(tmp_path, {"config.toml": EVERY_TABLE})
    env = {"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)}
    hello = {
        "id": 1,
        "method": "initialize",
        "params": {"clientInfo": {"name": "t", "version": ""}},
    }
    read = {"id": 2, "method": "config/read", "params": {}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([CODEX, "app-server"], env=env, text=True, **pipes) as codex:
        print(json.dumps(hello), json.dumps(read), sep="\n", file=codex.stdin, flush=True)
        answer = next(each for each in map(json.loads, codex.stdout) if each.get("id") == 2)
        codex.kill()
    reported = answer["result"]["config"]
    assert (len(reported) > 100, len(reported["permissions"]["a"]["network"]) > 10) == (True, True)
    flags = subprocess.check_output([CODEX, "features", "list"], env=env, text=True).splitlines()
    assert len(flags) > 100
    reported["features"] |= {flag.split()[0].partition(".")[0]: {} for flag in flags}
    assert unclassified(reported) == []
    with CODEX.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as program:
        texts = (f"struct {name} with {size} element" for name, size in SIZES.items())
        assert [text for text in texts if program.find(text.encode()) < 0] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('web_search = "disabled"', [("web_search", "deny")]),
        ('web_search = "cached"', [("web_search", "ask")]),
        ("tools.view_image = false", [("view_image", "deny")]),
        ("features.multi_agent = false", [("spawn_agents", "deny")]),
        ('mcp_servers.a.tools.b.approval_mode = "prompt"', [("a.b", "ask")]),
        (
            '[mcp_servers.a]\ndefault_tools_approval_mode = "approve"\n'
            'tools.b.approval_mode = "auto"',
            [("a.b", "ask"), ("a.*", "allow")],
        ),
        ('features.network_proxy.domains = {"a.org" = "allow"}', []),
        (
            ONLINE + 'features.network_proxy.domains = {"**.a.org" = "allow", "b.a.org" = "deny"}',
            [("a.org", "allow"), ("*.a.org", "allow"), ("b.a.org", "deny")],
        ),
        (ONLINE + 'features.network_proxy = {mode = "limited", domains = {a = "allow"}}', []),
        (ONLINE + 'features.network_proxy.domains = {a = "allow", "b*.c" = "deny"}', []),
        (
            'default_permissions = "p"\n[permissions.p]\nextends = ":workspace"\n'
            'filesystem = {"~/a" = "deny", ":workspace_roots" = {docs = "read"}}',
            [("~/a", "deny"), ("./docs", "write", "deny")],
        ),
    ],
)
def test_a_restriction_becomes_rules_and_never_opens_the_network(text, expected):
    plan = planned(text)
    assert rules_of(plan) == expected
    assert not Config.model_validate(plan.settings).sandbox_workspace_write.network_access


@pytest.mark.parametrize(
    "text",
    [
        "future_denylist = [1]",
        "skills.future_allowlist = []",
        "features.network_proxy.future = 1",
        'hooks.PreModelRequest = [{hooks = [{command = "guard"}]}]',
        'default_permissions = "p"\npermissions.p.filesystem = {":minimal" = "read"}',
        'hooks.PreToolUse = [{hooks = [{type = "prompt"}]}]',
    ],
)
def test_a_restriction_without_an_equal_makes_everything_ask(text):
    plan = planned(f'approval_policy = "never"\n{text}')
    assert plan.settings["approval_policy"] == "untrusted"
    assert "tightened" in [note.verdict for note in plan.notes]


def test_limits_on_sub_agents_and_history_are_carried_over():
    settings = planned(
        'history.persistence = "none"\nagents = {max_depth = 1, max_threads = 4}\n'
        "features.multi_agent_v2.max_concurrent_threads_per_session = 3"
    ).settings
    assert settings["plugins"]["subagents"] == {"max_depth": 1, "max_running": 3}
    assert settings["history"] == {"persistence": "none"}


@pytest.mark.parametrize("entry", ['{command = "./a"}', '{command = "a", cwd = "tools"}'])
def test_a_server_with_a_relative_path_starts_in_the_session_s_folder(entry):
    assert planned(f"mcp_servers.a = {entry}").settings["mcp_servers"]["a"]["per_workspace"]


def test_no_command_is_allowed_by_a_file_that_is_only_partly_understood():
    plan = ImportPlan()
    rules.add("a.rules", 'prefix_rule(pattern=["git"])\nfor a in b: forbid(a)', plan)
    plan.settle()
    assert rules_of(plan) == []


def test_a_profile_inherits_the_restrictions_and_not_what_it_takes_back():
    base = ONLINE + 'features.network_proxy.domains = {a = "allow"}\n'
    profiles = planned(
        f"{base}[profiles.on]\n{ONLINE}[profiles.off]\n{ONLINE.replace('true', 'false')}"
    ).settings["profiles"]
    assert profiles == {"on": {}, "off": {"rules": [{"host": "a", "decision": "ask"}]}}


@pytest.mark.parametrize(("asks", "policy"), [(True, "on-request"), (False, "never")])
def test_granular_approvals_in_a_copied_file_are_at_least_as_strict(asks, policy):
    granular = {"sandbox_approval": asks, "rules": True, "mcp_elicitations": True}
    read = Config.model_validate({"approval_policy": {"granular": granular}})
    assert (read.approval_policy, bool(read.rules)) == (policy, not asks)


def test_a_server_entry_may_have_the_longer_forms_of_codex():
    names = ["A", {"name": "B", "source": "local"}, {"name": "C", "source": "remote"}]
    oauth = {"callback_url": "http://127.0.0.1:8123/callback"}
    entry, _ = read_entry({"command": "x", "env_vars": names, "oauth": oauth})
    assert (entry.env_vars, entry.oauth.callback_port) == (["A", "B"], 8123)


@pytest.mark.slow
def test_profiles_prompts_hooks_notify_and_skills_work_after_an_import(fresh, model, tmp_path):
    source, told = Path.home() / ".codex", tmp_path / "told"  # hidden from commands
    fresh.env["HOME"] = str(Path.home())
    subprocess.run(["mkfifo", told], check=True)
    guard = {"hooks": [{"type": "command", "command": "echo FROM-HOOK"}]}
    files = {
        "config.toml": f"""
            model = "m"
            model_provider = "s"
            model_providers.s.base_url = "{model.url}"
            notify = ["sh", "-c", 'printf %s "$0" > {told}']
            shell_environment_policy.filters = {{ "MINE_*" = "exclude" }}
            skills.config = [{{ path = "{source}/skills/off/SKILL.md", enabled = false }}]
        """,
        "safe.config.toml": "features.shell_tool = false",
        "hooks.json": json.dumps({"hooks": {"SessionStart": [guard]}}),
        "prompts/fix.md": "Fix $1.",
        "skills/off/SKILL.md": "---\ndescription: Switched off.\n---\n",
        "skills/on/SKILL.md": "---\ndescription: Switched on.\n---\n",
        "skills/on/run.sh": 'echo "ran[$MINE_A]"',
    }
    write(source, files)
    done = fresh("import", "codex", "--from", str(source))
    assert done.returncode == 0, done.stdout + done.stderr
    script = Call("shell", {"command": f"sh {source}/skills/on/run.sh"})
    model.script(script, "First.", script, "Second.")

    fresh("run", "go", env={"MINE_A": "1"})
    request = model.requests[-1]
    assert "ran[]" in request.tool_results[0]
    assert "FROM-HOOK" in request.text
    assert "Switched on." in request.instructions
    assert "Switched off." not in request.instructions
    assert json.loads(told.read_text())["last-assistant-message"] == "First."
    assert '"fix"' in fresh("call", "skill.list").stdout

    fresh("run", "--profile", "safe", "go")
    assert "forbids" in model.requests[-1].tool_results[0]
