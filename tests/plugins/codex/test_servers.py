"""The pool of app-servers, and servers that misbehave."""

import json
import os
import signal
from urllib.parse import urlsplit

import anyio
import httpx2
import psutil
import pytest

from hostd.testing import Hold
from tests.runtimes.codex_harness import doctor, program, shell
from tests.runtimes.processes import Sleepers, programs, until

pytestmark = pytest.mark.timeout(300)

THREAD_STARTED = {"thread": {"id": "a"}, "approvalPolicy": "untrusted", "approvalsReviewer": "user"}
SKIP_TO_A_REQUEST = """while read -r line; do case $line in '{"id"'*) break; esac; done"""


def servers():
    """Without the forks that are about to become their children."""
    found = {pid: line for pid, line in programs().items() if line.startswith(f"{program()} app-s")}
    return {pid: line for pid, line in found.items() if psutil.Process(pid).ppid() not in found}


@pytest.mark.slow
async def test_turns_share_a_warm_server_whose_death_costs_none(codex_host, model):
    model.default = "Hello."

    async def turn():
        assert (await host.run("One."))["status"] == "completed"

    async with codex_host(settings="max_servers = 1") as host:
        async with anyio.create_task_group() as turns:
            for _ in range(3):
                turns.start_soon(turn)
        [(pid, line)] = servers().items()
        await host.run("Two.")
        assert list(servers()) == [pid]
        assert "One." not in model.requests[-1].text

        url = line.partition('base_url="')[2].partition('"')[0]
        assert urlsplit(url).hostname == "127.0.0.1"
        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            shut = await client.post(f"{url}/responses", headers={"authorization": "Bearer None"})
        assert shut.status_code == 401

        os.kill(pid, signal.SIGSTOP)  # so that the next turn has taken it when it dies
        await host.call("turn.start", session_id=(session := await host.session()), input="Hi.")
        await anyio.sleep(0.2)
        os.kill(pid, signal.SIGKILL)
        assert (await host.wait_for(session, "turn.finished"))["error"] is None


@pytest.mark.slow
async def test_neither_an_idle_server_nor_the_doctors_leaves_anything(codex_host, model):
    model.script("Hello.")
    async with codex_host(settings="idle_seconds = 0.05") as host:
        assert (await host.run("Hi."))["status"] == "completed"
        check = await doctor(host)
        await until(lambda: not programs() and not any((host.home / "data/codex").iterdir()))
    assert (check["status"], check["detail"].rpartition("; ")[2]) == ("ok", "its sandbox works")


@pytest.mark.slow
async def test_cancel_ends_even_a_stubborn_command_and_harms_no_other_turn(host, model):
    doomed, spared = Sleepers(), Sleepers()
    sessions = []
    for sleepers in (doomed, spared):
        sessions.append(await host.session())
        model.script(shell(f"trap '' TERM; {sleepers.command}", yield_time_ms=250), held := Hold())
        await host.call("turn.start", session_id=sessions[-1], input="Wait.")
        await sleepers.started()
        await until(held.started.is_set)
    await host.call("turn.cancel", session_id=sessions[0])
    assert (await host.wait_for(sessions[0], "turn.finished"))["status"] == "aborted"
    assert (doomed.running(), spared.running()) == (0, 3)

    held.release()
    assert (await host.wait_for(sessions[1], "turn.finished"))["status"] == "completed"
    assert spared.running() == 0, "nothing outlives a turn that completes, either"
    assert (await host.call("host.resources"))["problems"] == []


@pytest.mark.slow
async def test_a_crash_fails_its_turn_and_the_next_gets_a_new_server(codex_host, model):
    async with codex_host() as host:
        session, sleepers = await host.session(), Sleepers()
        model.script(shell(sleepers.command))
        model.default = Hold()
        await host.call("turn.start", session_id=session, input="Wait.")
        await sleepers.started()
        os.kill(min(servers()), signal.SIGKILL)
        ending = await host.wait_for(session, "turn.finished")
        assert (ending["status"], ending["error_kind"]) == ("failed", "runtime_failed")
        assert "killed by signal 9" in ending["error"]
        assert programs() == {}

        model.script("Back.")
        assert (await host.run("Again.", session))["text"] == "Back."
        assert "Status: outcome unknown" in model.requests[-1].text


def answering(*results, then=()):
    """A script that answers its first requests, and then no more."""
    lines = (json.dumps({"id": n, "result": result}) for n, result in enumerate(results, 1))
    steps = (f"{SKIP_TO_A_REQUEST}; echo '{line}'" for line in lines)
    return "\n".join(["#!/bin/sh", *steps, *then, "exec cat > /dev/null"])


async def test_a_wrong_or_silent_program_is_named(codex_host, tmp_path):
    command = tmp_path / "codex"
    async with codex_host(settings="silence_seconds = 0.1", command=command) as host:
        for script, cause in [
            (None, "not found. Put a current `codex`"),
            ("#!/bin/sh\necho 'no option' >&2; exit 2", "code 2. It last printed:\nno option"),
            (answering({"userAgent": "x/0.9.0"}), "Codex 0.9.0"),
        ]:
            if script:
                command.write_text(script)
                command.chmod(0o755)
            assert cause in (await host.run("Hi."))["error"]
            check = await doctor(host)
            assert check["status"] == "error"
            assert cause in check["fix"]

        begun = THREAD_STARTED, {}, {"turn": {"id": "b"}}
        command.write_text(answering({"userAgent": "x/1.0.0"}, *begun))
        assert "Codex went silent" in (await host.run("Hi."))["error"]
        assert programs() == {}


async def test_a_request_that_is_unknown_or_another_threads_is_refused(codex_host, tmp_path):
    command, replies = tmp_path / "codex", tmp_path / "replies"
    begun = {"userAgent": "x/1.0.0"}, THREAD_STARTED, {}, {"turn": {"id": "b"}}
    said = [
        {"id": 1, "method": "from/theFuture"},
        {"id": 2, "method": "item/tool/call", "params": {"threadId": "earlier"}},
    ]
    ending = {"method": "turn/completed", "params": {"turn": {"status": "interrupted"}}}
    last = [f"echo '{json.dumps(each)}'; head -n 1 >> {replies}" for each in said]
    command.write_text(answering(*begun, then=[*last, f"echo '{json.dumps(ending)}'"]))
    command.chmod(0o755)
    async with codex_host(command=command) as host:
        assert "ended the turn as interrupted" in (await host.run("Hi."))["error"]
    refusals = map(json.loads, replies.read_text().splitlines())
    assert [(each["id"], each["error"]["code"]) for each in refusals] == [(1, -32601), (2, -32601)]
