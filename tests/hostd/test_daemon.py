"""The daemon as a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from hostd.client import SyncClient
from hostd.testing import Call, Hold, ScratchHost

NOTING_PLUGIN = """
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    def note():
        bridge.log.info("from a tool")

    bridge.add_tool("note", note)
    bridge.defer(lambda: bridge.log.info("disposed"))
"""


@pytest.fixture
def home(tmp_path, model):
    return ScratchHost(tmp_path, model).home


@contextmanager
def daemon(home, *flags, **env):
    argv = [sys.executable, "-m", "hostd.daemon", "--home", home, "--ready-fd", "1", *flags]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=os.environ | env) as process:
        try:
            process.said = process.stdout.readline().strip()
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_sigterm_answers_the_running_turn_then_unloads_and_exits(home, model, tmp_path):
    (tmp_path / "noting.py").write_text(NOTING_PLUGIN)
    model.script(Call("note"), hold := Hold())
    with daemon(home) as process, SyncClient(home, start=False) as client:
        client.load_plugin(path=str(tmp_path / "noting.py"))
        session = client.call("session.create", {"cwd": str(tmp_path)})["session_id"]
        reply = client.send("turn.run", {"session_id": session, "input": "go"})
        hold.started.wait()
        with daemon(home) as second:
            assert (second.said, second.wait()) == ("busy", 1)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        while not reply.done:
            client.receive()
        assert reply.result()["status"] == "aborted"
    assert not (home / "hostd.sock").exists()
    lines = [json.loads(line) for line in (home / "logs" / "hostd.log").read_text().splitlines()]
    assert [line["event"] for line in lines[-3:]] == ["stopping", "disposed", "stopped"]
    noted = next(line for line in lines if line["event"] == "from a tool")
    assert noted["scope"].endswith("plugin:noting")
    assert (noted["session"], noted["turn"]) == (session, reply.result()["turn_id"])


@pytest.mark.slow
def test_an_on_demand_daemon_exits_when_idle(home):
    with daemon(home, "--on-demand", HOSTD_IDLE_EXIT="0.1") as process:
        assert (process.said, process.wait()) == ("ready", 0)


def test_a_bad_config_stops_the_start_with_its_line(home):
    (home / "config.toml").write_text("\n\nmodel = oops\n")
    with daemon(home) as process:
        assert process.wait() == 1
        assert "config.toml" in process.said
        assert "line 3" in process.said
