"""What tests/install leaves out: lower bounds, the installed API, and an upgrade in a turn."""

import difflib
import json
import shutil
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from hostd.testing import Call, Hold
from verify.kit import alive, descendants, wait_until
from verify.kit.daemon import TIMEOUT
from verify.release import api
from verify.release.build import Build, at_lower_bounds
from verify.release.installation import find_python, finished, installed

_JOB = Call("shell", {"command": "id -u > inside; touch ../outside"})
OLDEST, NEWEST = "3.11", "3.15"

pytestmark = [
    pytest.mark.on_request("it builds and installs HEAD: make release-check"),
    pytest.mark.evidence("installed package", "scripted model"),
]


@pytest.fixture
def install(scratch, build, tmp_path):
    """Installs the wheel on a version of Python, with options for uv."""
    with ExitStack() as stack:
        yield lambda version, *options: stack.enter_context(
            installed(scratch / tmp_path.name, find_python(version, scratch), build.wheel, *options)
        )


def test_a_cold_start_works_with_each_dependency_at_its_lower_bound(install, build, scratch):
    user = install(OLDEST, *at_lower_bounds(build, scratch))
    assert user.run("hostd", "--version")[0] == f"hostd {build.version}\n"
    assert "Cannot load" not in user.run("hostd", "--help")[0], "every command loads"

    user.model.script(_JOB, "Done.")
    assert user.run("hostd", "run", "Work.")[0] == "Done.\n"
    _assert_confined(user)
    status = json.loads(user.run("hostd", "status", "--json")[0])
    idle = [plugin for plugin in status["plugins"] if plugin["state"] != "active"]
    assert idle == []
    assert user.call("audit.verify")["ok"], "the audit record verifies"

    studio = HTTPConnection(urlsplit(user.call("studio.open")["url"]).netloc, timeout=TIMEOUT)
    studio.request("GET", "/")
    assert b"<script" in studio.getresponse().read(), "Studio serves its page"
    studio.close()

    user.run("hostd", "plugin", "new", "weather")
    loaded = user.call("plugin.load", path=str(user.workspace / "weather"))
    assert loaded["state"] == "active"

    processes = [status["pid"], *descendants(status["pid"])]
    user.run("hostd", "stop")
    assert wait_until(lambda: not any(map(alive, processes))), "stopping leaves no process"


def _assert_confined(user):
    uid = int((user.workspace / "inside").read_text())
    assert uid != 0, "a command ran in the workspace, and not as root"
    assert not (user.home / "outside").exists(), "the sandbox kept it in the workspace"


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_wheel_has_the_pinned_api(install, build, version):
    user = install(version)
    script = shutil.copy(api.__file__, user.home)
    user.run("cp", build.clone / "tests/api/python.txt", user.home)  # for the order of its names
    user.run(user.python, "-P", script, user.home)
    for pinned in sorted((build.clone / "tests/api").glob("*.txt")):
        assert _changes(pinned, user.home / pinned.name) == []


def _changes(old, new):
    before, after = (file.read_text().splitlines() for file in (old, new))
    return list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]


def test_a_turn_outlasts_an_upgrade_and_its_session_goes_on(install, build, scratch):
    """The turn's first command comes after the upgrade, so the old daemon imports new files."""
    user, new = install(OLDEST), Build.of("HEAD", scratch / "next", "999.0")
    user.model.script(hold := Hold(then=_JOB), "Done.", "Still here.")
    with user.start("hostd", "run", "--session", "work", "Work.") as turn:
        try:
            assert hold.started.wait(TIMEOUT), "a turn is running"
            user.install(new.wheel)
            output, warning = user.run("hostd", "call", "host.info")
        finally:
            hold.release()
        assert json.loads(output)["version"] == build.version
        assert "hostd restart" in warning, "a new command warns of it"
        assert finished(turn)[0] == "Done.\n"
    _assert_confined(user)

    answer, notice = user.run("hostd", "run", "--session", "work", "Go on.")
    assert "Restarting" in notice, "the next command restarts the idle daemon"
    assert user.call("host.info")["version"] == new.version
    assert answer == "Still here.\n"
    assert "Done." in user.model.requests[-1].text, "the model sees the earlier turn"
