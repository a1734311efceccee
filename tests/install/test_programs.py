"""The programs in the manual, as they are printed there, against the installed wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hostd.testing import Call, Hold
from tests.runtimes import codex_harness
from verify.kit import CHECKOUT
from verify.release.installation import finished

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def example(user, page, name):
    text = (CHECKOUT / "docs" / page).read_text()
    [code] = re.findall(rf"(?s)```\w+\n(?:#|//) {name}\n(.*?)```", text)
    (file := user.workspace / name).write_text(code)
    return file


def test_python_gives_an_agent_two_functions_and_gets_a_typed_result(from_wheel):
    user, program = from_wheel, example(from_wheel, "building.md", "refund.py")
    calls = [Call("days_since_order", {"order": 1042}), Call("refund_policy", {})]
    user.model.script(calls, '{"refund": true, "reason": "In time."}')
    assert user.run(user.python, program)[0] == "True\n"
    assert user.model.requests[-1].tool_results == ["12", "Refunds within 30 days."]
    assert len(program.read_text().splitlines()) < 25
    program.unlink()


def test_typescript_follows_a_turn_and_answers_an_approval_across_a_reconnect(from_wheel, tmp_path):
    user, tools = from_wheel, CHECKOUT / "node_modules"
    shutil.move(example(user, "building.md", "follow.mts"), tmp_path)
    (tmp_path / "openrpc.json").write_text(user.run("hostd", "call", "rpc.discover")[0])
    types = "--types", "node", "--typeRoots", tools / "@types"
    for argv in (
        [tools / ".bin/open-rpc-typings", "--output-ts", ".", "--name-ts", "hostd.d"],
        [tools / ".bin/tsc", "--strict", "--module", "nodenext", *types, "follow.mts"],
    ):
        subprocess.run(argv, cwd=tmp_path, check=True)
    program = Path(shutil.copy(tmp_path / "follow.mjs", user.home))

    # The program reaches the daemon through a relay, whose end is a lost connection.
    (home := user.home / "relayed").mkdir()
    home.chmod(0o777)
    ends = f"UNIX-LISTEN:{home}/hostd.sock,unlink-early", f"UNIX:{user.home}/.hostd/hostd.sock"
    hold = Hold(then=Call("shell", {"command": "ls"}))
    user.model.script(Call("update_plan", {"plan": []}), hold, "Two files.")
    with (
        user.start("socat", *ends) as relay,
        user.start("env", f"HOSTD_HOME={home}", shutil.which("node"), program) as node,
    ):
        try:
            assert node.stdout.readline().startswith("update_plan ")
            relay.kill()
            hold.release()
            with user.start("socat", *ends) as second:
                try:
                    assert finished(node)[0] == "shell completed\nTwo files.\n"
                finally:
                    second.kill()
        finally:
            relay.kill()
            node.kill()
    assert user.call("audit.query", kind="approval")["records"][-1]["decision"] == "allow"


def test_a_plugin_formats_each_edit_before_the_next_step_and_redacts(from_wheel):
    user, plugin = from_wheel, example(from_wheel, "plugins.md", "tidy.py")
    (tools := user.workspace / "tools").mkdir()
    shutil.copy(Path(sys.executable).with_name("ruff"), tools)
    edit = codex_harness.patch("*** Add File: messy.py", "+owner=( 'CUST-' '123456' )")
    show = Call("shell", {"command": "cat messy.py; echo CUST-$((123000 + 456))"})
    user.model.script(edit, show, "Done.")
    user.run("hostd", "plugin", "load", plugin)
    try:
        hostd = user.python.with_name("hostd")
        user.run("env", f"PATH={tools}:{os.defpath}", hostd, "run", "Write it")
    finally:
        user.run("hostd", "plugin", "unload", "tidy")
        shutil.rmtree(tools)
        plugin.unlink()
    assert user.model.requests[-1].tool_results[-1] == 'owner = "[customer]"\n[customer]\n'
    (user.workspace / "messy.py").unlink()
