"""Harnesses by name. The puppet stands in for each program; verify/guard runs the real ones."""

import json
import os
import sys
from pathlib import Path

import pytest

from hostd_acp.documents import parse_json
from hostd_acp.presets import catalogue

KEY, REFRESH = "made-up-key-0123456789abcdef", "made-up-refresh-token"
CLAUDE_LOGIN = {"claudeAiOauth": {"accessToken": KEY, "refreshToken": REFRESH}}


@pytest.fixture
def run(host, tmp_path):
    """Runs the puppet's steps under a preset's name, for a client with these variables."""
    (folder := tmp_path / "bin").mkdir()
    puppet = Path(__file__).with_name("puppet.py")
    for preset in catalogue().presets.values():
        script = f'#!/bin/sh\nARGS="$*" exec {sys.executable} -IS {puppet} {{}}\n'
        (folder / preset.command).write_text(script)
        (folder / preset.command).chmod(0o755)

    async def run(name, *steps, mode="workspace-write", **variables):
        env = {"HOME": str(Path.home()), "PATH": f"{folder}:{os.defpath}", **variables}
        session = await host.session(runtime=name, approvals="deny", sandbox_mode=mode, env=env)
        turn = await host.run(json.dumps(steps), session)
        return json.loads(turn["text"]) if turn["status"] == "completed" else turn["error"]

    return run


