"""What a user does with an installed hostd."""

import difflib
import json
import shutil
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from hostd.testing import Call, Hold

from ..kit import Check, alive, descendants, wait_until
from ..kit.daemon import PATIENCE
from . import api
from .installation import Installation, finished
from .source import Build

_JOB = Call("shell", {"command": "id -u > inside; touch ../outside"})


def cold_start(check: Check, user: Installation, build: Build) -> None:
    check.record(python=user.run(user.python, "-V")[0].split()[1])
    check.equal(user.run("hostd", "--version")[0], f"hostd {build.version}\n", "the version")
    check.expect("Cannot load" not in user.run("hostd", "--help")[0], "every command loads")

    user.model.script(_JOB, "Done.")
    check.equal(user.run("hostd", "run", "Work.")[0], "Done.\n", "the first command's answer")
    _the_job_was_confined(check, user)
    status = json.loads(user.run("hostd", "status", "--json")[0])
    idle = [plugin for plugin in status["plugins"] if plugin["state"] != "active"]
    check.equal(idle, [], "the list of plugins that are not active")
    check.expect(user.call("audit.verify")["ok"], "the audit record verifies")

    studio = HTTPConnection(urlsplit(user.call("studio.open")["url"]).netloc, timeout=PATIENCE)
    studio.request("GET", "/")
    check.expect(b"<script" in studio.getresponse().read(), "Studio serves its page")
    studio.close()

    user.run("hostd", "plugin", "new", "weather")
    loaded = user.call("plugin.load", path=str(user.workspace / "weather"))
    check.equal(loaded["state"], "active", "the state of a plugin made from the template")

    processes = [status["pid"], *descendants(status["pid"])]
    user.run("hostd", "stop")
    check.expect(wait_until(lambda: not any(map(alive, processes))), "stopping leaves no process")


def _the_job_was_confined(check: Check, user: Installation) -> None:
    uid = int((user.workspace / "inside").read_text())
    check.expect(uid != 0, "a command ran in the workspace, and not as root")
    check.expect(not (user.home / "outside").exists(), "the sandbox kept it in the workspace")


def has_the_pinned_api(check: Check, user: Installation, build: Build) -> None:
    script = shutil.copy(api.__file__, user.home)
    shutil.copy(build.clone / "tests/api/python.txt", user.home)  # for the order of its names
    user.run(user.python, "-P", script, user.home)
    for pinned in sorted((build.clone / "tests/api").glob("*.txt")):
        check.equal(_changes(pinned, user.home / pinned.name), [], f"what changed in {pinned.name}")


def _changes(old: Path, new: Path) -> list[str]:
    before, after = (file.read_text().splitlines() for file in (old, new))
    return list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]


def upgrade_under_a_turn(check: Check, user: Installation, old: Build, new: Build) -> None:
    """The turn's first command comes after the upgrade, so the old daemon imports new files."""
    user.model.script(hold := Hold(then=_JOB), "Done.", "Still here.")
    with user.start("hostd", "run", "--session", "work", "Work.") as turn:
        try:
            check.expect(hold.started.wait(PATIENCE), "a turn is running")
            user.install(new.wheel)
            output, warning = user.run("hostd", "call", "host.info")
        finally:
            hold.release()
        check.equal(json.loads(output)["version"], old.version, "the busy daemon's version")
        check.expect("hostd restart" in warning, "a new command warns of it", warning)
        check.equal(finished(turn)[0], "Done.\n", "the turn's answer")
    _the_job_was_confined(check, user)

    answer, notice = user.run("hostd", "run", "--session", "work", "Go on.")
    check.expect("Restarting" in notice, "the next command restarts the idle daemon", notice)
    check.equal(user.call("host.info")["version"], new.version, "the new daemon's version")
    check.equal(answer, "Still here.\n", "the session's next answer")
    check.expect("Done." in user.model.requests[-1].text, "the model sees the earlier turn")
