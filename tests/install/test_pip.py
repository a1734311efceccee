"""hostd as `pip install` gives it: on each Python, with the newest versions that it allows."""

import json
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from hostd.testing import Call
from tests.runtimes import acp_harness, codex_harness
from verify.kit import CHECKOUT

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

REPOSITORY = """
git init -q
echo 'def add(a, b): return a - b' > calc.py
cat > test_calc.py <<END
import unittest, calc
class Add(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(2, 3), 5)
END
git add . && git -c user.name=t -c user.email=t@t commit -qm Start
"""
RUN_TESTS = "python3 -B -m unittest"
FIX = codex_harness.patch(
    "*** Update File: calc.py", "@@", "-def add(a, b): return a - b", "+def add(a, b): return a + b"
)
CONNECT = """python3 -c "
import socket
own = socket.create_server(('127.0.0.1', 0))
codes = [socket.socket().connect_ex(('127.0.0.1', port)) for port in (own.getsockname()[1], %d)]
print([code == 0 for code in codes])" > reached"""


def shell(command):
    return Call("shell", {"command": command})


def fixes_a_failing_test(user):
    user.run("sh", "-ec", REPOSITORY)
    user.run("sh", "-c", RUN_TESTS, exits_with=1)
    stray = shell("id -u > .uid; touch ../outside")
    user.model.script(shell(RUN_TESTS), FIX, shell(RUN_TESTS), stray, "Fixed.")

    assert user.run("hostd", "run", "Fix the failing test")[0] == "Fixed.\n"

    seen = user.model.requests[-1].text
    assert "FAILED (failures=1)" in seen
    assert seen.count("Ran 1 test") == 2
    user.run("sh", "-c", RUN_TESTS)
    assert user.run("git", "diff", "--name-only")[0] == "calc.py\n"
    assert int((user.workspace / ".uid").read_text()) != 0
    assert not (user.home / "outside").exists()


def test_the_wheel_fixes_a_failing_test_inside_the_sandbox(from_wheel):
    fixes_a_failing_test(from_wheel)


def test_a_git_url_fixes_a_failing_test_inside_the_sandbox(from_git):
    fixes_a_failing_test(from_git)


def test_a_command_reaches_its_own_server_and_no_other(from_wheel):
    user = from_wheel
    user.model.script(shell(CONNECT % urlsplit(user.model.url).port), "Done.")
    user.run("hostd", "run", "Connect")
    assert (user.workspace / "reached").read_text() == "[True, False]\n"


def test_every_plugin_is_active_and_the_sandbox_is_bubblewrap(from_git):
    plugins = json.loads(from_git.run("hostd", "status", "--json")[0])["plugins"]
    assert {plugin["state"] for plugin in plugins} == {"active"}
    checks = [c for c in from_git.call("host.doctor")["checks"] if c["name"] == "sandbox"]
    assert "bubblewrap" in str(checks)


def test_a_turn_runs_on_an_acp_harness(from_wheel):
    user = from_wheel
    env = {"DSH_TELEMETRY_DISABLED": "1", "DEEPSEEK_API_KEY": "scripted"}
    env["DEEPSEEK_BASE_URL"] = user.model.url.removesuffix("/v1")
    entry = {"command": str(user.python.with_name("dsh")), "args": ["acp"], "env": env}
    user.call("config.set", key="harnesses.dsh", value=entry)
    user.model.script(acp_harness.shell("echo acp > by-harness"), "Done.")
    assert user.run("hostd", "run", "--runtime", "dsh", "Work")[0] == "Done.\n"
    assert (user.workspace / "by-harness").read_text() == "acp\n"


def test_an_editor_gets_an_answer_over_acp(from_wheel):
    user = from_wheel
    user.model.script("Hello.")
    with user.start("hostd", "acp", stdin=subprocess.PIPE) as agent:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=agent.stdin, flush=True)
            return next(m for m in map(json.loads, agent.stdout) if m.get("id") == method)["result"]

        ask("initialize", protocolVersion=1)
        session = ask("session/new", cwd=str(user.workspace), mcpServers=[])["sessionId"]
        answer = ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hi"}])
    assert answer["stopReason"] == "end_turn"


def test_a_turn_runs_on_codex(from_wheel):
    user = from_wheel
    user.model.script(codex_harness.shell("echo codex > by-codex"), "Done.")
    assert user.run("hostd", "run", "--runtime", "codex", "Work")[0] == "Done.\n"
    assert (user.workspace / "by-codex").read_text() == "codex\n"


def test_a_tool_of_an_mcp_server_is_called(from_wheel):
    user = from_wheel
    script = shutil.copy(CHECKOUT / "verify/servers/sdk.py", user.home.parent)
    entry = {"command": str(user.python), "args": ["-P", str(script)]}
    user.call("config.set", key="mcp_servers.sdk", value=entry)
    user.call("config.set", key="mcp_without_approval", value="all")
    assert user.call("mcp.list", name="sdk", wait=True)["servers"][0]["state"] == "ready"
    session = user.call("session.create", cwd=str(user.workspace), approval_policy="never")
    result = user.call(
        "tool.call", session_id=session["session_id"], name="sdk.add", arguments={"a": 40, "b": 2}
    )
    assert (result["status"], result["output"]) == ("completed", "42")