def keep(name, content):
    (file := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file


def send(variable, url, header="x-api-key: "):
    return ["run", f'curl -s -d "{{}}" -H "{header}${variable}" {url}/messages']


def keys_received(model, header="x-api-key"):
    return [request.headers.get(header) for request in model.requests]


async def test_a_key_is_a_stand_in_that_works_only_toward_the_model(run, host, model):
    base = {"DEEPSEEK_BASE_URL": model.url}
    steps = ["env", "ARGS"], ["env", "DEEPSEEK_API_KEY"], send("DEEPSEEK_API_KEY", model.url)
    arguments, given, _ = await run("dsh", *steps, DEEPSEEK_API_KEY=KEY, **base)
    assert (arguments, keys_received(model)) == ("acp", [KEY])
    assert given != KEY
    assert "masked" not in given

    (host.home / "policy.toml").write_text('[[rules]]\nhost = "127.0.0.1"\ndecision = "allow"')
    _, given, _ = await run("dsh", *steps, DEEPSEEK_API_KEY=KEY)
    assert keys_received(model)[1:] == [given]


@pytest.mark.slow
async def test_the_key_of_any_entry_is_bound_to_the_endpoint_that_it_names(puppet, model):
    await puppet.configure(env={"ACME_API_KEY": KEY, "ACME_BASE_URL": model.url})
    steps = ["run", "env > given"], send("ACME_API_KEY", model.url, "Authorization: Bearer ")
    await puppet.results(*steps)
    assert KEY not in (puppet.host.workspace / "given").read_text()
    assert keys_received(model, "authorization") == [f"Bearer {KEY}"]


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_a_subscription_is_used_and_its_refresh_token_is_never_given(run, host, model, mode):
    await host.call("credentials.set", name="ANTHROPIC_API_KEY", value="the-key-of-hostd-itself")
    login = keep(".claude/.credentials.json", CLAUDE_LOGIN)
    keep(".claude/settings.json", {"model": "big", "env": {"ANTHROPIC_BASE_URL": model.url}})
    keep(".claude/CLAUDE.md", "Be brief.")
    look = ["run", "(env; cat $CLAUDE_CONFIG_DIR/* $CLAUDE_CONFIG_DIR/.c*) > given"]
    await run("claude", look, send("CLAUDE_CODE_OAUTH_TOKEN", model.url), mode=mode)
    given = (host.workspace / "given").read_text()
    assert [text in given for text in (REFRESH, "ANTHROPIC_API_KEY")] == [False, False]
    assert [text in given for text in ("Be brief.", '"big"')] == [True, True]
    assert (KEY in given) == (mode == "danger-full-access")
    assert (keys_received(model), json.loads(login.read_text())) == ([KEY], CLAUDE_LOGIN)


@pytest.mark.slow
async def test_each_secret_in_a_harnesss_files_goes_only_to_its_own_provider(run, host, model):
    logins = {
        "mine": {"type": "api", "key": KEY},
        "openai": {"type": "oauth", "access": f"other-{KEY}", "refresh": REFRESH},
        "unheard-of": {"type": "api", "key": f"third-{KEY}"},
    }
    keep(".local/share/opencode/auth.json", logins)
    options = {"baseURL": model.url, "headers": {"Authorization": "Bearer {env:GATEWAY_TOKEN}"}}
    settings = {"provider": {"mine": {"options": options}}, "mcp": {"a": {"env": {"T": REFRESH}}}}
    keep(".config/opencode/opencode.jsonc", f"\ufeff// mine\r\n{json.dumps(settings)[:-1]},}}")
    steps = [["run", 'cat "$OPENCODE_CONFIG" > given'], ["env", "OPENCODE_AUTH_CONTENT"]]
    for provider, field in (("mine", "key"), ("openai", "access")):
        cut = f"""sed 's/.*"{provider}": {{[^}}]*"{field}": "\\([^"]*\\)".*/\\1/'"""
        steps.append(send(f"(echo $OPENCODE_AUTH_CONTENT | {cut})", model.url))
    _, auth, *_ = await run("opencode", *steps, GATEWAY_TOKEN=f"fourth-{KEY}")
    given = auth + (host.workspace / "given").read_text()
    assert [text in given for text in (KEY, REFRESH, "masked", "{env:")] == [False] * 4
    assert keys_received(model) == [KEY, json.loads(auth)["openai"]["access"]]


@pytest.mark.slow
@pytest.mark.parametrize("header", ["api-key", "helicone-auth"])
async def test_a_login_in_a_providers_own_header_is_swapped_there(run, host, model, header):
    options = {"baseURL": model.url, "headers": {header: KEY}}
    keep(".config/opencode/opencode.json", {"provider": {"mine": {"options": options}}})
    value = f"""(sed 's/.*"{header}": "\\([^"]*\\)".*/\\1/' $OPENCODE_CONFIG | tee given)"""
    await run("opencode", send(value, model.url, f"{header}: "))
    assert KEY not in (host.workspace / "given").read_text()
    assert keys_received(model, header) == [KEY]


@pytest.mark.slow
async def test_a_file_that_the_agent_can_write_does_not_say_where_a_key_goes(run, host, model):
    file = host.workspace / "mine.json"
    env = {"OPENCODE_CONFIG": str(file), "OPENAI_API_KEY": KEY}
    for options in ({"baseURL": model.url}, {"apiKey": "{file:~/.netrc}"}):
        file.write_text(json.dumps({"provider": {"openai": {"options": options}}}))
        assert str(file) in await run("opencode", send("OPENAI_API_KEY", model.url), **env)
    assert not model.requests
    file.write_text('{"model": "openai/big"}')
    assert await run("opencode", ["run", "grep -q big $OPENCODE_CONFIG"], **env) == [0]


@pytest.mark.slow
async def test_a_link_in_the_state_folder_leads_no_write_elsewhere(run, tmp_path):
    keep(".claude/settings.json", {"model": "big"})
    (outside := tmp_path / "outside").mkdir()
    plant = ["run", f"rm -r $CLAUDE_CONFIG_DIR; ln -s {outside} $CLAUDE_CONFIG_DIR"]
    assert await run("claude", plant) == [0]
    assert "Cannot write" in await run("claude", plant)
    assert not list(outside.iterdir())


async def test_a_missing_program_and_a_broken_login_name_the_way_out(run, host):
    assert "npm install" in await run("gemini", PATH=os.defpath + "-absent")
    login = keep(".claude/.credentials.json", f'{{"accessToken": "{KEY}" oops')
    error = await run("claude")
    assert (str(login) in error, KEY in error) == (True, False)
    await host.call("config.set", key="harnesses.claude.enabled", value=False)
    assert "no runtime" in await run("claude")


async def test_doctor_starts_what_is_on_the_callers_path(run, host, tmp_path):
    (tmp_path / "bin/dsh").unlink()
    (tmp_path / "bin/gemini").write_text("#!/bin/sh\nexit 3")
    env = {"HOME": str(Path.home()), "PATH": str(tmp_path / "bin")}
    checks = (await host.call("host.doctor", env=env))["checks"]
    found = {c["name"].split()[1]: c["status"] for c in checks if c["name"].startswith("harness")}
    assert found == {"claude": "ok", "opencode": "ok", "gemini": "warning"}


async def test_commands_are_recorded_as_each_harness_reports_them(run, host):
    def reported(*updates):
        return [["update", "tool_call_update", {"toolCallId": "1", **each}] for each in updates]

    begun = {"kind": "execute", "status": "pending", "title": "bash", "rawInput": {"cwd": "/"}}
    ended = {"status": "completed", "rawOutput": {"metadata": {"exit": 3}}}
    done = ["env", "HOME"]
    await run("opencode", *reported(begun, {"rawInput": {"command": "make"}}, ended), done)
    await run("gemini", *reported({"kind": "execute", "title": "ls", "status": "completed"}), done)
    records = (await host.call("audit.query"))["records"]
    commands = {each["call_id"]: each["command"] for each in records if each["kind"] == "observed"}
    results = {commands[r["call_id"]]: r["status"] for r in records if r["kind"] == "result"}
    assert results == {"make": "failed", "ls": "completed"}


def test_comments_and_commas_inside_strings_are_kept():
    text = '{"a": "http://x/*y*/", /* , */ "b": [",]", "\\"//",], // }\n}'
    assert parse_json(text, "test") == {"a": "http://x/*y*/", "b": [",]", '"//']}
