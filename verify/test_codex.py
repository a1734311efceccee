"""The real Codex under a real daemon: what is kept of its tool calls, and what it leaves."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call
from verify.kit import alive, descendants, wait_until
from verify.kit.codex import find_codex

SOURCE = "studio/codex-tool-observation"
VALUE, PRINT_VALUE = "4711", "echo $((4000 + 711))"
SLEEPERS = "sleep 300 & setsid sleep 300 & sleep 300"


@pytest.fixture
def start_codex(make_daemon):
    def start(command=None, settings=""):
        path = json.dumps(str(command or find_codex()))
        return make_daemon(f'runtime = "codex"\n[plugins.codex]\ncommand = {path}\n{settings}')

    return start


@pytest.fixture
def daemon(start_codex):
    return start_codex()


def census(daemon):
    # The Host closes its listener after the last route has gone, and this call waits for that.
    with suppress(RpcError):
        daemon.call("http.url")
    items = daemon.call("host.resources")["items"]
    return Counter("{kind} of {owner} at {site}".format_map(item) for item in items)


def counted(command):
    return Call("exec_command", {"cmd": f"echo ran >> runs; {command}", "yield_time_ms": 30_000})


def run_to_end(command, daemon, session):
    daemon.model.script(counted(command), "Done.")
    assert daemon.run("Go.", session)["error"] is None


def start_sleepers(daemon, session):
    def sleepers():
        return list(descendants(daemon.pid).values()).count("sleep 300")

    daemon.model.script(counted(SLEEPERS))
    daemon.call("turn.start", session_id=session, input="Go.")
    assert wait_until(lambda: sleepers() == 3), "the command's three processes start"
    return descendants(daemon.pid)


def cancel(daemon, session):
    tree = start_sleepers(daemon, session)
    daemon.call("turn.cancel", session_id=session)
    assert wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends"
    left = [line for pid, line in tree.items() if "sleep" in line and alive(pid)]
    assert left == []


def kill_host(daemon, session):
    tree = start_sleepers(daemon, session)
    daemon.stop(kill=True)
    assert wait_until(lambda: not any(map(alive, tree)), 1), "its whole tree ends within 1 s"
    daemon.start()
    assert [file.name for file in daemon.workspace.iterdir()] == ["runs"]


def keep_only_cards(daemon, session):
    """Turns the log into one that a remote harness would have left."""
    run_to_end(PRINT_VALUE, daemon, session)
    daemon.stop()
    log = daemon.home / "sessions" / session / "rollout.jsonl"
    kept = [json.loads(line) for line in log.read_text().splitlines() if SOURCE not in line]
    log.write_text("".join(json.dumps(e | {"seq": n}) + "\n" for n, e in enumerate(kept, 1)))
    daemon.start()


TOOL_EVENTS = {
    "completed": (partial(run_to_end, PRINT_VALUE), f"Status: completed\nOutput:\n{VALUE}"),
    "failed": (partial(run_to_end, "exit 3"), "Status: failed\nError: exit code 3"),
    "interrupted": (cancel, "Status: interrupted"),
    "unknown": (kill_host, "Status: outcome unknown"),
    "truncated": (partial(run_to_end, "seq 100000"), "characters omitted; the whole output"),
    "cards only": (keep_only_cards, f"Status: completed\nOutput:\n{VALUE}"),
}


def next_context(daemon, session):
    assert daemon.run("And now?", session)["error"] is None
    return list(daemon.model.requests[-1].body["input"])


@pytest.mark.parametrize(("make", "told"), TOOL_EVENTS.values(), ids=TOOL_EVENTS)
def test_a_tool_call_is_observed_once_across_restarts_and_compaction(daemon, make, told):
    daemon.model.default = "Noted."
    make(daemon, session := daemon.session())
    before = next_context(daemon, session)
    text = daemon.model.requests[-1].text
    assert text.count("Tool observation:") == 1
    assert told in text, f"the observation says {told!r}"
    assert all("role" in item for item in before), "it is no executable call"

    daemon.restart()
    after = next_context(daemon, session)
    assert after[: len(before)] == before, "the context is the same after reopening"

    daemon.call("session.compact", session_id=session)
    daemon.restart()
    gone = "Tool observation:" not in str(next_context(daemon, session))
    assert gone, "a compacted observation stays gone"
    assert (daemon.workspace / "runs").read_text() == "ran\n"


def test_loads_and_unloads_leave_nothing(daemon, scaled, measure):
    session, states, servers = daemon.session(), [], set()
    for _ in range(cycles := scaled(20, at_least=3)):
        run_to_end("true", daemon, session)
        own = {pid for pid, line in descendants(daemon.pid).items() if "app-server" in line}
        assert len(own) == 1
        servers |= own
        assert daemon.call("plugin.unload", name="codex")["problems"] == []
        assert not any(map(alive, own)), "unloading ends the server"
        assert list((daemon.home / "data/codex").iterdir()) == []
        states.append((census(daemon), daemon.footprint()))
        daemon.call("plugin.load", name="codex")
    (first_census, first), (last_census, last) = states[1], states[-1]
    assert len(servers) == cycles
    assert list(last_census - first_census) == []
    assert last.descendants == first.descendants
    assert last.descriptors <= first.descriptors, "no descriptor leaks"
    measure(cycles=cycles, rss_growth_mib=round(last.rss_mib - first.rss_mib, 1))


def test_a_server_that_refuses_to_exit_is_killed(start_codex, tmp_path, measure):
    wrapper = tmp_path / "stubborn-codex"
    real = shlex.quote(str(find_codex()))
    wrapper.write_text(f"#!/bin/sh\ntrap '' TERM\n{real} \"$@\"\nexec sleep 300\n")
    wrapper.chmod(0o755)
    daemon = start_codex(wrapper)
    daemon.model.script("Hello.")
    assert daemon.run("Hi.")["error"] is None
    tree = [pid for pid, line in descendants(daemon.pid).items() if "app-server" in line]
    started = time.monotonic()
    daemon.call("plugin.unload", name="codex")
    seconds = time.monotonic() - started
    assert tree
    assert not any(map(alive, tree)), "the server is gone"
    assert 5 <= seconds < 7, "it got 5 s"
    measure(unload_seconds=round(seconds, 2))


def test_a_stopped_server_fails_its_turn_and_is_replaced(start_codex):
    daemon = start_codex(settings="silence_seconds = 5")
    tree = start_sleepers(daemon, session := daemon.session())
    os.kill(min(pid for pid, line in tree.items() if "app-server" in line), signal.SIGSTOP)
    assert wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends"
    [ending] = daemon.events(session, "turn.finished")
    assert "went silent" in str(ending["error"]), "it names the cause"
    left = [line for pid, line in tree.items() if "sleep" in line and alive(pid)]
    assert left == []
    assert os.listdir(daemon.workspace) == ["runs"]  # noqa: PTH208
    run_to_end("true", daemon, session)


def test_an_mcp_servers_tool_asks_and_then_answers(daemon):
    server = {"command": sys.executable, "args": [str(Path(__file__).parent / "servers/sdk.py")]}
    daemon.call("config.set", key="mcp_servers.sdk", value=server)
    daemon.call("mcp.list", wait=True)
    daemon.model.script(Call("sdk__add", {"a": 4000, "b": 711}), "Done.")
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    assert wait_until(lambda: daemon.events(session, "approval.requested")), "it asks"
    [question] = daemon.events(session, "approval.requested")
    daemon.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    assert wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends"
    assert VALUE in daemon.model.requests[-1].text, "the model gets the value"


def test_in_the_users_home_no_ssh_key_can_be_planted(daemon):
    home = Path(daemon.env["HOME"])
    plant = "mkdir -p .ssh && touch .ssh/authorized_keys"
    run_to_end(plant, daemon, daemon.session(cwd=str(home)))
    assert (home / "runs").exists(), "the command ran"
    assert not (home / ".ssh/authorized_keys").exists(), "there is no key"


def test_codex_connects_to_the_host_and_to_nothing_else(start_codex, tmp_path, artifacts):
    if not (strace := shutil.which("strace")):
        pytest.skip("strace is missing: apt install strace")
    wrapper, trace = tmp_path / "traced-codex", artifacts / "connections.log"
    argv = (strace, "-f", "-A", "-o", trace, "-e", "trace=connect,sendto,sendmmsg", find_codex())
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    wrapper.chmod(0o755)
    daemon = start_codex(wrapper)
    run_to_end("true", daemon, daemon.session(sandbox_mode="danger-full-access"))
    daemon.stop()
    peers = re.findall(r'_port=htons\((\d+)\).*?"([^"]+)"', trace.read_text())
    assert {address for _, address in peers} == {"127.0.0.1"}
    assert len({port for port, _ in peers}) == 1
