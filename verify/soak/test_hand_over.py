"""Restarts, one of them into another build, while many sessions work."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomlkit

from hostd.client import SyncClient
from hostd.testing.scripted import Call, Hold
from verify.kit import CHECKOUT, wait_until
from verify.kit.codex import find_codex

pytestmark = pytest.mark.timeout(3600)

STEPS = 4


def reply(request):
    """A turn appends its name and each step's number to a file, so a repeated call shows."""
    name = request.last_user
    done = request.text.count(f"echo {name}.")
    if done == STEPS:
        return name
    return Call("shell", {"command": f"echo {name}.{done}$SUFFIX >> marks"})


def work(daemon, number, stop):
    """Run turns until told to stop. Every third session has each of its calls approved."""
    (folder := daemon.workspace / str(number)).mkdir()
    seen, results = [], []
    with SyncClient(daemon.home, start=False, reconnect=False) as client:
        policy = "untrusted" if number % 3 == 0 else "never"
        env = {"PATH": os.defpath, "SUFFIX": f"/{number}"}
        session_id = client.create_session(folder, approval_policy=policy, env=env)["session_id"]
        client.subscribe(session_id, after=0)
        while not stop.is_set():
            turn = client.send("turn.run", {"session_id": session_id, "input": f"t{len(results)}"})
            for event in client.events(session_id):
                seen += [event] if "seq" in event else []
                if event["type"] == "approval.requested":
                    client.respond(event["approval_id"], "allow")
                elif event["type"] == "turn.finished":
                    break
            while not turn.done:
                client.receive()
            results.append(turn.result())
    marks = [f"t{turn}.{step}/{number}" for turn in range(len(results)) for step in range(STEPS)]
    assert [(each["status"], each["text"]) for each in results] == [
        ("completed", f"t{turn}") for turn in range(len(results))
    ], "no turn failed"
    assert (folder / "marks").read_text().split() == marks, "each call ran once, with its variables"
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1)), "no event was lost"
    assert sum(event["type"] == "tool.started" for event in seen) == len(marks)
    return len(results)


def knock(daemon, stop):
    """Connect again and again. A refusal raises."""
    count = 0
    while not stop.wait(0.05):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(daemon.home / "hostd.sock"))
        count += 1
    return count


def another_build(daemon):
    """An interpreter that has a copy of the core, with another version, and the same libraries."""
    ask = "import hostd, sysconfig; print(hostd.__path__[0]); print(sysconfig.get_path('purelib'))"
    core, libraries = subprocess.check_output([daemon.python, "-I", "-c", ask], text=True).split()
    subprocess.run(
        [daemon.python, "-m", "venv", "--without-pip", daemon.folder / "next"], check=True
    )
    [packages] = daemon.folder.glob("next/lib/*/site-packages")
    for name in ("hostd", "runtime_bridge"):
        shutil.copytree(Path(core).with_name(name), packages / name)
    with (packages / "hostd/build.py").open("a") as build:
        build.write('VERSION = "999.0"\n')
    (packages / "libraries.pth").write_text(f"import site; site.addsitedir({libraries!r})\n")
    return daemon.folder / "next/bin/python"


def test_no_turn_connection_call_or_event_is_lost_to_restarts(make_daemon, scaled, measure):
    daemon, stop = make_daemon(), threading.Event()
    daemon.model.default = reply
    restarts, sessions = scaled(100, at_least=3), scaled(50, at_least=6)
    upgraded, seconds, handed_over = another_build(daemon), [], 0
    with ThreadPoolExecutor(sessions + 1) as pool:
        knocks = pool.submit(knock, daemon, stop)
        turns = [pool.submit(work, daemon, number, stop) for number in range(sessions)]
        try:
            for number in range(restarts):
                python = upgraded if number >= restarts // 2 else daemon.python
                before, began = daemon.call("host.info")["started"], time.monotonic()
                handed_over += daemon.client.call("host.restart", {"python": python})["turns"]
                assert daemon.call("host.info")["started"] != before
                seconds.append(time.monotonic() - began)
                daemon.model.requests.clear()
        finally:
            stop.set()
        measure(restarts=restarts, sessions=sessions, handed_over=handed_over)
        measure(turns=sum(each.result() for each in turns), connections=knocks.result())
    measure(longest_restart_seconds=round(max(seconds), 1))
    assert handed_over >= restarts, "the restarts met running turns"
    assert daemon.call("host.info")["version"] == "999.0"
    assert daemon.call("audit.verify")["ok"]
    assert daemon.stop() == 0


@pytest.mark.parametrize("runtime", ["codex", "waiting"])
def test_a_harness_finishes_its_turn_first_and_its_session_goes_on(make_daemon, runtime):
    harness = {"command": sys.executable, "args": ["-Sm", f"{__package__}.harness.waiting"]}
    config = {
        "harnesses": {"waiting": harness | {"env": {"PYTHONPATH": str(CHECKOUT)}}},
        "plugins": {"codex": {"command": str(find_codex())}},
    }
    daemon = make_daemon(tomlkit.dumps(config))
    daemon.model.script(hold := Hold(then="Done."), "Done.")
    session, client = daemon.session(runtime=runtime), daemon.client
    turn = client.send("turn.run", {"session_id": session, "input": "Go."})
    assert wait_until(lambda: hold.started.is_set() or (daemon.workspace / "begun").exists())
    restart = client.send("host.restart")
    assert next(client.notifications())["method"] == "host.waiting"
    hold.release()
    (daemon.workspace / "go").touch()
    while not (turn.done and restart.done):
        client.receive()
    assert (turn.result()["text"], restart.result()) == ("Done.", {"turns": 0})
    assert daemon.call("turn.run", session_id=session, input="Again.")["text"] == "Done."
