"""An upgrade from the real 0.1.0, with what tests/homes/0.1.0.tar does not hold."""

import json
import shutil

import PIL.Image
import pytest

from hostd.testing import Call
from verify.kit import CHECKOUT
from verify.release.build import Build
from verify.release.installation import find_python, installed

FIRST_RELEASE = "c741b9c"

_PLUGIN = """\
from runtime_bridge import hookimpl


@hookimpl
def hostd_setup(bridge):
    bridge.add_method("demo.greet", lambda: "hello")
"""
_COMMIT = (
    "git init -q && echo one > a && git add a && git -c user.name=t -c user.email=t@t commit -m a"
)

pytestmark = [
    pytest.mark.on_request("it builds and installs HEAD: make release-check"),
    pytest.mark.evidence("installed package", "scripted model"),
]


def test_a_home_in_use_opens_whole_after_an_upgrade_under_its_daemon(build, scratch):
    old = Build.of(FIRST_RELEASE, scratch / "first")
    with installed(scratch / "upgraded", find_python("3.11", scratch), old.wheel) as user:
        fork, turn_id = _use(user)
        user.install(build.wheel)
        user.run("hostd", "restart")
        assert user.call("host.info")["version"] == build.version
        assert json.loads(user.run("hostd", "status", "--json")[0])["problems"] == []

        assert user.call("demo.greet") == "hello"
        assert [each["name"] for each in user.call("schedule.list")["schedules"]] == ["leap"]
        user.call("mcp.list", wait=True)
        user.model.script(Call("odd__pid", {}), "Going on.")
        assert user.call("turn.run", session_id=fork, input="Go.", approvals="deny")["denied"] == []
        request = user.model.requests[-1]
        assert request.tool_results[-1].isdecimal(), "the MCP server answered"
        assert "data:image/png" in json.dumps(request.body), "the fork has the image"

        user.call("rewind.apply", session_id="work", turn_id=turn_id)
        assert (user.workspace / "a").read_text() == "one\n", "a committed file came back"
        user.call("rewind.undo", session_id="work")
        assert (user.workspace / "a").read_text() == "two\n"
        assert user.call("audit.verify")["ok"]


def _use(user):
    """Returns a fork's id, and that of a turn that changed a committed file."""
    (plugin := user.home / "greet.py").write_text(_PLUGIN)
    PIL.Image.new("RGB", (8, 8)).save(image := user.home / "image.png")
    server = shutil.copy(CHECKOUT / "tests/plugins/mcp/odd_server.py", user.home)
    habits = json.dumps({"journal": str(user.home / "journal")})
    user.run("sh", "-c", _COMMIT)
    user.run("hostd", "mcp", "add", "odd", "--", user.python, server, habits)
    user.run("hostd", "jobs", "schedule", "leap", "0 3 29 2 *", "Look.")
    user.call("config.set", key="plugins.greet.path", value=str(plugin))
    user.call("policy.set", text='[[rules]]\ntool = "odd.*"\ndecision = "allow"\n')
    user.model.script(Call("shell", {"command": "echo two > a"}), "Done.")
    user.run("hostd", "run", "--session", "work", "--image", image, "Work.")
    (turn,) = user.call("rewind.turns", session_id="work")["turns"]
    return user.call("session.fork", session_id="work")["session_id"], turn["turn_id"]
